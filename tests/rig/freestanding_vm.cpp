#include "ramet/tests/rig/freestanding_vm.h"

#include <thread>

namespace ramet::testing {

FreestandingVm FreestandingVm::create(Client& client, uint64_t memory_bytes, uint32_t cpus) {
  auto request = client.tenant().createRequest();
  request.getSpec().getMemory().setBytes(memory_bytes);
  request.getSpec().getCpus().setCount(cpus);
  return {client, client.call(request).getInfo().getId()};
}

std::vector<FreestandingVm> FreestandingVm::create_from(Client& client, const std::string& snapshot,
                                                        int count) {
  std::vector<capnp::RemotePromise<api::Tenant::CreateResults>> calls;
  while (std::ssize(calls) < count) {
    auto request = client.tenant().createRequest();
    request.getSpec().setSnapshot(snapshot);
    calls.push_back(request.send());
  }
  std::vector<FreestandingVm> vms;
  vms.reserve(calls.size());
  for (auto& call : calls) {
    vms.emplace_back(client, call.wait(client.io().waitScope).getInfo().getId());
  }
  return vms;
}

Words FreestandingVm::ask_all(const std::vector<FreestandingVm>& vms, const std::string& command) {
  std::vector<kj::Promise<uint64_t>> starts;
  for (const FreestandingVm& each : vms) {
    auto vm = each.client_->vm(each.id_);
    auto reading = vm.readConsoleRequest();
    reading.setOffset(UINT64_MAX);
    starts.push_back(reading.send()
                         .then([vm, &command](auto read) mutable {
                           auto typing = vm.writeConsoleRequest();
                           typing.setData(data_of(bytes_of(std::string_view(command))));
                           return typing.send().then(
                               [start = read.getNextOffset()](auto&& /*typed*/) { return start; });
                         })
                         .eagerlyEvaluate(nullptr));
  }
  Words answers;
  for (size_t index = 0; index < vms.size(); ++index) {
    answers.push_back(vms[index].await_line(starts[index].wait(vms[index].client_->io().waitScope)));
  }
  return answers;
}

void FreestandingVm::type(const std::string& command) const {
  auto request = client_->vm(id_).writeConsoleRequest();
  request.setData(data_of(bytes_of(std::string_view(command))));
  client_->call(request);
}

std::string FreestandingVm::ask(const std::string& command) const {
  return ask_all({*this}, command).front();
}

std::string FreestandingVm::await_line(uint64_t start) const {
  auto vm = client_->vm(id_);
  const auto read = [&] {
    auto request = vm.readConsoleRequest();
    request.setOffset(start);
    return client_->call(request);
  };
  std::string answer;
  // The inner loop keeps the polls close, for a benchmark that times the answer.
  eventually("the guest answered", [&] {
    for (int poll = 1; poll <= 20'000; ++poll) {
      if (answer = view(bytes_of(read().getData())); answer.ends_with('\n')) {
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
