#include "ramet/tests/rig/freestanding_vm.h"

#include <thread>

namespace ramet::testing {

FreestandingVm FreestandingVm::create(Client& client, uint64_t memory_bytes, uint32_t cpus) {
  auto request = client.tenant().createRequest();
  request.getSpec().getMemory().setBytes(memory_bytes);
  request.getSpec().getCpus().setCount(cpus);
  return {client, client.call(request).getInfo().getId()};
}

void FreestandingVm::type(char command) const {
  auto request = client_->vm(id_).writeConsoleRequest();
  request.setData(data_of(object_bytes(command)));
  client_->call(request);
}

std::string FreestandingVm::ask(char command) const {
  auto vm = client_->vm(id_);
  const uint64_t start = client_->call(vm.readConsoleRequest()).getNextOffset();
  type(command);
  std::string answer;
  // The inner loop keeps the polls close, for a benchmark that times the answer.
  eventually("the guest answered", [&] {
    for (int poll = 0; poll < 20'000 && !answer.ends_with('\n'); ++poll) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      auto request = vm.readConsoleRequest();
      request.setOffset(start);
      answer = view(bytes_of(client_->call(request).getData()));
    }
    return answer.ends_with('\n');
  });
  return answer.substr(0, answer.size() - 1);
}

FreestandingVm::Forks FreestandingVm::fork(uint32_t count) const {
  auto request = client_->vm(id_).forkRequest();
  request.setCount(count);
  const auto response = client_->call(request);
  Forks forks{{}, std::chrono::nanoseconds(response.getPauseNanos())};
  for (const auto made : response.getForks()) {
    forks.vms.emplace_back(*client_, made.getInfo().getId());
  }
  return forks;
}

void FreestandingVm::remove() const {
  client_->call(client_->vm(id_).deleteRequest());
}

}  // namespace ramet::testing
