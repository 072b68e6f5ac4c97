#include "ramet/tests/rig/freestanding_vm.h"

#include <thread>

namespace ramet::testing {

FreestandingVm FreestandingVm::create(Client& client, uint64_t memory_bytes, uint32_t cpus) {
  auto request = client.tenant().createRequest();
  request.getSpec().getMemory().setBytes(memory_bytes);
  request.getSpec().getCpus().setCount(cpus);
  return {client, client.call(request).getInfo().getId()};
}

void FreestandingVm::type(const std::string& command) const {
  auto request = client_->vm(id_).writeConsoleRequest();
  request.setData(data_of(bytes_of(std::string_view(command))));
  client_->call(request);
}

std::string FreestandingVm::ask(const std::string& command) const {
  auto vm = client_->vm(id_);
  const auto read_from = [&](uint64_t offset) {
    auto request = vm.readConsoleRequest();
    request.setOffset(offset);
    return client_->call(request);
  };
  const uint64_t start = read_from(UINT64_MAX).getNextOffset();
  type(command);
  std::string answer;
  // The inner loop keeps the polls close, for a benchmark that times the answer.
  eventually("the guest answered", [&] {
    for (int poll = 1; poll <= 20'000; ++poll) {
      if (answer = view(bytes_of(read_from(start).getData())); answer.ends_with('\n')) {
        return true;
      }
      // This wakes a VM that was suspended meanwhile, and throws for one that has ended.
      if (poll % 20 == 0) {
        type("");
      }
      std::this_thread::sleep_for(std::chrono::microseconds(std::min(50 * poll, 1000)));
    }
    return false;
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
