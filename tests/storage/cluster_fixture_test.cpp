// tests/fixtures holds a cluster of two stand-in nodes for each released format, with every kind of record.
// Never change one. To add one, run `ramet-tests '[write-cluster-fixture]'` and move cluster.tar.zst from the
// working directory there.

#include "ramet/storage/catalog/catalog.h"
#include "ramet/tests/access_cases.h"
#include "ramet/tests/rig/faulty_host.h"
#include "ramet/tests/rig/test_cluster.h"
#include "ramet/tests/rig/working_copy.h"
#include "ramet/tests/storage/fixtures.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

constexpr const char* kPassword = "open-sesame";

// The nodes have network namespaces of their own, so any port is free.
std::string config() {
  return TestNode::with_test_vmm() + "[gateway]\nlisten = '127.0.0.1:8080'\n";
}

void copy_store(const fs::path& from, const fs::path& to) {
  fs::create_directories(to);
  for (const char* name : {"catalog", "files", "repositories", "preview.key"}) {
    if (fs::exists(from / name)) {
      fs::copy(from / name, to / name, fs::copy_options::recursive);
    }
  }
}

std::string create_with_key(const TestNode& node) {
  Api api(node);
  auto request = api.client.tenant().createRequest();
  request.setIdempotencyKey("kept");
  return api.client.call(request).getInfo().getId();
}

// Kills both nodes at the first step of a migration at which the target is prepared to take the VM.
void crash_in_hand_over(TestCluster& nodes, FaultyHost& target, const std::string& vm,
                        const std::string& late) {
  const auto has_prepared = [&] {
    // Opening a catalog may change it.
    const TemporaryDirectory copy;
    copy_store(nodes[1].home(), copy.path());
    return storage::Catalog(copy.path()).is_in_handover(vm);
  };
  target.arm(Fault::kPause, 1);
  const Background migrating(nodes[0].command({"migrate", vm, "--to", nodes.id(1)}));
  eventually("the target had prepared", [&] {
    REQUIRE(is_alive(migrating.pid()));
    const bool is_held = target.has_struck();
    const bool is_there = is_held && has_prepared();
    if (is_held && !is_there) {
      target.arm(Fault::kPause, 1);
    }
    return is_there;
  });
  // This change leaves a notice, which etcd never gets.
  nodes.kill_etcd();
  const Background changing(nodes[0].command({"set", late, "--priority", "9"}));
  eventually("it was recorded", [&] { return nodes[0].inspect(late)["priority"] == 9; });
  nodes[0].kill(SIGKILL);
  nodes[1].kill(SIGKILL);
  target.disarm();
}

TEST_CASE("Write this release's fixture of a cluster", "[.][write-cluster-fixture]") {
  const TemporaryDirectory fixture;
  TestCluster nodes(config(), 2);
  FaultyHost target(nodes[1]);
  nodes.up();
  const TestNode& node = nodes[0];
  json facts;
  node.ramet({"tenant", "set", "acme", "--vms", "12", "--storage", "10G"});
  node.ramet({"repo", "create", "app", "--tenant", "acme"});
  const WorkingCopy copy;
  facts["commit"] = copy.commit("file", "hello");
  const std::string url = node.value({"repo", "url", "app", "--tenant", "acme"});
  REQUIRE(Background(node.within(copy.command({"push", url, "main"}))).wait().code == 0);

  const std::string parent = nodes.create_on(
      1, {"--tenant", "acme", "--label", "role=parent", "--egress", "none", "--grant", "app:write", "--grant",
          concat("https://me:", kPassword, "@server.test/outside.git")});
  facts["parent"] = parent;
  facts["fork"] = node.fork(parent).front();
  std::ignore = node.snapshot(parent, {"--name", "base"});
  node.ramet({"export", parent, fixture / "vm.ramet"});
  facts["preview"] = Preview(node, parent, "1").url;
  for (const Words& scope :
       {Words{"--admin"}, {"--tenant", "acme"}, {"--vm", parent}, {"--tenant", "acme", "--repo", "app"}}) {
    Words arguments = {"token", "create", "--expires-in", "0"};
    arguments.insert(arguments.end(), scope.begin(), scope.end());
    facts["tokens"].push_back(node.value(arguments));
  }
  REQUIRE(node.run({"create", "--tenant", "acme", "--spec", "-"}, "setup = ['true', 'echo built']").code ==
          0);
  facts["keyed"] = create_with_key(node);
  facts["late"] = nodes.create_on(0);
  facts["moving"] = nodes.create_on(0);
  for (const std::string& vm : node.list()) {
    node.ramet({"suspend", vm});
  }
  facts["vms"] = node.list();
  facts["nodes"] = {nodes.id(0), nodes.id(1)};
  crash_in_hand_over(nodes, target, facts["moving"], facts["late"]);

  fs::copy(nodes.etcd_data(), fixture / "etcd", fs::copy_options::recursive);
  copy_store(nodes[0].home(), fixture / "0");
  copy_store(nodes[1].home(), fixture / "1");
  replace_file(fixture / "facts.json", facts.dump(2));
  pack_fixture("cluster", fixture.path(), {"."});
}

TEST_CASE("The cluster of each released format opens whole") {
  const TemporaryDirectory fixture;
  unpack_fixture(GENERATE("cluster-1"), fixture.path());
  const json facts = json::parse(read_file(fixture / "facts.json"));
  TestCluster nodes(config(), 2);
  nodes.wipe_etcd();
  fs::copy(fixture / "etcd", nodes.etcd_data(), fs::copy_options::recursive);
  nodes.start_etcd();
  for (const size_t index : {0, 1}) {
    copy_store(fixture / concat(index), nodes[index].home());
  }
  nodes.up();
  const TestNode& node = nodes[0];
  CHECK(facts["nodes"] == json{nodes.id(0), nodes.id(1)});
  eventually("the hand-over was settled",
             [&] { return node.list({"--state", "suspended"}) == facts["vms"].get<Words>(); });
  CHECK(node.inspect(facts["late"])["priority"] == 9);
  CHECK(node.inspect(facts["fork"])["parent"] == facts["parent"]);
  CHECK(node.inspect(facts["fork"])["grants"].size() == 2);
  CHECK(facts["keyed"] == create_with_key(nodes[1]));
  CHECK(node.history(facts["fork"]).front() == "vmCreated running request");

  const std::array<Words, 4> uses = {
      Words{"tenant", "ls"}, {"inspect", "base"}, {"inspect", facts["parent"]}, {"repo", "log", "app"}};
  for (size_t index = 0; index < std::size(uses); ++index) {
    CHECK(node.run_with_token(facts["tokens"][index], uses[index]).code == 0);
  }
  CHECK(facts["commit"] == node.value({"repo", "log", "app", "--tenant", "acme"}));
  CHECK(json::parse(node.ramet({"tenant", "ls", "--json"})).dump() == containing("\"vms\":12"));
  CHECK(Background(node.within(Preview::curl({facts["preview"]}))).wait().out ==
        containing("nothing in the guest listens"));

  for (const std::string vm : facts["vms"]) {
    node.ramet({"resume", vm});
  }
  node.ramet({"migrate", facts["parent"]});
  node.ramet({"rollback", facts["parent"], node.list({"--snapshots"}).at(0)});
  CHECK(node.inspect(node.value({"import", fixture / "vm.ramet"}))["egress"] == "none");
  CHECK(json::parse(node.ramet({"cache", "clear", "--tenant", "acme", "--json"}))["steps"] == 2);

  for (const size_t index : {0, 1}) {
    CHECK(nodes[index].run({"fsck"}).code == 0);
    CHECK(Background({"grep", "--recursive", kPassword, nodes[index].home()}).wait().out.empty());
  }
  nodes[0].ramet({"down"});
  const storage::Catalog catalog(nodes[0].home());
  const auto grants = catalog.vm(VmId(facts["parent"].get<std::string>()));
  CHECK(catalog.vault().password_of(grants->getGrants()[1]) == kPassword);
}

}  // namespace
}  // namespace ramet::testing
