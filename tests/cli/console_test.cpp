#include "ramet/tests/cli/commands.h"
#include "ramet/tests/rig/browser.h"
#include "ramet/tests/rig/certificate.h"
#include "ramet/tests/rig/test_cluster.h"

namespace ramet::testing {
namespace {

TEST_CASE("The console is for administrators alone", "[browser]") {
  // Chromium can call nobody from there.
  TestCluster nodes(TestNode::with_test_vmm(), 1);
  nodes.up();
  std::ignore = nodes[0].create({"--label", "project=classified"});
  CHECK(run_in_browser(nodes[0], {"access.test.js"}) == containing("fail 0"));
}

TEST_CASE("The console runs a cluster", "[browser]") {
  const std::string file = GENERATE("actions.test.js", "safety.test.js", "views.test.js");
  const TemporaryDirectory bucket;
  std::ofstream(bucket / "key") << std::string(64, '1');
  TestCluster nodes(
      concat(TestNode::with_test_vmm(), "[admission]\novercommit = 1000\n[bucket]\nurl = 'file://",
             (bucket / "objects").string(), "'\nkey_file = '", (bucket / "key").string(), "'\n"),
      2);
  nodes.up();
  CHECK(run_in_browser(nodes[0], {file}) == containing("fail 0"));
}

TEST_CASE("The console says what an outage hides", "[browser]") {
  TestCluster nodes(TestNode::with_test_vmm(), 2);
  nodes.up();
  nodes[0].ramet({"tenant", "set", "acme", "--vms", "3", "--cpus", "4"});
  std::ignore = nodes.create_on(0, {"--name", "near"});
  std::ignore = nodes.create_on(1, {"--name", "far", "--tenant", "acme"});
  const std::string token = nodes[0].value({"token", "create", "--admin"});
  const auto check_page = [&](const std::string& outage) {
    CHECK(run_in_browser(nodes[0], {"outages.test.js", token, outage}) == containing("pass 1"));
  };
  nodes.kill_etcd();
  check_page("etcd");
  TestCluster::cut(1);
  check_page("both");
  nodes.start_etcd();
  check_page("node");
  TestCluster::mend(1);
  nodes.wait_until_whole();
}

TEST_CASE_METHOD(Commands, "The console's address lasts, and its token is an administrator's for a while") {
  const std::string plain = line({"console", "--no-token"});
  CHECK(plain.starts_with("http://127.0.0.1:"));
  CHECK(json_of({"token", "ls"}).empty());
  node.ramet({"down"});
  node.up();

  const std::string address = line({"console", "--expires-in", "1h"});
  REQUIRE(address.starts_with(plain + "#token="));
  CHECK(run_with({"RAMET_TOKEN=" + address.substr(address.find('=') + 1)}, {"tenant", "ls"}).code == 0);
  CHECK(json_of({"token", "ls"})[0]["expires"].is_string());
  CHECK(run_with({"RAMET_TOKEN=" + line({"token", "create"})}, {"console"}).code == 1);
}

TEST_CASE("A console whose certificate is none keeps its node from starting, and says why") {
  const TestNode node(TestNode::with_test_vmm() +
                      "[console]\ncertificate = 'empty'\nprivate_key = 'empty'\n");
  std::ofstream(node.home() / "empty") << "";
  const Result result = node.run({"up"});
  CHECK(result.code == 1);
  CHECK(result.err == containing((node.home() / "empty").string()));
}

TEST_CASE("A key that is another certificate's keeps a node from starting") {
  const std::string listener = GENERATE("[console]\n", "[api]\nlisten = '127.0.0.1:0'\n");
  const TestNode node(TestNode::with_test_vmm() + listener +
                      "certificate = 'one.pem'\nprivate_key = 'other.key'\n");
  for (const std::string name : {"one", "other"}) {
    make_certificate(node.home() / (name + ".pem"), node.home() / (name + ".key"));
  }
  const Result result = node.run({"up"});
  CHECK(result.code == 1);
  CHECK(result.err == containing("the key is not that of the certificate"));
}

TEST_CASE("A node without a console says so") {
  const StandIn without("[console]\nlisten = ''\n");
  CHECK(without.node.run({"console"}).err == containing("set console.listen"));
}

}  // namespace
}  // namespace ramet::testing
