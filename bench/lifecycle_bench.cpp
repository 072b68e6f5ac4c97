// Measures snapshots, suspensions and resumes through the public API.

#include <ctime>
#include <fstream>
#include <iostream>
#include <thread>

#include "qemu_peer.h"

namespace ramet::testing {
namespace {

constexpr int kSnapshotRounds = 5;
constexpr int kResumeRounds = 15;
constexpr int kSuspensions = 200;
constexpr size_t kPatchedMib = 16;
constexpr uint32_t kFleetVms = 10'000;
constexpr uint32_t kFleetBatch = 100;
constexpr std::chrono::seconds kQuietTime{20};

double mib(uint64_t bytes) {
  return static_cast<double>(bytes) / kMiB;
}

FreestandingVm suspended_dirty_vm(Api& api, uint64_t memory_bytes) {
  auto vm = FreestandingVm::create(api.client, memory_bytes);
  require_answer(vm.ask('W'), "wrote");
  suspend_and_settle(api, vm.id());
  require_answer(vm.ask(scatter(64) + "l"), "last");
  suspend_and_settle(api, vm.id());
  return vm;
}

double resume_millis(const FreestandingVm& vm) {
  return millis_of([&] {
    vm.resume();
    require_answer(vm.ask('l'), "last");
  });
}

double qemu_save_millis(const fs::path& path) {
  QemuPeer qemu(QemuMachine::freestanding(kGiB));
  qemu.await_ready();
  qemu.ask('W');
  qemu.type(scatter(kPatchedMib));
  qemu.ask('l');
  const File file = File::open(path, O_WRONLY | O_CREAT | O_TRUNC);
  fs::remove(path);
  return millis_of([&] { qemu.save(file); });
}

Figures measure_snapshot(const TestNode& node) {
  Api api(node);
  Figure stored{"snapshot_stored", "MiB", "dirtied"};
  Figure time{"snapshot_time", "ms", "QEMU's save"};
  for (int round = 0; round < kSnapshotRounds; ++round) {
    const double qemu = qemu_save_millis(node.home() / "qemu.saved");
    const FreestandingVm vm = suspended_dirty_vm(api, kGiB);
    require_answer(vm.ask(scatter(kPatchedMib) + "l"), "last");
    const uint64_t before = api.node_info()->getStoredBytes();
    time.add(millis_of([&] { api.client.call(api.client.vm(vm.id()).snapshotRequest()); }), qemu);
    api.wait_until_settled();
    stored.add(mib(api.node_info()->getStoredBytes() - before), kPatchedMib);
    node.remove_all_snapshots();
    remove_and_wait(node, api.client);
  }
  return {stored, time};
}

Figures measure_resume_by_size(const TestNode& node) {
  Api api(node);
  const FreestandingVm small = suspended_dirty_vm(api, 256 * kMiB);
  const FreestandingVm large = suspended_dirty_vm(api, 4 * kGiB);
  Figure resume{"resume_4_gib", "ms", "256 MiB"};
  for (int round = 0; round < kResumeRounds; ++round) {
    const double peer = resume_millis(small);
    suspend_and_settle(api, small.id());
    resume.add(resume_millis(large), peer);
    suspend_and_settle(api, large.id());
  }
  require_answer(large.ask('c'), "good");
  remove_and_wait(node, api.client);
  return {resume};
}

FreestandingVm used_vm(Api& api, int suspensions) {
  auto vm = FreestandingVm::create(api.client, 256 * kMiB);
  require_answer(vm.ask('W'), "wrote");
  require_answer(vm.ask('y'), "filled 0");
  for (int round = 0; round < suspensions; ++round) {
    require_answer(vm.ask(scatter(1) + "z"), "changed 0");
    suspend_and_settle(api, vm.id());
  }
  return vm;
}

Figures measure_ageing(const TestNode& node) {
  Api api(node);
  Figure resume{"resume_after_200", "ms", "after one suspension"};
  Figure reads{"disk_reads_after_200", "ms", "after one suspension"};
  const auto read_millis = [](const FreestandingVm& vm) {
    return millis_of([&] { require_answer(vm.ask('x'), "read 0"); });
  };
  const FreestandingVm old = used_vm(api, kSuspensions);
  for (int round = 0; round < kResumeRounds; ++round) {
    const FreestandingVm young = used_vm(api, 1);
    const double young_resume = resume_millis(young);
    const double young_reads = read_millis(young);
    resume.add(resume_millis(old), young_resume);
    reads.add(read_millis(old), young_reads);
    young.remove();
    suspend_and_settle(api, old.id());
  }
  remove_and_wait(node, api.client);
  return {resume, reads};
}

// The node's anonymous memory, less what RocksDB says that it holds.
double own_bytes(const TestNode& node, Api& api) {
  std::ifstream status(concat("/proc/", node.pid(), "/status"));
  uint64_t kib = 0;
  for (std::string word; status >> word && word != "RssAnon:";) {
  }
  status >> kib;
  return static_cast<double>(kib * kKiB) - static_cast<double>(api.node_info()->getCacheBytes());
}

double quiet_cpu_millis(const TestNode& node) {
  clockid_t clock = 0;
  ::clock_getcpuclockid(node.pid(), &clock);
  const auto used = [clock] {
    timespec time{};
    check(::clock_gettime(clock, &time), "read the node's CPU time");
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  // The node looks at its memory once more after its last VM has ended.
  std::this_thread::sleep_for(std::chrono::seconds(5));
  const auto before = used();
  std::this_thread::sleep_for(kQuietTime);
  return millis(used() - before);
}

void add_suspended_forks(Api& api, const FreestandingVm& parent) {
  kj::Vector<kj::Promise<void>> suspensions;
  for (const FreestandingVm& fork : parent.fork(kFleetBatch).vms) {
    suspensions.add(done(api.client.vm(fork.id()).suspendRequest().send()));
  }
  kj::joinPromises(suspensions.releaseAsArray()).wait(api.io.waitScope);
}

Figures measure_fleet(const TestNode& node) {
  Api api(node);
  const FreestandingVm parent = FreestandingVm::create(api.client, 128 * kMiB);
  parent.suspend();
  // One batch first, so that what it takes to run a batch is not counted.
  add_suspended_forks(api, parent);
  const double few_cpu = quiet_cpu_millis(node);
  const double few_bytes = own_bytes(node, api);
  for (uint32_t count = 0; count < kFleetVms; count += kFleetBatch) {
    add_suspended_forks(api, parent);
  }
  api.wait_until_settled();
  const double cpu = quiet_cpu_millis(node);
  return {
      {"node_ram_per_suspended_vm", "B", "target", {(own_bytes(node, api) - few_bytes) / kFleetVms}, {kKiB}},
      {"idle_cpu_with_10000_suspended", "ms", "with 100", {cpu}, {few_cpu}}};
}

}  // namespace

void measure_lifecycle(const Report& report) {
  std::cerr << "snapshots, suspensions and resumes of a freestanding guest\n";
  for (const auto& measure : {measure_snapshot, measure_resume_by_size, measure_ageing, measure_fleet}) {
    const TestNode node(TestNode::with_freestanding_guest());
    const std::string where = host_of(node);
    report.print_all(measure(node), where);
  }
}

}  // namespace ramet::testing
