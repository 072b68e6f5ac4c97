// A live migration against QEMU's, both over TLS on this host, and what a fork costs to move.

#include <atomic>
#include <iostream>
#include <thread>

#include "qemu_peer.h"
#include "ramet/tests/rig/test_cluster.h"

namespace ramet::testing {
namespace {

constexpr uint64_t kMemoryBytes = kGiB;
constexpr int kSamples = 3;
constexpr std::chrono::milliseconds kTimePerMiB{20};

struct Workload {
  const char* suffix;
  char dirtying;
  size_t scattered_mib = 0;  // Beforehand. Ramet's guest is then suspended and woken.
};

constexpr std::array kWorkloads = {Workload{"", 'A'}, Workload{"_after_256M_scattered", 'A', 256},
                                   Workload{"_in_order", 'a'}};

// Has a guest dirty 50 MiB a second, for as long as this exists.
std::jthread pace(const std::function<void(const std::function<bool()>&)>& loop) {
  return std::jthread([loop](const std::stop_token& stop) {
    loop([&, next = Clock::now()]() mutable {
      std::this_thread::sleep_until(next += kTimePerMiB);
      return !stop.stop_requested();
    });
  });
}

Message<api::MigrationProgress> migrate(Client& client, const std::string& vm, const std::string& node) {
  auto request = client.admin().migrateRequest();
  request.setVm(vm);
  request.setNode(node);
  return Message<api::MigrationProgress>(client.call(request).getProgress());
}

MigrationTimes migrate_on_ramet(TestCluster& nodes, const Workload& workload) {
  Api api(nodes[0]);
  const auto vm = FreestandingVm::create(api.client, kMemoryBytes);
  const size_t source = nodes.owner_of(vm.id());
  vm.ask('w');
  if (workload.scattered_mib > 0) {
    vm.suspend();
    vm.ask(scatter(workload.scattered_mib) + "l");
    vm.suspend();
    require_answer(vm.ask('v'), "whole");
  }
  MigrationTimes times;
  {
    const std::jthread writer = pace([&](const std::function<bool()>& tick) {
      Api own(nodes[source]);
      while (tick()) {
        FreestandingVm(own.client, vm.id()).type(workload.dirtying);
      }
    });
    times.total_millis = millis_of([&] {
      times.pause_millis = millis(
          std::chrono::nanoseconds(migrate(api.client, vm.id(), nodes.id(1 - source))->getPauseNanos()));
    });
  }
  require_answer(vm.ask('v'), "whole");
  require_answer(vm.ask('c'), "good");
  remove_and_wait(nodes[0], api.client);
  return times;
}

MigrationTimes migrate_on_qemu(const fs::path& certificates, const Workload& workload,
                               QemuPeer::Speed speed) {
  QemuPeer source(QemuMachine::freestanding(kMemoryBytes));
  QemuPeer target(QemuMachine::freestanding(kMemoryBytes), QemuPeer::Incoming());
  source.await_ready();
  source.ask('w');
  source.type(scatter(workload.scattered_mib));
  source.ask('v');
  MigrationTimes times;
  {
    const std::jthread writer = pace([&](const std::function<bool()>& tick) {
      while (tick()) {
        source.type({&workload.dirtying, 1});
      }
    });
    times = source.migrate_to(target, certificates, speed);
  }
  // Its times count all the same.
  if (!target.ask('v').starts_with("whole")) {
    std::cerr << "QEMU's guest has lost writes in its migration\n";
  }
  return times;
}

Figure measure_fork(TestCluster& nodes) {
  Api api(nodes[0]);
  const auto parent = FreestandingVm::create(api.client, kMemoryBytes);
  const std::string target = nodes.id(1 - nodes.owner_of(parent.id()));
  parent.ask('w');
  migrate(api.client, parent.fork(1).vms[0].id(), target);
  const FreestandingVm fork = parent.fork(1).vms[0];
  const uint64_t sent = migrate(api.client, fork.id(), target)->getSentBytes();
  require_answer(fork.ask('c'), "good");
  return {"sent_for_a_fresh_fork",
          "KiB",
          "its RAM",
          {static_cast<double>(sent) / kKiB},
          {double{kMemoryBytes} / kKiB}};
}

}  // namespace

void measure_migration(const Report& report) {
  std::cerr << "a freestanding guest of 1 GiB that dirties 50 MiB/s, migrated on Ramet and on QEMU\n";
  TestCluster nodes(TestNode::with_freestanding_guest(), 2);
  nodes.up();
  const std::string where = host_of(nodes[0]);
  for (const Workload& workload : kWorkloads) {
    Figure pause{concat("pause", workload.suffix), "ms", "QEMU", {}, {}, {1}};
    Figure total{concat("total", workload.suffix), "ms", "QEMU", {}, {}, {1.25}};
    Figure unlimited{concat("total", workload.suffix), "ms", "QEMU with no limit of speed"};
    for (int sample = 0; sample < kSamples; ++sample) {
      const MigrationTimes ours = migrate_on_ramet(nodes, workload);
      const MigrationTimes theirs =
          migrate_on_qemu(nodes.certificates(), workload, QemuPeer::Speed::kDefault);
      pause.add(ours.pause_millis, theirs.pause_millis);
      total.add(ours.total_millis, theirs.total_millis);
      unlimited.add(
          ours.total_millis,
          migrate_on_qemu(nodes.certificates(), workload, QemuPeer::Speed::kUnlimited).total_millis);
    }
    for (const Figure& figure : {pause, total, unlimited}) {
      report.print(figure, where);
    }
  }
  report.print(measure_fork(nodes), where);
}

}  // namespace ramet::testing
