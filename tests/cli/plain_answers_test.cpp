// The command line takes every name that it has accepted, and says in its own words what has happened.

#include "ramet/tests/cli/commands.h"
#include "ramet/tests/rig/working_copy.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(Commands, "Every name that is accepted works everywhere") {
  const std::string name = GENERATE("repo-v2", "vm-base", "snap-1", "plain");
  // A name may be refused, but then at once.
  if (const Result taken = node.run({"snapshot", vm, "--name", name}); taken.code == 0) {
    CHECK(node.inspect(name)["id"] == lines_of(taken.out).at(0));
    node.ramet({"rm", node.create({"--snapshot", name})});
    node.ramet({"rollback", vm, name});
    node.ramet({"export", name, directory / "archive"});
    node.ramet({"rm", name});
    CHECK(node.list({"--snapshots"}).empty());
  }
  if (const Result made = node.run({"repo", "create", name}); made.code == 0) {
    CHECK(node.inspect(name)["id"] == lines_of(made.out).at(0));
    node.ramet({"set", vm, "--grant", name});
    node.ramet({"rm", name});
    CHECK(node.ramet({"repo", "ls"}).empty());
  }
}

TEST_CASE_METHOD(Commands, "A name that a snapshot and a repository share deletes neither") {
  const std::string snapshot = node.snapshot(vm, {"--name", "app"});
  const std::string repository = line({"repo", "create", "app"});
  CHECK(node.run({"rm", "app"}).err == containing("both a snapshot and a repository are named 'app'"));
  CHECK(node.list({"--snapshots"}) == Words{snapshot});
  CHECK(line({"repo", "ls"}) == repository);
}

TEST_CASE_METHOD(Commands, "A key of 50,000 dotted parts is refused, in a spec and in a configuration") {
  std::string key = "a";
  const char* part = GENERATE(".a", " . 'a'");
  for (int count = 1; count < 50'000; ++count) {
    key += part;
  }
  for (const std::string& text : {key + " = 1", "[" + key + "]", "x = { " + key + " = 1 }"}) {
    replace_file(directory / "deep.toml", text);
    check_refusal({"create", "--spec", directory / "deep.toml"}, "dotted parts");
    CHECK(node.run({"doctor", "--config", directory / "deep.toml"}).out == containing("dotted parts"));
  }
  const std::string dots = "1" + std::string(40, '.');
  CHECK(node.run({"create", "--spec", "-"}, concat("# ", dots, "\nlabels.a = '", dots, "'")).code == 0);
}

TEST_CASE_METHOD(Commands, "A request that is repeated after its result was deleted says that it is gone") {
  Api api(node);
  const auto create = [&] {
    auto request = api.client.tenant().createRequest();
    request.setIdempotencyKey("first");
    return std::string(api.client.call(request).getInfo().getId());
  };
  const auto snapshot = [&] {
    auto request = api.client.vm(vm).snapshotRequest();
    request.setIdempotencyKey("second");
    return std::string(api.client.call(request).getInfo().getId());
  };
  for (const auto& make : std::vector<std::function<std::string()>>{create, snapshot}) {
    const std::string id = make();
    CHECK(make() == id);
    node.ramet({"rm", id});
    const Failure failure = failure_of(make);
    CHECK(failure.code == ErrorCode::NOT_FOUND);
    CHECK(failure.message == containing(id + ", and that is gone"));
  }
}

TEST_CASE_METHOD(Commands, "A call whose node is lost says that it may have taken effect") {
  set_fault("hold-cut");
  Background forking(node.command({"fork", vm}));
  eventually("the cut was made", [&] { return fs::exists(node.home() / "cut-held"); });
  node.kill(SIGKILL);
  clear_fault("hold-cut");
  CHECK(forking.wait().err == containing("may or may not have taken effect"));
}

TEST_CASE_METHOD(Commands, "A node whose socket is deleted makes it again") {
  const pid_t pid = node.pid();
  fs::remove(node.home() / "ramet.sock");
  Words argv = node.command({"up"});
  argv.insert(argv.begin(), {"timeout", "60"});
  const int code = Background(argv).wait().code;
  if (code != 0) {
    ::kill(pid, SIGTERM);
  }
  REQUIRE(code == 0);
  CHECK(node.pid() == pid);
}

TEST_CASE("A stop that names no grace waits as long as its node says") {
  const StandIn standing("[deadlines]\nstop = '100ms'\n");
  standing.set_fault("stay-on");
  standing.node.ramet({"stop", standing.vm});
  CHECK(standing.node.inspect(standing.vm)["reason"].is_string());
}

TEST_CASE_METHOD(Commands, "A node that has lost its KVM doesn't start on another store") {
  node.ramet({"down"});
  replace_file(directory / "auto.toml", "[host]\nmode = 'auto'\nkvm_device = '/no/such/device'\n");
  const Result refused = node.run({"up", "--config", directory / "auto.toml"});
  CHECK(refused.code == 1);
  CHECK(refused.err == containing("this node's VMs are in " + concat(node.home())));
  CHECK(!fs::exists(node.home() / "emulated-host"));
}

}  // namespace
}  // namespace ramet::testing
