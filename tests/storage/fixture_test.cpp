// tests/fixtures holds a small home for each released format, which every later release must open. Never
// change one. To add one, run `ramet-tests '[write-fixture]'` and move store.tar.zst from the working
// directory there.

#include "ramet/storage/catalog/chain.h"
#include "ramet/tests/rig/freestanding_vm.h"
#include "ramet/tests/rig/working_copy.h"
#include "ramet/tests/storage/fixtures.h"

namespace ramet::testing {
namespace {

constexpr uint64_t kRamCell = 3 * kMiB;  // Where the guest keeps its first.

std::string cells(uint64_t ram, uint64_t disk) {
  return concat("cells ", ram + (disk << 32));
}

TEST_CASE("Write this release's fixture", "[.][write-fixture]") {
  const TestNode node(TestNode::with_freestanding_guest());
  node.up();
  Api api(node);
  const auto make = [&](const std::string& role, char value) {
    FreestandingVm vm(api.client, node.create({"--memory", "128M", "--label", "role=" + role}));
    vm.ask({'m', 0, value});
    vm.ask({'d', 0, value});
    return vm;
  };
  const FreestandingVm suspended = make("suspended", 1);
  std::ignore = node.snapshot(suspended.id(), {"--name", "first", "--label", "kind=fixture"});
  node.ramet({"export", "first", node.home() / "first.ramet"});
  suspended.ask({'m', 0, 2});
  suspended.ask({'d', 0, 2});
  node.ramet({"set", suspended.id(), "--persistence", "sticky", "--priority", "7", "--idle-timeout", "1h"});
  host_repository(node, "app", "hello");
  node.ramet({"set", suspended.id(), "--grant", "app:write"});
  node.ramet({"tenant", "set", "acme", "--vms", "12"});
  replace_file(node.home() / "acme.token",
               node.value({"token", "create", "--tenant", "acme", "--expires-in", "0"}));
  suspended.suspend();
  node.ramet({"stop", make("stopped", 3).id()});
  const FreestandingVm crashed = make("crashed", 4);
  crashed.ask('f');
  api.wait_until_settled();
  const pid_t vmm = node.inspect(crashed.id())["vmm_pid"];
  node.kill(SIGKILL);
  ::kill(vmm, SIGKILL);
  pack_fixture("store", node.home(), {"catalog", "files", "repositories", "first.ramet", "acme.token"});
}

// Returns whether this CPU could run its saved machine.
bool check_store_opens(const std::string& fixture) {
  CAPTURE(fixture);
  const TestNode node(TestNode::with_freestanding_guest());
  unpack_fixture(fixture, node.home());
  CHECK(node.run({"fsck"}).code == 0);
  {
    storage::Catalog catalog(node.home());
    const auto manifest = catalog.snapshot(SnapshotId(catalog.published(kDefaultTenant, "first")->getId()));
    std::array<uint8_t, kPageBytes> page{};
    stack_of(open_chain(storage::Catalog::View(catalog), view(manifest->getMemory())))
        .read(kRamCell / kPageBytes, page);
    CHECK(page[0] == 1);
  }
  node.up();
  const auto with_role = [&](const std::string& role) {
    return node.list({"--label", "role=" + role}).at(0);
  };
  const auto cells_of = [&](const std::string& vm) {
    Api api(node);
    return FreestandingVm(api.client, vm).ask('s');
  };
  const std::string suspended = with_role("suspended");
  CHECK(node.inspect(suspended)["priority"] == 7);
  CHECK(node.inspect("first")["labels"]["kind"] == "fixture");
  CHECK(node.inspect(suspended)["grants"].size() == 1);
  CHECK(node.ramet({"repo", "show", "app", "file"}) == "hello");
  {
    Api acme(Target{node.home(), "", read_file(node.home() / "acme.token")});
    CHECK(acme.client.call(acme.client.tenant().infoRequest()).getTenant().getQuota().getVms() == 12);
  }
  CHECK(node.history(suspended).back() == "vmChangedState suspended request");
  for (const auto& [role, value] : {std::pair("stopped", 3), {"crashed", 4}}) {
    node.ramet({"start", with_role(role)});
    CHECK(cells_of(with_role(role)) == cells(0, value));
  }

  node.ramet({"rm", "first"});
  node.ramet({"import", node.home() / "first.ramet"});
  // A saved machine runs only where the CPU has all the features of the one that saved it.
  const Result resumed = node.run({"resume", suspended});
  if (resumed.code == 0) {
    CHECK(cells_of(suspended) == cells(2, 2));
    CHECK(cells_of(node.create({"--snapshot", "first"})) == cells(1, 1));
  } else {
    CHECK(resumed.err == containing("this host"));
    node.ramet({"stop", suspended, "--timeout", "0"});
    node.ramet({"start", suspended});
    CHECK(cells_of(suspended) == cells(0, 2));
  }
  CHECK(node.run({"fsck"}).code == 0);
  return resumed.code == 0;
}

TEST_CASE("The store of each released format opens whole") {
  if (has_kvm_or_skips()) {
    // They were written on two kinds of CPU, with AVX-512 and without.
    const std::array ran = {check_store_opens("store-1"), check_store_opens("store-1-avx2")};
    holds_or_skips(ran[0] || ran[1], "this CPU can run no fixture's saved machine");
  }
}

}  // namespace
}  // namespace ramet::testing
