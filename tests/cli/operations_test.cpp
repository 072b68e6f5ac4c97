#include "ramet/tests/cli/commands.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

constexpr const char* kPromtool = RAMET_SOURCE_DIR "/tests/rig/promtool";

Result fetch(const std::string& url) {
  return Background({"curl", "--silent", "--noproxy", "*", "--fail", url}).wait();
}

std::vector<json> json_lines(const fs::path& file) {
  std::vector<json> lines;
  for (const std::string& line : lines_of(read_file(file))) {
    lines.push_back(json::parse(line));
  }
  return lines;
}

TEST_CASE("Prometheus's own check accepts the metrics, which count what has happened") {
  const StandIn rig("[metrics]\nlisten = '127.0.0.1:0'\n");
  const std::string site =
      concat("http://127.0.0.1:", std::stoi(read_file(rig.node.home() / "metrics.port")));
  rig.node.ramet({"suspend", rig.node.fork(rig.vm, 2).front()});
  rig.set_fault("fail-spawn", "1");
  CHECK(rig.node.run({"fork", rig.vm}).code == 1);

  const std::string metrics = fetch(site + "/metrics").out;
  const Result checked = Background({kPromtool, "check", "metrics"}, metrics).wait();
  CHECK(checked.err.empty());
  CHECK(checked.code == 0);
  for (const char* line : {"ramet_vms{state=\"running\"} 2\n", "ramet_vms{state=\"suspended\"} 1\n",
                           "ramet_operation_duration_seconds_count{operation=\"fork\"} 1\n",
                           "ramet_operation_duration_seconds_count{operation=\"suspend\"} 1\n",
                           "operation=\"fork\"} 1\n", "ramet_operation_failures_total{code="}) {
    CHECK(metrics == containing(line));
  }

  CHECK(fetch(site + "/health").out == "ok\n");
  CHECK(fetch(rig.node.value({"console", "--no-token"}) + "health").out == "ok\n");
  CHECK(fetch(site + "/").code != 0);
}

TEST_CASE("A client that keeps asking can't keep its connection to the console") {
  const StandIn rig;
  const std::string connects =
      Background({"curl", "--silent", "--noproxy", "*", "--rate", "1/s", "--write-out",
                  "%{stderr}%{num_connects}", rig.node.value({"console", "--no-token"}) + "health?[1-33]"})
          .wait()
          .err;
  CHECK(std::ranges::count(connects, '1') >= 2);
  CHECK(std::ranges::count(connects, '0') > 0);
}

TEST_CASE("Each line of a JSON log is an object, whatever its message holds") {
  const StandIn rig("[log]\nformat = 'json'\nlevel = 'debug'\n");
  std::ignore = rig.node.run({"inspect", "vm-\"\\\n\xff"});
  rig.node.ramet({"down"});
  const auto lines = json_lines(rig.node.home() / "node.log");
  REQUIRE(lines.size() > 2);
  CHECK(lines.back()["level"] == "info");
  CHECK(lines.back()["message"] == "the node has ended");
  CHECK(lines.back()["time"].get<std::string>().ends_with("Z"));
}

TEST_CASE_METHOD(Commands, "The audit log says who did what, and holds no secret") {
  node.ramet({"tenant", "set", "acme"});
  const json token = json_of({"token", "create", "--tenant", "acme"});
  const std::string secret = token["secret"];
  const auto as_acme = [&](const Words& arguments) { return run_with({"RAMET_TOKEN=" + secret}, arguments); };
  const std::string theirs = lines_of(as_acme({"create"}).out).at(0);
  as_acme({"exec", "--env", "KEY=hush", theirs, "--", "echo", "hush"});
  const std::string fork = lines_of(as_acme({"fork", theirs}).out).at(0);
  as_acme({"ls"});
  as_acme({"snapshot", fork, "--name", "a\n\"b"});
  as_acme({"rm", fork});
  as_acme({"rm", vm});
  as_acme({"tenant", "rm", "acme"});

  Words done;
  for (const json& entry : json_lines(node.home() / "audit.log")) {
    if (entry["token"] == token["id"]) {
      CHECK(entry["tenant"] == "acme");
      done.push_back(concat(entry["call"].get<std::string>(), " ", entry["subject"].get<std::string>(), " ",
                            entry["outcome"].get<std::string>()));
    }
  }
  CHECK(done == Words{"Tenant.create  ok", "Vm.exec " + theirs + " ok", "Vm.fork " + theirs + " ok",
                      "Vm.snapshot " + fork + " invalidArgument", "Vm.delete " + fork + " ok",
                      "Tenant.getVm  notFound", "Tenant.getAdmin  permissionDenied"});

  const std::string log = read_file(node.home() / "audit.log");
  CHECK(log == containing(R"("token":"admin.token","tenant":"acme","call":"Tenant.createToken")"));
  CHECK(log == containing(R"("program":"echo")"));
  CHECK(log == containing(concat(R"("ids":[")", fork, R"("])")));
  CHECK(log.find(secret) == std::string::npos);
  CHECK(log.find("hush") == std::string::npos);
}

TEST_CASE_METHOD(Commands, "The audit log says what a VM was allowed, without the passwords") {
  node.ramet({"repo", "create", "app"});
  node.ramet({"set", vm, "--public-ports", "8000", "--egress", "none", "--grant", "app:write"});
  node.ramet({"set", vm, "--revoke", "app"});
  std::ignore = run_with({"PASSWORD=hush"}, {"set", vm, "--grant", "https://a:hush@git.invalid/x",
                                             "--password-env", "PASSWORD"});
  node.ramet({"create", "--secret", "KEY=hush", "--label", "note=hush", "--persistence", "sticky"});
  node.ramet({"token", "create", "--admin"});

  const std::string log = read_file(node.home() / "audit.log");
  CHECK(log == containing(R"("policy":{"egress":{"value":{"none":true}},"publicPorts":{"value":[8000]}})"));
  CHECK(log == containing(R"("grant":[{"source":{"hosted":"app"},"access":"write"}])"));
  CHECK(log == containing(R"("revoke":[{"hosted":"app"}])"));
  CHECK(log == containing(R"("persistence":{"value":"sticky"})"));
  CHECK(log == containing(R"("scope":{"admin":true})"));
  CHECK(log.find("hush") == std::string::npos);
}

TEST_CASE_METHOD(Commands,
                 "The man page has each command, and the shell completes commands, options and ids") {
  const std::string page = node.ramet({"man-page"});
  for (const char* part : {".TH RAMET 1", "ramet fork", "ramet repo create", "\\-\\-idle\\-timeout"}) {
    CHECK(page == containing(part));
  }
  const auto completions = [&](Words words) {
    words.insert(words.begin(), {"complete", "--"});
    return lines_of(node.ramet(words));
  };
  CHECK(completions({"for"}) == Words{"fork", "forget"});
  CHECK(completions({"repo", "cr"}) == Words{"create"});
  CHECK(completions({"fork", "--co"}) == Words{"--count"});
  CHECK(completions({"fork", "--count", "2", ""}) == Words{vm});
  CHECK(completions({"create", "--persistence", "s"}) == Words{"sticky"});
  CHECK(completions({"ls", "--state", "r"}) == Words{"running"});
  CHECK(completions({"rollback", vm, ""}).empty());
  CHECK(completions({"exec", vm, "--", ""}).empty());
  node.ramet({"down"});
  CHECK(completions({"fork", ""}).empty());
  node.up();
}

}  // namespace
}  // namespace ramet::testing
