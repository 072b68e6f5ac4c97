// What a real VMM and its node do about a full disk, damaged files, and processes that die.

#include "ramet/actors/host/system/vmm_process.h"
#include "ramet/schema/id.h"
#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/tests/rig/faulty_host.h"
#include "ramet/tests/rig/freestanding_vm.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

struct Damage {
  Damage() : node(TestNode::with_freestanding_guest()), host(node) {}

  FreestandingVm start() {
    node.up();
    auto vm = FreestandingVm::create(api.emplace(node).client, 128 * kMiB);
    REQUIRE(vm.ask({'m', 0, 7}) == "ram 0");
    REQUIRE(vm.ask({'d', 0, 9}) == "disk 0");
    return vm;
  }

  [[nodiscard]] std::set<fs::path> files() const {
    return {fs::directory_iterator(node.home() / "files"), {}};
  }

  static inline const std::string kCells = concat("cells ", 7 + (uint64_t{9} << 32));

  TestNode node;
  FaultyHost host;
  std::optional<Api> api;
};

TEST_CASE_METHOD(Damage, "A full disk fails the operation, and the VM runs on") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const FreestandingVm vm = start();
  const FreestandingVm doomed = vm.fork(1).vms.front();
  api->wait_until_settled();
  host.arm(Fault::kFullDisk, 1);
  for (const Words& command : {Words{"snapshot", vm.id()},
                               {"suspend", vm.id()},
                               {"fork", vm.id()},
                               {"export", vm.id(), "-"},
                               {"create", "--memory", "128M"},
                               {"down"}}) {
    CHECK(node.run(command).err == containing("No space left on device"));
    CHECK(node.state(vm.id()) == "running");
  }
  // The guest's own write waits instead.
  vm.type({'d', 1, 1});
  eventually("it was held", [&] { return node.state(vm.id()) == "held"; });
  doomed.remove();
  host.disarm();
  eventually("it went on", [&] { return node.state(vm.id()) == "running"; });
  vm.suspend();
  CHECK(vm.ask('s') == concat("cells ", 7 + (uint64_t{0x109} << 32)));
}

TEST_CASE_METHOD(Damage, "The catalog goes on after each of its writes has found the disk full") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const FreestandingVm vm = start();
  // All but the first are the first write to a new log.
  for (const int step : {1, 1, 2, 1, 2}) {
    host.arm(Fault::kNoSpace, step);
    const std::string value = random_hex(4);
    node.ramet({"set", vm.id(), "--label", "key=" + value});
    REQUIRE(host.disarm());
    node.kill(SIGKILL);
    node.up();
    CHECK(node.inspect(vm.id())["labels"]["key"] == value);
  }
}

TEST_CASE_METHOD(Damage, "Zeros that met a failed sync are on the disk after the next") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const FreestandingVm vm = start();
  REQUIRE(vm.ask('f') == "flush 0");
  REQUIRE(vm.ask({'d', 0, 0}) == "disk 0");
  host.arm(Fault::kIoError, 1);
  REQUIRE(vm.ask('f') == "flush 1");
  REQUIRE(host.disarm());
  vm.suspend();

  api.reset();
  host.reboot(3);  // With this seed, nothing unsynced is kept.
  node.up();
  node.ramet({"resume", vm.id()});
  CHECK(FreestandingVm(api.emplace(node).client, vm.id()).ask('s') == "cells 7");
}

TEST_CASE_METHOD(Damage, "Killing a keeper at any step loses no VM") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const FreestandingVm vm = start();
  const std::string command = GENERATE("fork", "snapshot", "suspend");
  int keepers_killed = 0;
  for (int64_t step = 1;; ++step) {
    vm.ask('p');
    vm.ask({'d', 0, 9});
    host.arm(Fault::kKillKeeper, step);
    const Result result = node.run({command, vm.id()});
    api->wait_until_settled();
    if (!host.disarm()) {
      break;
    }
    ++keepers_killed;
    CHECK((command == "fork" || result.err == containing("its keeper process has died")));
    for (const std::string& id : node.list()) {
      const FreestandingVm survivor(api->client, id);
      CHECK(node.state(id) == "running");
      survivor.suspend();
      CHECK(survivor.ask('s') == kCells);
      if (id != vm.id()) {
        survivor.remove();
      }
    }
  }
  CHECK(keepers_killed >= 10);
}

TEST_CASE_METHOD(Damage,
                 "A missing or damaged layer is named and not run, and its VM can be inspected and deleted") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const FreestandingVm healthy = start();
  const FreestandingVm vm = healthy.fork(1).vms.front();
  api->wait_until_settled();
  const std::set<fs::path> before = files();
  vm.ask('p');
  vm.suspend();
  api->wait_until_settled();
  CHECK(node.run({"fsck"}).code == 0);
  fs::path layer;
  std::ranges::set_difference(files(), before, &layer);

  SECTION("missing") {
    fs::remove(layer);
  }
  SECTION("cut short") {
    fs::resize_file(layer, kMiB);
  }
  SECTION("with a changed page") {
    File::open(layer, O_WRONLY).write_at(kMiB, bytes_of(std::string_view("damage")));
  }
  CHECK(node.run({"resume", vm.id()}).err == containing(layer.filename()));
  CHECK(node.run({"fork", vm.id()}).err == containing(layer.filename()));
  CHECK(node.run({"export", vm.id(), "-"}).err == containing(layer.filename()));
  CHECK(node.state(vm.id()) == "suspended");
  const Result online = node.run({"fsck"});
  CHECK(online.code == 1);
  CHECK(online.out == containing(layer.filename()));
  CHECK(online.out == containing("this affects " + vm.id() + "\n"));
  CHECK(healthy.ask('s') == kCells);

  node.ramet({"down"});
  CHECK(node.run({"fsck"}).out == online.out);
  node.up();
  node.ramet({"rm", vm.id()});
  CHECK(node.run({"fsck"}).code == 0);
}

// Its memory has a layer of 16 MiB in order, and one of scattered pages.
struct Scattered : Damage {
  void suspend_and_reboot() {
    const FreestandingVm vm = start();
    id = vm.id();
    const std::set<fs::path> before = files();
    vm.ask('p');
    std::ignore = node.snapshot(id);
    api->wait_until_settled();
    for (const fs::path& file : files()) {
      patch = !before.contains(file) && fs::file_size(file) > 16 * kMiB ? file : patch;
    }
    vm.type("AAAA");
    REQUIRE(vm.ask('v') == kWhole);
    vm.suspend();
    api->wait_until_settled();
    api.reset();
    node.ramet({"down"});
    replace_file(node.shim() / "boot_id", random_hex(18) + "\n");
  }

  // As a disk does it, with no change to the file's time.
  void rot() const {
    File::open(patch, O_WRONLY).write_at(12 * kMiB, bytes_of(std::string_view("damage")));
    storage::Catalog catalog(node.home());
    catalog.commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
      const auto manifest = transaction.snapshot(SnapshotId(transaction.vm(VmId(id))->getSnapshot()));
      for (const auto& layer : transaction.chain(view(manifest->getMemory()))) {
        storage::put_layer(transaction,
                           storage::with_sealed_file(layer, catalog.files(), FileId(layer->getFile())));
      }
    });
  }

  void wait_until_rot_is_found() const {
    eventually("the node had found it", [&] {
      return read_file(node.home() / "node.log").find(patch.filename()) != std::string::npos;
    });
  }

  FreestandingVm up() {
    node.up();
    return {api.emplace(node).client, id};
  }

  static inline const std::string kWhole = "whole 1024";

  std::string id;
  fs::path patch;
};

TEST_CASE_METHOD(Scattered,
                 "Scattered memory is whole in forks and snapshots of a VM that has touched little of it") {
  if (!has_kvm_or_skips()) {
    return;
  }
  suspend_and_reboot();
  if (GENERATE(false, true)) {
    replace_file(node.shim() / "no_userfaultfd", "");
  }
  const FreestandingVm vm = up();
  vm.resume();
  const FreestandingVm fork = vm.fork(1).vms.front();
  const FreestandingVm grandchild = fork.fork(1).vms.front();
  grandchild.suspend();
  for (const FreestandingVm& each : {vm, fork, grandchild}) {
    CHECK(each.ask('v') == kWhole);
    CHECK(each.ask('s') == kCells);
  }
}

TEST_CASE_METHOD(Scattered, "After the host's boot, a guest runs until it touches a page that has rotted") {
  if (!has_kvm_or_skips() || !has_userfaultfd_or_skips()) {
    return;
  }
  suspend_and_reboot();
  rot();
  const FreestandingVm vm = up();
  CHECK(vm.ask('s') == kCells);
  vm.type('v');
  eventually("it failed", [&] { return node.state(id) == "failed"; });
  CHECK(node.inspect(id)["reason"].get<std::string>() == containing(patch.filename()));
  node.ramet({"start", id});
  CHECK(vm.ask('s') == concat("cells ", uint64_t{9} << 32));
}

TEST_CASE_METHOD(Scattered, "A guest that runs on rot which it hasn't touched is not suspended onto it") {
  if (!has_kvm_or_skips() || !has_userfaultfd_or_skips()) {
    return;
  }
  suspend_and_reboot();
  rot();
  const FreestandingVm vm = up();
  vm.resume();
  wait_until_rot_is_found();
  CHECK(node.run({"suspend", id}).err == containing(patch.filename()));
  CHECK(vm.ask('s') == kCells);
}

TEST_CASE_METHOD(Scattered, "Once rot is known, or can't be found on demand, no guest starts on it") {
  if (!has_kvm_or_skips()) {
    return;
  }
  suspend_and_reboot();
  rot();
  const bool checks_first = GENERATE(false, true) || !open_userfaultfd();
  if (checks_first) {
    replace_file(node.shim() / "no_userfaultfd", "");
  }
  up();
  if (!checks_first) {
    std::ignore = node.fork(id);
    wait_until_rot_is_found();
  }
  CHECK(node.run({"resume", id}).err == containing(patch.filename()));
  CHECK(node.state(id) == "suspended");
}

TEST_CASE_METHOD(Damage, "While a VM is suspended, no process, mapping or descriptor of it exists") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const FreestandingVm vm = start();
  vm.suspend();
  eventually("only the node was left", [&] { return host.has_only_node_and_spare(); });
  const auto held_by_node = [&] {
    std::string held = read_file(concat("/proc/", node.pid(), "/maps")) + read_file("/proc/net/unix");
    std::error_code closed_meanwhile;
    for (const auto& entry : fs::directory_iterator(concat("/proc/", node.pid(), "/fd"))) {
      held += fs::read_symlink(entry, closed_meanwhile).string() + "\n";
    }
    return held;
  };
  eventually("the node held nothing of it", [&] {
    const std::string held = held_by_node();
    return std::ranges::none_of(Words{vm.id(), "/files/", "pidfd"},
                                [&](const auto& sign) { return held.find(sign) != std::string::npos; });
  });
  CHECK(node.count_files("run") == 1);  // Its console's log.
  CHECK(vm.ask('s') == kCells);
}

TEST_CASE_METHOD(Damage, "Damage to the layer that a running VM has mapped is not stored as good") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const FreestandingVm vm = start();
  const std::set<fs::path> before = files();
  vm.ask('p');
  vm.suspend();
  api->wait_until_settled();
  std::vector<fs::path> layers;
  std::ranges::set_difference(files(), before, std::back_inserter(layers));
  vm.ask('p');
  File::open(layers.at(0), O_WRONLY).write_at(8 * kMiB, bytes_of(std::string_view("damage")));
  CHECK(node.run({"suspend", vm.id()}).err == containing(layers.at(0).filename()));
  CHECK(node.state(vm.id()) == "running");
}

TEST_CASE_METHOD(Damage, "Salvaging a dead VM's disk doesn't change what its running fork sees") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const FreestandingVm parent = start();
  // A keeper that dies while it seals the disk fails the fork. The first later death leaves the memory
  // unwritten.
  Result forked{1, "", ""};
  for (int step = 1; forked.code != 0; ++step) {
    host.arm(Fault::kKillKeeper, step);
    forked = node.run({"fork", parent.id()});
    REQUIRE((forked.code == 0 || forked.err == containing("its keeper process has died")));
  }
  const FreestandingVm fork(api->client, lines_of(forked.out).at(0));
  api->wait_until_settled();
  REQUIRE(host.disarm());
  ::kill(node.inspect(parent.id())["vmm_pid"], SIGKILL);
  eventually("it failed", [&] { return node.state(parent.id()) == "failed"; });

  node.ramet({"start", parent.id()});
  // Its memory is gone, and the fork has sealed what it had not flushed.
  CHECK(parent.ask('s') == concat("cells ", uint64_t{9} << 32));
  fork.suspend();
  CHECK(fork.ask('s') == kCells);
}

}  // namespace
}  // namespace ramet::testing
