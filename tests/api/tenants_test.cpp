#include <list>

#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

struct Tenanted : StandIn {
  Tenanted() { node.ramet({"tenant", "set", "acme"}); }

  [[nodiscard]] Result run_as_acme(Words arguments) const {
    arguments.insert(arguments.begin(), {"--tenant", "acme"});
    return node.run(arguments);
  }

  [[nodiscard]] json token(Words options = {}) const {
    options.insert(options.begin(), {"token", "create", "--tenant", "acme", "--json"});
    return json::parse(node.ramet(options));
  }

  [[nodiscard]] Message<api::TenantUsage> usage() const {
    Api api(Target{node.home(), "", "", "", "acme"});
    return Message<api::TenantUsage>(api.client.call(api.client.tenant().usageRequest()).getTotal());
  }
};

TEST_CASE_METHOD(Tenanted, "A token's end breaks all that came from it, on an open connection too") {
  const std::string ending = GENERATE("revoked", "expired", "its VM deleted");
  const std::string own = node.create({"--tenant", "acme"});
  const json made = ending == "expired" ? token({"--expires-in", "3s"}) : token({"--vm", own});
  Api api(Target{node.home(), "", made.at("secret")});
  auto handle = api.client.vm(own);
  auto request = handle.execRequest();
  request.getCommand().setArgv(
      {"bash", "-c", "echo $$ > $0; exec sleep 1000", (node.home() / "pid").c_str()});
  auto process = api.client.call(request).getProcess();
  auto waiting = process.waitRequest().send();
  api.io.waitScope.poll();
  eventually("it ran",
             [&] { return fs::exists(node.home() / "pid") && fs::file_size(node.home() / "pid") > 0; });
  const pid_t pid = std::stoi(read_file(node.home() / "pid"));

  if (ending == "its VM deleted") {
    ::kill(pid, SIGKILL);
    node.ramet({"rm", own});
  } else {
    if (ending == "revoked") {
      node.ramet({"token", "revoke", made.at("id")});
    }
    CHECK(failure_of([&] { waiting.wait(api.io.waitScope); }).code == ErrorCode::UNAUTHENTICATED);
  }
  eventually("its command was killed", [&] {
    api.io.waitScope.poll();
    return !is_alive(pid);
  });
  CHECK(failure_of([&] { api.client.call(handle.infoRequest()); }).code == ErrorCode::UNAUTHENTICATED);
  CHECK(failure_of([&] {
          Client(api.io, {node.home(), "", made.at("secret")}).call(api.client.tenant().infoRequest());
        }).code == ErrorCode::UNAUTHENTICATED);
  CHECK(node.ramet({"token", "ls"}).empty());
}

TEST_CASE_METHOD(Tenanted, "A token is stored only as a hash, and outlives its node") {
  const std::string secret = token().at("secret");
  node.ramet({"down"});
  CHECK(Background({"grep", "-r", secret.substr(secret.rfind('_')), node.home()}).wait().code == 1);
  node.up();
  const auto login = [&](const std::string& given) {
    return failure_of([&] {
      Api api(Target{node.home(), "", given});
      api.client.call(api.client.tenant().infoRequest());
    });
  };
  CHECK(login(secret).message.empty());
  CHECK(login(secret + "0").code == ErrorCode::UNAUTHENTICATED);
  CHECK(login(secret.substr(0, secret.rfind('_'))).code == ErrorCode::UNAUTHENTICATED);
}

TEST_CASE_METHOD(Tenanted, "Quotas hold for creates, forks and wakes, and for requests that come at once") {
  node.ramet({"tenant", "set", "acme", "--vms", "3"});
  std::list<Background> creating;
  while (creating.size() < 8) {
    creating.emplace_back(node.command({"create", "--tenant", "acme"}));
  }
  CHECK(std::ranges::count_if(creating, [](Background& each) { return each.wait().code == 0; }) == 3);
  const Words own = node.list({"--tenant", "acme"});
  node.ramet({"suspend", own[0]});
  CHECK(run_as_acme({"fork", own[1]}).err == containing("has 3 of its 3 VMs"));

  node.ramet({"tenant", "set", "acme", "--vms", "0", "--cpus", "2"});
  CHECK(run_as_acme({"exec", own[0], "--", "true"}).err == containing("2 of its 2 vCPUs"));
  node.ramet({"tenant", "set", "acme", "--cpus", "0", "--memory", "400M"});
  CHECK(run_as_acme({"fork", own[1], "--count", "2"}).err == containing("of its 400 MiB of memory"));
  CHECK(run_as_acme({"resume", own[0]}).code == 0);
  CHECK(usage()->getVms() == 3);
  CHECK(usage()->getMemoryBytes() == 3 * 128 * kMiB);
  CHECK(node.run({"create"}).code == 0);
}

TEST_CASE_METHOD(Tenanted, "Usage grows only while a VM runs, and survives a restart and the VM") {
  const auto started = std::chrono::steady_clock::now();
  const std::string own = node.create({"--tenant", "acme", "--cpus", "2"});
  tell_vmm(own, "fill");
  const double running = usage()->getUsage().getCpuSeconds();
  CHECK(running > 0);
  CHECK(usage()->getUsage().getStoredBytes() >= 8 * kMiB);
  node.kill(SIGKILL);
  node.up();
  node.ramet({"suspend", own});
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
  const auto suspended = usage();
  const double seconds = suspended->getUsage().getCpuSeconds();
  CHECK(seconds > running);
  CHECK(seconds < 2 * elapsed.count());
  CHECK(suspended->getUsage().getMemoryByteSeconds() == seconds / 2 * 128 * kMiB);

  node.ramet({"down"});
  node.up();
  CHECK(usage()->getUsage().getCpuSeconds() == seconds);
  CHECK(node.run({"tenant", "rm", "acme"}).err == containing("still has VMs (1)"));
  node.ramet({"rm", own});
  Api(node).wait_until_settled();
  CHECK(usage()->getUsage().getCpuSeconds() == seconds);
  CHECK(usage()->getUsage().getStoredBytes() == 3 * kPageBytes);  // Its template.
  CHECK(node.run({"fsck"}).code == 0);

  node.ramet({"tenant", "rm", "acme"});
  node.ramet({"tenant", "set", "acme"});
  CHECK(usage()->getUsage().getCpuSeconds() == 0);
}

}  // namespace
}  // namespace ramet::testing
