#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

struct Idling : StandIn {
  using StandIn::StandIn;

  void await_state(const std::string& id, const char* state) const {
    eventually(concat("it was ", state), [&] { return node.state(id) == state; });
  }

  void await_deletion(const std::string& id) const {
    eventually("it was deleted", [&] { return node.run({"inspect", id}).code != 0; });
  }

  // A VM that does nothing shows when a timeout of one second has passed, twice over.
  void let_timeout_pass() const { await_state(node.create({"--idle-timeout", "2s"}), "suspended"); }
};

TEST_CASE_METHOD(Idling, "A VM whose status is polled still suspends, and a command wakes it") {
  node.ramet({"set", vm, "--idle-timeout", "1s"});
  eventually("it was suspended", [&] {
    node.ramet({"logs", vm});
    std::ignore = node.run({"ps", vm});
    return node.list({"--state", "suspended"}) == Words{vm};
  });
  CHECK(node.run({"ps", vm}).err == containing("is not running"));
  CHECK(node.inspect(vm)["cause"] == "idle");
  CHECK(node.shell(vm, "echo awake") == "awake");
  await_state(vm, "suspended");
}

TEST_CASE_METHOD(Idling, "A command, attached or not, and sustained work each keep a VM awake") {
  const std::string detached = node.create();
  const std::string working = node.create();
  const auto wait_in = [&](const std::string& id) {
    auto waiting = std::make_unique<Background>(node.command(
        {"exec", id, "--", "sh", "-c", "echo up; until [ -e $0 ]; do sleep 0.05; done", node.home() / "go"}));
    eventually("the command ran", [&] { return !waiting->output_so_far().empty(); });
    return waiting;
  };
  const auto lost = wait_in(detached);
  node.kill(SIGKILL);
  node.up();
  const auto attached = wait_in(vm);
  tell_vmm(working, "work");
  for (const std::string& id : {vm, detached, working}) {
    node.ramet({"set", id, "--idle-timeout", "1s"});
  }
  let_timeout_pass();
  CHECK(node.list({"--state", "running"}) == Words{vm, detached, working});

  set_fault("go");
  tell_vmm(working, "rest");
  eventually("all were suspended", [&] { return node.list({"--state", "running,suspending"}).empty(); });
}

TEST_CASE_METHOD(Idling, "Traffic on the network or to the disk keeps a VM awake") {
  const std::string reading = node.create();
  tell_vmm(vm, "talk");
  tell_vmm(reading, "read");
  for (const std::string& id : {vm, reading}) {
    node.ramet({"set", id, "--idle-timeout", "1s"});
  }
  let_timeout_pass();
  CHECK(node.list({"--state", "running"}) == Words{vm, reading});

  for (const std::string& id : {vm, reading}) {
    tell_vmm(id, "rest");
    await_state(id, "suspended");
  }
}

TEST_CASE("An idle timeout has a default, can be switched off, and outlives its node") {
  const Idling rig("idle_timeout = '1h'\n");
  CHECK(rig.node.inspect(rig.vm)["idle_timeout_millis"] == 3'600'000);
  rig.node.ramet({"set", rig.vm, "--idle-timeout", "1.5s"});
  rig.node.ramet({"set", rig.vm, "--idle-timeout", "0"});
  rig.node.ramet({"resume", rig.vm});
  rig.let_timeout_pass();
  CHECK(rig.node.state(rig.vm) == "running");

  rig.node.ramet({"set", rig.vm, "--idle-timeout", "1s"});
  rig.node.kill(SIGKILL);
  rig.node.up();
  rig.await_state(rig.vm, "suspended");
}

TEST_CASE_METHOD(Idling,
                 "A request that comes while a VM is being suspended is served, and restarts its timer") {
  set_fault("hold-store");
  node.ramet({"set", vm, "--idle-timeout", "1s"});
  await_state(vm, "suspending");
  Background request(node.command({"exec", vm, "--", "echo", "served"}));
  clear_fault("hold-store");
  CHECK(request.wait().out == "served\n");

  await_state(vm, "suspended");
  std::string cursor;
  const auto events = Api(node).events_after(cursor);
  REQUIRE(events.size() == 7);
  CHECK(events[5]->getUnixNanos() - events[4]->getUnixNanos() >= 1'000'000'000);
}

TEST_CASE_METHOD(Idling, "Requests that come just as the idle timer fires are all served") {
  constexpr int kVms = 40;
  const Words forks = node.fork(vm, kVms);
  Api api(node);
  kj::Timer& timer = api.io.provider->getTimer();
  kj::Vector<kj::Promise<void>> served;
  for (int index = 0; index < kVms; ++index) {
    auto handle = api.client.vm(forks[index]);
    auto update = handle.updateRequest();
    update.getPolicy().getIdleTimeout().setMillis(1000);
    served.add(done(update.send())
                   .then([&timer, index] { return timer.afterDelay((990 + index) * kj::MILLISECONDS); })
                   .then([handle]() mutable {
                     auto request = handle.execRequest();
                     request.getCommand().setArgv({"true"});
                     auto process = request.send().getProcess();
                     return done(process.waitRequest().send()).attach(kj::cp(process));
                   }));
  }
  CHECK_NOTHROW(kj::joinPromises(served.releaseAsArray()).wait(api.io.waitScope));
}

TEST_CASE_METHOD(Idling, "An ephemeral VM is deleted when it idles or stops, even if it was suspended") {
  const auto ephemeral = [&] { return node.create({"--persistence", "ephemeral"}); };
  const std::string idle = ephemeral();
  const std::string stopped = ephemeral();
  const std::string powered_off = ephemeral();
  const std::string asleep = ephemeral();
  node.ramet({"set", idle, "--idle-timeout", "1s"});
  CHECK(node.run({"stop", stopped}).err == containing("is deleted"));
  tell_vmm(powered_off, "off");
  await_deletion(idle);
  await_deletion(powered_off);
  CHECK(node.history(idle).back() == "vmDeleted running idle");
  CHECK(node.history(powered_off).back() == "vmDeleted stopped guest");

  node.ramet({"suspend", asleep});
  node.ramet({"set", asleep, "--idle-timeout", "1s"});
  const std::string displaced = ephemeral();
  node.ramet({"down"});
  node.up();
  node.ramet({"set", displaced, "--idle-timeout", "1s"});
  await_deletion(asleep);
  await_deletion(displaced);
  CHECK(node.history(asleep).back() == "vmDeleted suspended idle");
  // It was not asked to suspend, so it first gets the chance to finish its work.
  CHECK(node.history(displaced).back() == "vmDeleted running idle");
  CHECK(node.list() == Words{vm});
}

}  // namespace
}  // namespace ramet::testing
