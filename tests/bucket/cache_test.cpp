#include "ramet/tests/bucket/backed_up.h"
#include "ramet/tests/rig/small_disk.h"

namespace ramet::testing {
namespace {

// A suspended VM of 32 MiB that the bucket has.
std::string make_sleeper(const TestNode& node, char value, const Words& options = {}) {
  std::string vm = node.create(options);
  write_cells(node, vm, value);
  FreestandingVm::ask(node, vm, 'n');
  FreestandingVm::ask(node, vm, 'n');
  node.ramet({"suspend", vm});
  node.ramet({"sync", vm});
  return vm;
}

bool is_dropped(const TestNode& node, const std::string& vm) {
  return node.inspect(vm)["bucket"]["missing_bytes"] > 0;
}

TEST_CASE("Over its quota, a node drops what the bucket has, the least used first, and evicts nothing",
          "[bucket]") {
  const BackedUp rig("[storage]\nquota = '80M'\n");
  const TestNode& node = rig.node;
  Words vms;
  for (char value = 1; value <= 5; ++value) {
    vms.push_back(make_sleeper(node, value, {"--persistence", "sticky"}));
  }
  CHECK(node.list() == vms);
  CHECK(is_dropped(node, vms.front()));
  CHECK_FALSE(is_dropped(node, vms.back()));
  CHECK(bucket_status(node)["dropped_bytes"] > 64 * kMiB);
  CHECK(node.run({"fsck"}).code == 0);

  SECTION("It wakes, forks and is exported as ever") {
    const std::string fork = node.fork(vms[0]).at(0);
    CHECK(FreestandingVm::ask(node, fork, 's') == cells(1));
    node.ramet({"rm", fork});
    node.ramet({"export", vms[1], node.home() / "archive"});
    node.ramet({"rm", vms[1], vms[3], vms[4]});
    CHECK(FreestandingVm::ask(node, node.value({"import", node.home() / "archive"}), 's') == cells(2));
    CHECK(ask_woken(node, vms[2], 'N') == "noise 2");
  }
  SECTION("Its snapshot needs no fetch, and takes another VM back") {
    const std::string snapshot = node.snapshot(vms[0]);
    CHECK(bucket_status(node)["fetched_bytes"] < kMiB);
    node.ramet({"rollback", vms[4], snapshot});
    CHECK(ask_woken(node, vms[4], 's') == cells(1));
  }
  SECTION("While the bucket is down, it stays suspended, and its wake shows how far it is") {
    rig.bucket.set_faults({{"drop", "request"}});
    const Result refused = node.run({"resume", vms[0]});
    CHECK(refused.err == containing(" MiB to go"));
    CHECK(refused.err == containing("cannot read the object data/"));
    rig.bucket.set_faults({});
    CHECK(ask_woken(node, vms[0], 's') == cells(1));
  }
  SECTION("Another bucket is refused, since it lacks those layers") {
    node.ramet({"down"});
    replace_file(node.home() / "ramet.toml",
                 with_small_guests() + rig.bucket.config_for(rig.bucket.url() + "2"));
    CHECK(node.run({"up"}).err == containing("are only in " + rig.bucket.url()));
    node.ramet({"down"});
    replace_file(node.home() / "ramet.toml", with_small_guests());
    node.up();
    CHECK(node.run({"resume", vms[0]}).err == containing("only the bucket has"));
  }
}

TEST_CASE("A small disk takes more VMs than it holds, and none is held", "[bucket]") {
  if (!holds_or_skips(SmallDisk::is_possible(), "this needs root and a loop device") || !has_kvm_or_skips()) {
    return;
  }
  const TestBucket bucket;
  const SmallDisk disk(512 * kMiB);
  const TestNode node(with_small_guests() + bucket.config(), disk.path());
  node.up();
  Words vms;
  for (char value = 1; value <= 14; ++value) {
    vms.push_back(make_sleeper(node, value));
  }
  CHECK(is_dropped(node, vms.front()));
  for (const uint64_t index : {0, 1, 2, 13}) {
    CHECK(ask_woken(node, vms[index], 's') == cells(index + 1));
    CHECK(FreestandingVm::ask(node, vms[index], 'N') == "noise 2");
    CHECK(node.state(vms[index]) == "running");
    node.ramet({"suspend", vms[index]});
  }
  CHECK(node.run({"fsck"}).code == 0);
}

}  // namespace
}  // namespace ramet::testing
