#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(StandIn, "A snapshot has its name and labels, and outlives its VM") {
  const std::string snapshot = node.snapshot(vm, {"--name", "base/v1", "--label", "stage=ready"});
  const std::string other = node.snapshot(vm);
  CHECK(node.run({"snapshot", vm, "--name", "base/v1"}).err == containing(snapshot + " has the name"));
  node.ramet({"rm", vm});

  CHECK(node.inspect("base/v1") == node.inspect(snapshot));
  CHECK(node.inspect(snapshot)["vm"] == vm);
  CHECK(node.list({"--snapshots"}) == Words{snapshot, other});
  CHECK(node.list({"--snapshots", "--label", "stage=ready"}) == Words{snapshot});
  CHECK(node.run({"create", "--snapshot", "base/v1", "--disk", "1G"}).err == containing("can't shrink"));

  const std::string restored = node.create({"--snapshot", "base/v1"});
  node.ramet({"rm", "base/v1"});
  CHECK(node.run({"create", "--snapshot", snapshot}).err == containing("there is no snapshot"));
  node.ramet({"suspend", restored});
  CHECK(node.shell(restored, "echo alive") == "alive");
  CHECK(node.inspect(node.snapshot(restored, {"--name", "base/v1"}))["vm"] == restored);
}

TEST_CASE_METHOD(StandIn, "A snapshot's call returns only when it is written, while its VM serves") {
  set_fault("hold-store");
  Background taking(node.command({"snapshot", vm}));
  CHECK(node.shell(node.fork(vm).front(), "echo alive") == "alive");
  CHECK(node.list({"--snapshots"}).empty());
  clear_fault("hold-store");
  const Words taken = lines_of(taking.wait().out);
  CHECK(taken == node.list({"--snapshots"}));
}

TEST_CASE_METHOD(StandIn, "A snapshot's idempotency key takes it once") {
  Api api(node);
  const auto take = [&] {
    auto request = api.client.vm(vm).snapshotRequest();
    request.setName("once");
    request.setIdempotencyKey("key");
    return std::string(api.client.call(request).getInfo().getId());
  };
  CHECK(take() == take());
}

TEST_CASE_METHOD(StandIn, "A suspended VM is forked and stored without being woken") {
  node.ramet({"set", vm, "--label", "a=1", "--persistence", "sticky"});
  node.ramet({"suspend", vm});
  node.ramet({"suspend", vm});
  const auto fork = node.inspect(node.fork(vm).front());
  CHECK(fork["state"] == "running");
  CHECK(fork["labels"]["a"] == "1");
  CHECK(fork["persistence"] == "sticky");
  CHECK(node.inspect(node.snapshot(vm))["has_memory"] == true);
  CHECK(node.history(vm) == Words{"vmCreated running request", "vmChangedState suspending request",
                                  "vmChangedState suspended request"});
}

TEST_CASE_METHOD(StandIn, "A rollback keeps the id, and leaves a VM running only if it ran") {
  const std::string warm = node.snapshot(vm);
  node.ramet({"stop", vm});
  const std::string cold = node.snapshot(vm);
  CHECK(node.inspect(cold)["has_memory"] == false);
  const auto state_after = [&](const std::string& snapshot) {
    return nlohmann::json::parse(node.ramet({"rollback", "--json", vm, snapshot}))["state"];
  };
  CHECK(state_after(warm) == "suspended");
  CHECK(state_after(cold) == "stopped");
  node.ramet({"start", vm});
  CHECK(state_after(cold) == "running");

  Background waiting(node.command({"exec", vm, "--", "sh", "-c", "while echo; do sleep 0.1; done"}));
  eventually("the command ran", [&] { return !waiting.output_so_far().empty(); });
  CHECK(state_after(warm) == "running");
  CHECK(waiting.wait().err == containing("rolled back"));
  CHECK(node.run({"rollback", vm, "nothing"}).err == containing("there is no snapshot 'nothing'"));
  CHECK(node.list() == Words{vm});
}

TEST_CASE_METHOD(StandIn, "Stop asks the guest first, and cuts its power after the grace") {
  node.ramet({"suspend", vm});
  node.ramet({"stop", vm});
  CHECK(node.inspect(vm)["reason"].is_null());
  node.ramet({"stop", vm});
  CHECK(node.run({"resume", vm}).err == containing("is stopped; `start` boots it"));
  CHECK(node.run({"suspend", vm}).err == containing("is stopped"));

  node.ramet({"start", vm});
  set_fault("stay-on");
  CHECK(node.run({"stop", vm, "--timeout", "100ms"}).err == containing("is stopped: its power was cut"));

  node.ramet({"start", vm});
  set_fault("stay-on");
  Background patient(node.command({"stop", vm, "--timeout", "1h"}));
  eventually("the guest was asked", [&] { return !read_file(node.home() / "stay-on").empty(); });
  node.ramet({"stop", vm, "--timeout", "0"});
  CHECK(patient.wait().err == containing("its power was cut"));
}

TEST_CASE_METHOD(StandIn, "A failed suspension leaves the VM running, and its command attached") {
  Background waiting(
      node.command({"exec", vm, "--", "sh", "-c", "echo up; until [ -e $0 ]; do sleep 0.05; done; echo done",
                    node.home() / "go"}));
  eventually("the command ran", [&] { return !waiting.output_so_far().empty(); });
  set_fault("fail-store");
  CHECK(node.run({"suspend", vm}).err == containing("disk is full"));
  CHECK(node.state(vm) == "running");
  set_fault("go");
  CHECK(waiting.wait().out == "up\ndone\n");
}

TEST_CASE_METHOD(StandIn,
                 "A command whose node was away is listed, and one client at a time can attach to it") {
  Background first(node.command(
      {"exec", vm, "--", "sh", "-c",
       "echo one; until [ -e $0 ]; do sleep 0.05; done; echo two; while echo; do sleep 0.05; done",
       node.home() / "go"}));
  eventually("the command ran", [&] { return !first.output_so_far().empty(); });
  node.kill(SIGKILL);
  CHECK(first.wait().err == containing("`ramet attach`"));
  set_fault("go");
  node.up();
  const std::string command = lines_of(node.ramet({"ps", vm})).at(0);
  const auto is_attached = [&] {
    return nlohmann::json::parse(node.ramet({"ps", "--json", vm}))[0]["attached"] == true;
  };
  CHECK(!is_attached());
  {
    const Background second(node.command({"attach", vm, command}));
    eventually("it had the missed output",
               [&] { return second.output_so_far().find("two") != std::string::npos; });
    CHECK(node.run({"attach", vm, command}).err == containing("another client is attached"));
  }
  eventually("it was detached again", [&] { return !is_attached(); });
  CHECK(node.run({"attach", vm, "cmd-0"}).err == containing("there is no command 'cmd-0'"));
}

TEST_CASE_METHOD(StandIn, "Names, labels and policies that break the rules are refused") {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"snapshot", vm, "--name", "two words"}, "can't be a snapshot's name"},
      {{"snapshot", vm, "--name", "snap-1"}, "must not begin as ids do"},
      {{"snapshot", vm, "--name", ""}, "must not be empty"},
      {{"create", "--label", "novalue"}, "KEY=VALUE"},
      {{"create", "--label", "=1"}, "can't be a label's key"},
      {{"create", "--label", "a=line\nbreak"}, "control characters"},
      {{"create", "--label", "a=\xff"}, "UTF-8"},
      {{"create", "--idle-timeout", "10ms"}, "from 1 second"},
      {{"create", "--persistence", "forever"}, "persistent, sticky, ephemeral"},
      {{"set", vm, "--priority", "11"}, "from 0 to 10"},
      {{"set", vm, "--priority", "256"}, "from 0 to 10"},
      {{"set", vm}, "say what to change"},
      {{"ls", "--state", "asleep"}, "is not one of"}};
  for (const auto& [arguments, expected] : cases) {
    CHECK(node.run(arguments).err == containing(expected));
  }
  Words many = {"set", vm};
  for (uint32_t label = 0; label <= api::MAX_LABELS; ++label) {
    many.insert(many.end(), {"--label", concat("key", label, "=")});
  }
  CHECK(node.run(many).err == containing("at most 32 labels"));
  CHECK(node.inspect(vm)["labels"].empty());
  CHECK(node.list() == Words{vm});
}

}  // namespace
}  // namespace ramet::testing
