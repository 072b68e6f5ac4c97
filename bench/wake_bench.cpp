// Wakes and starts of guests whose writes lie scattered, up to the guest's answer, beside Firecracker's.

#include <iostream>

#include "ramet/schema/id.h"
#include "saved_peer.h"

namespace ramet::testing {
namespace {

constexpr int kRounds = 21;
constexpr int kSlowRounds = 5;
constexpr int kMany = 100;
constexpr Goal kFaster{0.8};

struct History {
  uint64_t memory_bytes;
  size_t scattered_mib;

  [[nodiscard]] std::string commands() const { return scatter(scattered_mib) + "l"; }
  [[nodiscard]] std::string name() const {
    return concat(memory_bytes / kMiB, "M_with_", scattered_mib, "M_scattered");
  }
};

constexpr History kUsual{kGiB, 64};

// The scattered pages are a layer of their own, over one that has all the RAM.
FreestandingVm suspended_vm(Api& api, const History& history) {
  auto vm = FreestandingVm::create(api.client, history.memory_bytes);
  require_answer(vm.ask('w'), "wrote");
  suspend_and_settle(api, vm.id());
  require_answer(vm.ask(history.commands()), "last");
  suspend_and_settle(api, vm.id());
  return vm;
}

double millis_to_answer(const FreestandingVm& vm, const std::string& commands) {
  return millis_of([&] { require_answer(vm.ask(commands), "last"); });
}

Figure measure_wake(const TestNode& node, Api& api, const FreestandingVm& vm, const History& history,
                    SavedPeer& peer) {
  Figure wake{"wake_" + history.name(), "ms", peer.name(), {}, {}, kFaster};
  for (int round = 0; round < kRounds; ++round) {
    node.await_spare();
    const double theirs = peer.millis_to_answer(1, "l");
    wake.add(millis_to_answer(vm, "l"), theirs);
    suspend_and_settle(api, vm.id());
  }
  return wake;
}

Figure measure_touches(const TestNode& node, Api& api, const FreestandingVm& vm, const std::string& snapshot,
                       SavedPeer& peer) {
  Figure touches{"wake_and_touch_64M", "ms", peer.name(), {}, {}, {1}};
  for (int round = 0; round < kSlowRounds; ++round) {
    node.await_spare();
    const double theirs = peer.millis_to_answer(1, kUsual.commands());
    touches.add(millis_to_answer(vm, kUsual.commands()), theirs);
    vm.suspend();
    node.ramet({"rollback", vm.id(), snapshot});
    api.wait_until_settled();
  }
  return touches;
}

Figure measure_copies(const TestNode& node, Api& api, const std::string& snapshot, int count,
                      SavedPeer& peer) {
  Figure starts{concat(count, "_from_a_snapshot"), "ms", peer.name(), {}, {},
                count == 1 ? kFaster : Goal{0.5}};
  for (int round = 0; round < (count == 1 ? kRounds : kSlowRounds); ++round) {
    node.await_spare();
    const double theirs = peer.millis_to_answer(count, "l");
    std::vector<FreestandingVm> vms;
    starts.add(millis_of([&] {
                 vms = FreestandingVm::create_from(api.client, snapshot, count);
                 for (const std::string& answer : FreestandingVm::ask_all(vms, "l")) {
                   require_answer(answer, "last");
                 }
               }),
               theirs);
    std::ranges::for_each(vms, &FreestandingVm::remove);
    api.wait_until_settled();
  }
  return starts;
}

Figure measure_woken_forks(Api& api, const FreestandingVm& vm) {
  const auto fork_millis = [&](const FreestandingVm& parent) {
    require_answer(parent.ask('l'), "last");
    std::optional<FreestandingVm> fork;
    const double time = millis_of([&] {
      fork = parent.fork(1).vms.front();
      require_answer(fork->ask('l'), "last");
    });
    fork.value().remove();
    api.wait_until_settled();
    return time;
  };
  Figure forks{"fork_after_a_wake", "ms", "a fresh guest's", {}, {}, {2}};
  for (int round = 0; round < kRounds; ++round) {
    const auto fresh = FreestandingVm::create(api.client, kUsual.memory_bytes);
    const double theirs = fork_millis(fresh);
    fresh.remove();
    forks.add(fork_millis(vm), theirs);
    suspend_and_settle(api, vm.id());
  }
  return forks;
}

// The node is told that the host has booted, and no page of either's is in the page cache.
Figure measure_first_wake(const History& history) {
  TestNode node(TestNode::with_freestanding_guest());
  node.use_shim();
  node.up();
  Api api(node);
  const std::string id = suspended_vm(api, history).id();
  const auto peer = SavedPeer::make(api.io, history.memory_bytes, history.commands());
  Figure wake{"first_wake_" + history.name(), "ms", peer->name()};
  for (int round = 0; round < kSlowRounds; ++round) {
    node.ramet({"down"});
    replace_file(node.shim() / "boot_id", random_hex(18) + "\n");
    node.up();
    std::ranges::for_each(fs::directory_iterator(node.home() / "files"), drop_from_page_cache);
    if (!peer->leave_page_cache()) {
      wake.peer = "QEMU from RAM, in place of Firecracker";
    }
    node.await_spare();
    const double theirs = peer->millis_to_answer(1, "l");
    Client client(api.io, Target{node.home()});
    wake.add(millis_to_answer({client, id}, "l"), theirs);
  }
  return wake;
}

void measure_history(const Report& report, const History& history, bool is_usual) {
  const TestNode node(TestNode::with_freestanding_guest());
  const std::string where = host_of(node);
  Api api(node);
  const auto peer = SavedPeer::make(api.io, history.memory_bytes, history.commands());
  const FreestandingVm vm = suspended_vm(api, history);
  report.print(measure_wake(node, api, vm, history, *peer), where);
  if (is_usual) {
    const std::string snapshot = node.snapshot(vm.id());
    report.print(measure_touches(node, api, vm, snapshot, *peer), where);
    report.print(measure_copies(node, api, snapshot, 1, *peer), where);
    report.print(measure_copies(node, api, snapshot, kMany, *peer), where);
    report.print(measure_woken_forks(api, vm), where);
  }
  require_answer(vm.ask('v'), "whole");
}

}  // namespace

void measure_wakes(const Report& report) {
  std::cerr << "waking a freestanding guest whose writes lie scattered\n";
  measure_history(report, kUsual, true);
  for (const History& history : {History{kGiB, 0}, {kGiB, 256}, {256 * kMiB, 64}, {8 * kGiB, 1024}}) {
    measure_history(report, history, false);
  }
  const std::string where = host_of(TestNode(TestNode::with_freestanding_guest()));
  report.print(measure_first_wake(kUsual), where);
}

}  // namespace ramet::testing
