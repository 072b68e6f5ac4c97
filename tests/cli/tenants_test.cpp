#include "ramet/tests/cli/commands.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

struct Tenants : Commands {
  Tenants() { REQUIRE(line({"tenant", "set", "acme", "--vms", "1", "--memory", "1G"}) == "acme"); }

  [[nodiscard]] Result as(const std::string& token, const Words& arguments) const {
    return run_with({"RAMET_TOKEN=" + token}, arguments);
  }
};

TEST_CASE_METHOD(Tenants, "Setting one limit of a tenant keeps its others") {
  CHECK(json_of({"tenant", "set", "acme", "--cpus", "4", "--storage", "2G", "--memory", "0"})["quota"] ==
        json{{"vms", 1}, {"cpus", 4}, {"memory_bytes", nullptr}, {"stored_bytes", 2 * kGiB}});
  CHECK(on_terminal({"tenant", "ls"}) == containing("acme     1          4          unlimited  2 GiB"));
  CHECK(lines_of(node.ramet({"tenant", "ls"})) == Words{"acme", "default"});
  node.ramet({"tenant", "rm", "acme"});
  CHECK(line({"tenant", "ls"}) == "default");
}

TEST_CASE_METHOD(Tenants, "An administrator acts as the tenant that an option or the environment names") {
  const std::string theirs = line({"--tenant", "acme", "create"});
  CHECK(node.inspect(theirs)["tenant"] == "acme");
  CHECK(on_terminal({"ls"}) == containing(theirs + "  acme"));
  CHECK(event_with(theirs).ends_with(" [acme]"));
  CHECK(line({"ls", "--tenant", "acme"}) == theirs);
  CHECK(run_with({"RAMET_TENANT=acme"}, {"ls"}).out == theirs + "\n");
  CHECK(run_with({"RAMET_TENANT=acme"}, {"ls", "--tenant", "default"}).out == vm + "\n");
  check_refusal({"create", "--tenant", "acme"}, "1 of its 1 VMs");
  check_refusal({"ls", "--tenant", "nope"}, "nope");
  check_refusal({"ls", "--tenant", ""}, "must not be empty");
}

TEST_CASE_METHOD(Tenants, "A tenant's token works on the unix socket, until it is revoked") {
  const std::string token = line({"token", "create", "--tenant", "acme", "--description", "for the agent"});
  CHECK(json_of({"token", "ls"})[0]["description"] == "for the agent");
  const Result created = as(token, {"create"});
  REQUIRE(created.code == 0);
  CHECK(as(token, {"ls"}).out == created.out);
  CHECK(as(token, {"ls", "--tenant", "acme"}).out == created.out);
  CHECK(as(token, {"ls", "--tenant", "default"}).code == 1);
  CHECK(as(token, {"inspect", vm}).code == 1);
  CHECK(as(token, {"tenant", "ls"}).code == 1);
  CHECK(as(token, {"usage"}).err ==
        containing("tenant acme; VMs: 1 of 1, CPUs: 1, memory: 128 MiB of 1 GiB"));

  node.ramet({"token", "revoke", line({"token", "ls"})});
  CHECK(as(token, {"ls"}).err == containing("token"));
}

TEST_CASE_METHOD(Tenants, "A VM's token is enough to use that VM") {
  const std::string token = line({"token", "create", "--vm", vm});
  CHECK(as(token, {"exec", vm, "--", "echo", "hello"}).out == "hello\n");
  for (const Words& arguments : {Words{"inspect", vm}, Words{"logs", vm}, Words{"ps", vm},
                                 Words{"url", vm, "80"}, Words{"suspend", vm}, Words{"resume", vm}}) {
    CAPTURE(arguments);
    CHECK(as(token, arguments).code == 0);
  }
  CHECK(as(token, {"rm", vm}).code == 1);
}

TEST_CASE_METHOD(Tenants, "A token has the scope and the lifetime that were asked for") {
  const std::string app = line({"repo", "create", "app"});
  const json writing = json_of({"token", "create", "--repo", "app:write", "--expires-in", "0"});
  CHECK(writing["repository"] == app);
  CHECK(writing["access"] == "write");
  CHECK(writing["expires"].is_null());
  CHECK(on_terminal({"token", "ls"}) == containing("repository " + app + ":write  never"));

  const json admin = json_of({"token", "create", "--admin"});
  CHECK(admin["expires"] > admin["created"]);
  CHECK(as(admin["secret"], {"tenant", "ls"}).out == "acme\ndefault\n");
  check_refusal({"token", "create", "--admin", "--vm", vm}, "excludes");
}

TEST_CASE_METHOD(Tenants, "Usage shows each VM, and a deleted one's is in its event") {
  node.ramet({"suspend", vm});
  const json usage = json_of({"usage"});
  CHECK(usage["tenant"]["name"] == "default");
  CHECK(usage["now"] == json{{"vms", 1}, {"cpus", 0}, {"memory_bytes", 0}});
  REQUIRE(usage["vms"].size() == 1);
  CHECK(usage["vms"][0]["cpu_seconds"] > 0);
  CHECK(lines_of(node.ramet({"usage"})).at(1).starts_with(vm));

  node.ramet({"rm", vm});
  CHECK(json::parse(event_with("vmDeleted", {"--json"}))["usage"]["cpu_seconds"] ==
        usage["vms"][0]["cpu_seconds"]);
  CHECK(event_with("vmDeleted") == containing(" CPU-s and "));
}

}  // namespace
}  // namespace ramet::testing
