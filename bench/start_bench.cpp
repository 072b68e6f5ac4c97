// The host's side of `create` and of a wake, one at a time and in a rush, beside QEMU's restore.

#include <csignal>
#include <iostream>
#include <list>

#include "qemu_peer.h"
#include "ramet/tests/rig/in_thread.h"

namespace ramet::testing {
namespace {

constexpr uint64_t kMemoryBytes = 512 * kMiB;
constexpr int kRounds = 101;
constexpr int kRushes = 3;
constexpr int kCallers = 100;
constexpr std::chrono::seconds kRushTime{5};
constexpr const char* kPeer = "QEMU's restore";

QemuImage boot_and_save(const QemuMachine& machine) {
  QemuPeer qemu(machine, make_memory_file("ram"));
  qemu.await_ready();
  return qemu.stop_and_copy();
}

void kill_spare(const TestNode& node) {
  const pid_t spare = node.spare();
  check(spare == 0 ? -1 : ::kill(spare, SIGKILL), "kill the spare VMM");
  eventually("the spare had ended", [&] { return !is_alive(spare); });
}

Figures measure_latency(const TestNode& node, Api& api, const QemuMachine& machine, const QemuImage& image) {
  Figure create{"create", "ms", kPeer, {}, {}, {0.2}};
  Figure wake{"wake", "ms", kPeer, {}, {}, {0.2}};
  Figure unprepared{"create_without_a_spare", "ms", kPeer, {}, {}, {}};
  const auto sleeper = FreestandingVm::create(api.client, kMemoryBytes);
  require_answer(sleeper.ask('W'), "wrote 1");
  suspend_and_settle(api, sleeper.id());
  require_answer(sleeper.ask(scatter(64) + "v"), "whole");
  suspend_and_settle(api, sleeper.id());
  for (int round = 1; round <= kRounds; ++round) {
    node.await_spare();
    std::optional<QemuPeer> qemu;
    const double restore = millis_of([&] { qemu.emplace(machine, image); });
    require_answer(qemu.value().ask('l'), "last 1");
    qemu.reset();

    const auto time_create = [&] {
      std::optional<FreestandingVm> vm;
      const double time = millis_of([&] { vm = FreestandingVm::create(api.client, kMemoryBytes); });
      require_answer(vm.value().ask('l'), "last 1");
      suspend_and_settle(api, vm.value().id());
      vm.value().remove();
      node.await_spare();
      return time;
    };
    create.add(time_create(), restore);
    kill_spare(node);
    unprepared.add(time_create(), restore);

    wake.add(millis_of([&] { sleeper.resume(); }), restore);
    require_answer(sleeper.ask('l'), concat("last ", round));
    suspend_and_settle(api, sleeper.id());
  }
  sleeper.remove();
  return {create, unprepared, wake};
}

Figure measure_pool(const QemuMachine& machine, const QemuImage& image) {
  constexpr uint32_t kPoolVms = 21;
  const TestNode node(concat(TestNode::with_freestanding_guest(), "[pool]\nvms = ", kPoolVms, "\n"));
  node.up();
  Api api(node);
  std::ignore = FreestandingVm::create(api.client, kMemoryBytes);
  eventually("the pool was full", [&] { return api.node_info()->getReadyVms() == kPoolVms; });
  Figure create{"create_from_the_pool", "ms", kPeer};
  while (create.values.size() < kPoolVms) {
    std::optional<QemuPeer> qemu;
    const double restore = millis_of([&] { qemu.emplace(machine, image); });
    std::optional<FreestandingVm> vm;
    create.add(millis_of([&] { vm = FreestandingVm::create(api.client, kMemoryBytes); }), restore);
    require_answer(vm.value().ask('l'), "last 1");
  }
  return create;
}

kj::Promise<void> create_until(Client& client, Clock::time_point end, Words& vms) {
  auto request = client.tenant().createRequest();
  request.getSpec().getMemory().setBytes(kMemoryBytes);
  return request.send().then([&, end](auto created) -> kj::Promise<void> {
    if (Clock::now() > end) {
      return kj::READY_NOW;
    }
    vms.emplace_back(created.getInfo().getId());
    return create_until(client, end, vms);
  });
}

// Each caller has a connection, and asks for its next VM when it has the last.
double rush_ramet(const TestNode& node, Api& api, int callers) {
  std::list<Client> clients;
  while (std::ssize(clients) < callers) {
    clients.emplace_back(api.io, Target{node.home()});
  }
  Words vms;
  kj::Vector<kj::Promise<void>> calls;
  const auto end = Clock::now() + kRushTime;
  for (Client& client : clients) {
    calls.add(create_until(client, end, vms));
  }
  kj::joinPromises(calls.releaseAsArray()).wait(api.io.waitScope);
  for (const std::string& vm : vms) {
    require_answer(FreestandingVm(api.client, vm).ask('l'), "last 1");
  }
  remove_and_wait(node, api.client);
  return static_cast<double>(vms.size());
}

double rush_qemu(const QemuMachine& machine, const QemuImage& image) {
  const auto end = Clock::now() + kRushTime;
  std::vector<std::future<std::list<QemuPeer>>> callers;
  while (callers.size() < kCallers) {
    callers.push_back(in_thread([&] {
      std::list<QemuPeer> vms;
      do {
        vms.emplace_back(machine, image);
      } while (Clock::now() < end);
      vms.pop_back();
      return vms;
    }));
  }
  double count = 0;
  for (auto& caller : callers) {
    for (QemuPeer& vm : caller.get()) {
      require_answer(vm.ask('l'), "last 1");
      ++count;
    }
  }
  return count;
}

Figures measure_rush(const TestNode& node, Api& api, const QemuMachine& machine, const QemuImage& image) {
  Figure obtained{"vms_in_5_s_by_100_callers", "VMs", kPeer, {}, {}, {.at_least = 5}};
  Figure each{"time_per_vm_with_100_callers", "ms", "with 10", {}, {}, kNoFasterThanTheWork};
  for (int round = 0; round < kRushes; ++round) {
    const double theirs = rush_qemu(machine, image);
    const double ours = rush_ramet(node, api, kCallers);
    obtained.add(ours, theirs);
    each.add(millis(kRushTime) / ours, millis(kRushTime) / rush_ramet(node, api, kCallers / 10));
  }
  return {obtained, each};
}

}  // namespace

void measure_starts(const Report& report) {
  std::cerr << "creating and waking a freestanding guest\n";
  const QemuMachine machine = QemuMachine::freestanding(kMemoryBytes);
  const QemuImage image = boot_and_save(machine);
  const TestNode node(TestNode::with_freestanding_guest());
  const std::string where = host_of(node);
  {
    Api api(node);
    report.print_all(measure_latency(node, api, machine, image), where);
    report.print_all(measure_rush(node, api, machine, image), where);
  }
  report.print(measure_pool(machine, image), where);
}

}  // namespace ramet::testing
