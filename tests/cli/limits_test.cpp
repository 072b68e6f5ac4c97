#include "ramet/tests/cli/commands.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(Commands, "CPUs and memory change at the next boot, which the answer says") {
  const Result answer = node.run({"set", vm, "--cpus", "2", "--memory", "256M"});
  CHECK(answer.err == containing("at its next boot"));
  CHECK(node.inspect(vm)["cpus"] == 1);
  CHECK(node.inspect(vm)["next_size"]["memory_bytes"] == 256 * kMiB);
  node.ramet({"reboot", vm});
  CHECK(node.inspect(vm)["cpus"] == 2);
  CHECK(node.inspect(vm)["memory_bytes"] == 256 * kMiB);
  CHECK(node.inspect(vm)["next_size"].is_null());

  node.ramet({"stop", vm});
  CHECK(json_of({"set", vm, "--cpus", "1"})["cpus"] == 1);
  CHECK(node.run({"fsck"}).code == 0);
}

TEST_CASE_METHOD(Commands, "A size that can't be, or is above the quota, changes nothing") {
  node.ramet({"tenant", "set", "default", "--cpus", "2"});
  const auto before = node.inspect(vm);
  check_refusal({"set", vm, "--cpus", "3"}, "3 of its 2");
  check_refusal({"set", vm, "--disk", "1G", "--lifetime", "1s"}, "can't shrink");
  check_refusal({"set", vm, "--memory", "0"}, "can't be 0");
  check_refusal({"set", vm, "--memory", "1M"}, "memory");
  CHECK(node.inspect(vm) == before);
}

TEST_CASE_METHOD(Commands, "A VM is not shut down for a size that no longer has room") {
  node.ramet({"set", vm, "--cpus", "3"});
  node.ramet({"tenant", "set", "default", "--cpus", "2"});
  check_refusal({"reboot", vm}, "3 of its 2");
  CHECK(node.state(vm) == "running");
}

TEST_CASE_METHOD(Commands, "A misspelt folder is not taken for a registry's image") {
  const TemporaryDirectory empty;
  check_refusal({"image", "add", "app", "myap"}, "no file or folder 'myap'");
  check_refusal({"image", "add", "app", empty.path()}, "has no Dockerfile");
}

TEST_CASE_METHOD(Commands, "A VM from a snapshot needs room for the snapshot's size, at which it begins") {
  const std::string large = node.create({"--cpus", "4"});
  const std::string snapshot = node.snapshot(large);
  node.ramet({"rm", large});
  CHECK(node.inspect(node.create({"--snapshot", snapshot, "--cpus", "1"}))["cpus"] == 1);
  node.ramet({"tenant", "set", "default", "--cpus", "4"});
  CHECK(node.run({"create", "--snapshot", snapshot, "--cpus", "1"}).err == containing("needs 4 more"));
}

TEST_CASE_METHOD(Commands, "A lifetime ends a busy VM, also across a restart of its node") {
  node.ramet({"exec", "-d", vm, "--", "sleep", "999"});
  const auto set_at = std::chrono::system_clock::now();
  node.ramet({"set", vm, "--lifetime", "2s"});
  node.kill(SIGKILL);
  node.up();
  eventually("it was deleted", [&] { return node.list().empty(); });
  CHECK(std::chrono::system_clock::now() >= set_at + std::chrono::seconds(2));
  CHECK(node.history(vm).back() == containing("lifetime"));
  CHECK(node.run({"fsck"}).code == 0);
}

TEST_CASE_METHOD(Commands, "A lifetime can be extended or taken away, and forks get one of their own") {
  const std::string freed = node.create({"--lifetime", "1h"});
  CHECK(json_of({"set", freed, "--lifetime", "0"})["expires"].is_null());
  const std::string first = json_of({"set", vm, "--lifetime", "1h"})["expires"];
  CHECK(json_of({"set", vm, "--label", "a=b"})["expires"] == first);
  CHECK(json_of({"set", vm, "--lifetime", "2h"})["expires"].get<std::string>() > first);
  CHECK(node.inspect(node.fork(vm).front())["expires"].get<std::string>() > first);
  check_refusal({"set", vm, "--lifetime", "1ms"}, "from 1 second");
}

TEST_CASE_METHOD(Commands, "A lifetime that suspends begins anew when the VM next runs") {
  node.ramet({"set", vm, "--lifetime", "1s", "--after-lifetime", "suspend"});
  for (int round = 0; round < 2; ++round) {
    eventually("its lifetime was over", [&] { return node.inspect(vm)["expires"].is_null(); });
    CHECK(node.state(vm) == "suspended");
    CHECK(node.inspect(vm)["cause"] == "lifetime");
    CHECK(!json_of({"resume", vm})["expires"].is_null());
  }
}

TEST_CASE_METHOD(Commands, "Stats wake no VM") {
  CHECK(json_of({"stats"})[0]["private_memory_bytes"] > 0);
  node.ramet({"suspend", vm});
  const auto stats = json_of({"stats", vm})[0];
  CHECK(stats["state"] == "suspended");
  CHECK(stats["private_memory_bytes"] == 0);
  CHECK(node.state(vm) == "suspended");
}

}  // namespace
}  // namespace ramet::testing
