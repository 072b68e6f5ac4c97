// VMs that are started ahead of their creates.

#include <csignal>
#include <set>

#include "ramet/tests/actors/short_host.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

struct Pooled : ShortHost {
  Pooled() : ShortHost(TestNode::with_test_vmm() + "[pool]\nvms = 2\n") {}

  // The ids of the VMs that have a VMM and no record.
  [[nodiscard]] std::set<std::string> unrecorded() const {
    std::set<std::string> ids;
    for (const auto& entry : fs::directory_iterator(node.home() / "run")) {
      ids.insert(entry.path().stem());
    }
    for (const std::string& vm : node.list()) {
      ids.erase(vm);
    }
    return ids;
  }

  std::set<std::string> await_ready(uint32_t count) const {
    eventually(concat(count, " VMs were ready"),
               [&] { return Api(node).node_info()->getReadyVms() == count && unrecorded().size() == count; });
    return unrecorded();
  }
};

TEST_CASE_METHOD(Pooled, "A create takes a ready VM of its own tenant and size, and the pool fills again") {
  std::ignore = node.create();
  const auto ready = await_ready(2);
  CHECK(node.list().size() == 1);
  CHECK(Api(node).node_info()->getRunningVms() == 1);

  const std::string vm = node.create({"--label", "from=pool"});
  CHECK(ready.contains(vm));
  CHECK(node.inspect(vm)["labels"]["from"] == "pool");
  CHECK(node.history(vm).size() == 1);
  node.ramet({"suspend", node.fork(vm).front()});
  node.ramet({"suspend", vm});
  CHECK(node.shell(vm, "echo awake") == "awake");

  const auto again = await_ready(2);
  node.ramet({"tenant", "set", "other"});
  const Words options = GENERATE(Words{"--memory", "256M"}, Words{"--tenant", "other"});
  const std::string stranger = node.create(options);
  CHECK(!again.contains(stranger));
  std::string newcomer;
  eventually("the other kind had its share", [&] {
    for (const std::string& id : unrecorded()) {
      newcomer = again.contains(id) || id == stranger ? newcomer : id;
    }
    return !newcomer.empty() && Api(node).node_info()->getReadyVms() == 2;
  });
  CHECK(node.create(options) == newcomer);
}

TEST_CASE_METHOD(Pooled, "A ready VM doesn't count toward a quota, and is not handed out beyond one") {
  node.ramet({"tenant", "set", "default", "--vms", "2"});
  std::ignore = node.create();
  const auto ready = await_ready(2);
  CHECK(ready.contains(node.create()));
  const auto again = await_ready(2);
  CHECK(node.run({"create"}).err == containing("has 2 of its 2 VMs"));
  CHECK(await_ready(2) == again);
}

TEST_CASE_METHOD(Pooled, "A size for which the node has no room leaves its share of the pool to others") {
  // The node's VMs may have 160 GiB.
  std::ignore = node.create({"--memory", "64G"});
  std::ignore = node.create({"--memory", "64G"});
  std::ignore = node.create();
  const auto ready = await_ready(2);
  CHECK(ready.contains(node.create()));
  CHECK(ready.contains(node.create()));
}

TEST_CASE_METHOD(Pooled, "A ready VM that has died is started anew") {
  std::ignore = node.create();
  const auto ready = await_ready(2);
  for (const pid_t process : processes_with("RAMET_HOME=" + node.home().string())) {
    if (process != node.pid()) {
      ::kill(process, SIGKILL);
      eventually("it had ended", [&] { return !is_alive(process); });
    }
  }
  const std::string vm = node.create();
  CHECK(ready.contains(vm));
  CHECK(node.shell(vm, "echo runs") == "runs");
}

TEST_CASE_METHOD(Pooled, "Ready VMs end before a tenant's is suspended for memory, and with their node") {
  const std::string vm = node.create();
  await_ready(2);
  SECTION("memory is short") {
    // Above the floor, there is room for one more VM.
    set_available(280 * kMiB);
    await_ready(1);
    CHECK(node.state(vm) == "running");
    set_available(200 * kMiB);
  }
  SECTION("the node ends") {
    node.ramet({"down"});
    CHECK(node.count_files("run") == 1);
    node.up();
  }
  SECTION("the node is killed") {
    node.kill(SIGKILL);
    node.up();
  }
  await_ready(0);
  node.ramet({"rm", vm});
  CHECK(node.run({"fsck"}).code == 0);
}

}  // namespace
}  // namespace ramet::testing
