#include <thread>

#include "ramet/cluster/peers/cluster_settings.h"
#include "ramet/node/certificates.h"
#include "ramet/tests/cluster/trio.h"
#include "ramet/tests/rig/faulty_host.h"
#include "ramet/tests/rig/private_network.h"

namespace ramet::testing {
namespace {

// Whether a server goes on with a client once their handshake is done. In TLS 1.2 it has judged the client by
// then.
bool lets_in(const std::string& address, const fs::path& certificates) {
  Words argv = {"openssl", "s_client", "-tls1_2", "-connect", address};
  if (!certificates.empty()) {
    argv.insert(argv.end(), {"-cert", certificates / kCertificateFile, "-key", certificates / kKeyFile});
  }
  return Background(argv).wait().code == 0;
}

TEST_CASE_METHOD(Trio,
                 "Every port of a cluster refuses a peer with no certificate, or with another authority's") {
  const TemporaryDirectory directory;
  const fs::path foreign = certify(directory.path(), {TestCluster::kEtcdHost});
  Words addresses;
  for (size_t index = 0; index <= nodes.size(); ++index) {
    const Words listing = {"ss",    "--no-header", "--numeric", "--listening",
                           "--tcp", "not",         "src",       "127.0.0.0/8"};
    for (const std::string& line :
         lines_of(Background(index < nodes.size() ? nodes[index].within(listing) : listing).wait().out)) {
      std::string& address = addresses.emplace_back();
      std::istringstream(line) >> address >> address >> address >> address;
    }
  }
  REQUIRE(addresses.size() == 5);
  for (const std::string& address : addresses) {
    CAPTURE(address);
    CHECK(lets_in(address, nodes.certificates()));
    CHECK(!lets_in(address, ""));
    CHECK(!lets_in(address, foreign));
  }

  const TestNode stranger(
      concat(TestNode::with_test_vmm(),
             "[cluster]\nlisten = '11.0.2.1:7402'\netcd = ['11.0.2.1:2379']\ncertificates = ", foreign));
  CHECK(stranger.run({"up"}).err == containing("certificate"));
  CHECK(lines_of(nodes[0].ramet({"nodes"})).size() == 3);
}

TEST_CASE("`up --nodes` starts a cluster, which a single node's VMs, tokens and names are part of") {
  enter_network_namespace(Privilege::kNetwork);
  Background({"ip", "link", "set", "lo", "up"}).wait();
  const TestNode node(TestNode::with_test_vmm());
  node.up();
  const std::string vm = node.create();
  const std::string snapshot = node.snapshot(vm, {"--name", "old"});
  host_repository(node, "app", "hello");
  const std::string token = node.value({"token", "create"});
  CHECK(lines_of(node.ramet({"nodes"})).size() == 1);
  CHECK(node.run({"migrate", vm}).err == containing("in no cluster"));
  CHECK(node.run({"up", "--nodes", "3"}).err == containing("after `ramet down`"));

  node.ramet({"down"});
  node.ramet({"up", "--nodes", "3"});
  const Words ids = lines_of(node.ramet({"nodes"}));
  REQUIRE(ids.size() == 3);
  {
    Api third(Target{node.home() / "cluster/node-3", "", token});
    CHECK(third.client.call(third.client.vm(vm).resumeRequest()).getInfo().getNode() == ids[0].c_str());
    CHECK(third.client.call(third.client.snapshot("old").infoRequest()).getInfo().getId() ==
          snapshot.c_str());
    CHECK(third.client.call(third.client.repository("app").listBranchesRequest()).getBranches().size() == 1);
  }
  node.ramet({"migrate", vm, "--to", ids[2]});
  node.ramet({"down"});
  CHECK(Background({"ss", "--no-header", "--listening", "--tcp"}).wait().out.empty());
  node.up();
  CHECK(node.inspect(vm)["node"] == ids[2]);
  CHECK(node.shell(vm, "echo awake") == "awake");
}

TEST_CASE("A node whose name for something is taken is told so, and doesn't join") {
  TestCluster nodes(TestNode::with_test_vmm(), 2);
  nodes[0].up();
  nodes[0].ramet({"repo", "create", "app"});
  const fs::path config = nodes[1].home() / "ramet.toml";
  replace_file(config, TestNode::with_test_vmm());
  nodes[1].up();
  nodes[1].ramet({"repo", "create", "app"});
  nodes[1].ramet({"down"});
  replace_file(config, TestNode::with_test_vmm() + nodes.section_for(1));
  CHECK(nodes[1].run({"up"}).err == containing("are both named 'app'"));
  nodes[0].ramet({"repo", "rm", "app"});
  nodes.up();
  CHECK(lines_of(nodes[0].ramet({"repo", "ls"})).size() == 1);
}

TEST_CASE_METHOD(Trio, "The VMs of an unreachable node are reported as such, and return with it") {
  const std::string near = nodes.create_on(0);
  const std::string far = nodes.create_on(1, {"--label", "side=far"});
  const pid_t vmm = nodes[0].inspect(far)["vmm_pid"];
  TestCluster::cut(1);
  wait_until_unreachable(1, 0);
  CHECK(nodes[0].state(far) == "unreachable");
  CHECK(nodes[0].list() == Words{near, far});
  CHECK(nodes[0].list({"--state", "unreachable", "--label", "side=far"}) == Words{far});
  CHECK(nodes[0].run({"exec", far, "--", "true"}).err == containing("which is unreachable"));
  CHECK(nodes[0].run({"forget", nodes.id(1)}).err == containing("still has VMs"));
  CHECK(nodes.owner_of(nodes[0].create()) != 1);
  CHECK(nodes[1].shell(far, "echo served") == "served");

  rejoin(1);
  CHECK(nodes[0].inspect(far)["vmm_pid"] == vmm);

  nodes[1].ramet({"down"});
  wait_until_unreachable(1, 0);
  nodes[0].ramet({"forget", nodes.id(1), "--abandon"});
  CHECK(nodes[2].run({"inspect", far}).err == containing("there is no VM"));
  nodes.up();
  CHECK(nodes[2].state(far) == "suspended");
}

TEST_CASE("A node stays reachable while all its actors wait for the disk") {
  TestCluster nodes(TestNode::with_test_vmm() + impatient(), 4);
  FaultyHost host(nodes[1]);
  nodes.up();
  // More than the scheduler has threads.
  const Words vms =
      nodes[1].fork(nodes.create_on(1), static_cast<int>(std::thread::hardware_concurrency()) + 8);

  host.arm(Fault::kStalledDisk, 1);
  std::deque<Background> changes;
  for (const std::string& vm : vms) {
    changes.emplace_back(nodes[1].command({"set", vm, "--label", "disk=slow"}));
  }
  eventually("the disk had stalled", [&] { return host.has_struck(); });
  const auto was_missed = [&](size_t index) {
    return read_file(nodes[0].home() / "node.log").find(nodes.id(index) + " is unreachable") !=
           std::string::npos;
  };
  // To miss a node that is really silent takes a whole deadline, and here two pass.
  for (const size_t silent : {2, 3}) {
    TestCluster::cut(silent);
    eventually("the silent node was missed", [&] { return was_missed(silent); });
  }
  CHECK(!was_missed(1));
  host.disarm();
  for (Background& change : changes) {
    CHECK(change.wait().code == 0);
  }
}

TEST_CASE_METHOD(Trio, "A tenant's name isn't given out again while a node may have its VMs") {
  nodes[0].ramet({"tenant", "set", "acme"});
  const std::string vm = nodes.create_on(1, {"--tenant", "acme"});
  for (const size_t index : {0, 2}) {
    std::ofstream(nodes[index].home() / "lacks-cpu") << "ramet:incompatible: this host lacks AVX";
    nodes[index].kill(SIGKILL);
  }
  nodes.up();
  CHECK(nodes[0].run({"drain", nodes.id(1)}).err == containing(vm + " stays"));
  nodes[1].ramet({"down"});
  wait_until_unreachable(1, 0);
  CHECK(nodes[0].run({"tenant", "rm", "acme"}).err == containing("unreachable"));
  CHECK(nodes[0].run({"usage", "--tenant", "acme"}).err == containing("unreachable"));

  nodes[0].ramet({"forget", nodes.id(1), "--abandon"});
  nodes[0].ramet({"tenant", "rm", "acme"});
  nodes[0].ramet({"tenant", "set", "acme"});
  CHECK(nodes[1].run({"up"}).err == containing("an earlier tenant named acme"));
  fs::remove_all(nodes[1].home() / "run");
  nodes.scrap(1);
}

TEST_CASE_METHOD(Trio, "Nothing is placed on a node that doesn't reach etcd") {
  const std::string vm = nodes.create_on(1);
  REQUIRE(run_beside(1, {"ip", "route", "add", "unreachable", TestCluster::kEtcdHost}).code == 0);
  eventually("its lease had run out",
             [&] { return nodes[0].ramet({"nodes", "--json"}) == containing("\"reaches_etcd\": false"); });
  for (int count = 0; count < 6; ++count) {
    CHECK(nodes.owner_of(nodes[0].create({"--memory", "1G"})) != 1);
  }
  CHECK(nodes[0].run({"fork", vm}).err == containing("needs etcd"));
  CHECK(nodes[0].shell(vm, "echo served") == "served");
}

TEST_CASE_METHOD(Trio, "While etcd is down, VMs go on serving, and what needs it can be retried") {
  const std::string vm = nodes.create_on(1);
  const std::string doomed = nodes.create_on(2);
  nodes[0].ramet({"repo", "create", "app"});
  const std::string token = nodes[0].value({"token", "create"});
  const bool loses_data = GENERATE(false, true);
  loses_data ? nodes.wipe_etcd() : nodes.kill_etcd();
  nodes[0].kill(SIGKILL);
  nodes[0].up();

  Api api(Target{nodes[0].home(), "", token});
  api.client.call(api.client.vm(vm).suspendRequest());
  CHECK(nodes[0].shell(vm, "echo served") == "served");
  nodes[0].ramet({"rm", doomed});
  CHECK(nodes[2].list() == Words{vm});
  CHECK(nodes[0].ramet({"repo", "branches", "app"}).empty());
  CHECK(failure_of([&] { api.client.call(api.client.tenant().createRequest()); }).code ==
        ErrorCode::UNAVAILABLE);
  CHECK(failure_of([&] { api.client.call(api.client.vm(vm).forkRequest()); }).code == ErrorCode::UNAVAILABLE);
  CHECK(nodes[0].run({"migrate", vm}).err == containing("etcd"));
  CHECK(nodes[0].run({"token", "create"}).err == containing("etcd"));

  nodes.start_etcd();
  nodes.wait_until_whole();
  nodes[0].ramet({"migrate", vm, "--to", nodes.id(2)});
  CHECK(nodes[1].fork(vm).size() == 1);
  Client other(api.io, {nodes[1].home(), "", token});
  CHECK(other.call(other.repository("app").infoRequest()).getInfo().getName() == "app");
  // etcd has heard of the deletion.
  nodes[2].ramet({"drain", nodes.id(2)});
  nodes[2].ramet({"down"});
  wait_until_unreachable(2, 0);
  CHECK(nodes[0].list().size() == 2);
}

TEST_CASE_METHOD(Trio, "While an empty etcd is filled again, a late node's things aren't taken for gone") {
  nodes[0].ramet({"repo", "create", "app"});
  const std::string vm = nodes.create_on(1);
  nodes[0].ramet({"snapshot", vm, "--name", "kept"});
  nodes[1].ramet({"down"});
  nodes.wipe_etcd();
  nodes.start_etcd();
  eventually("a node reached the new etcd", [&] { return nodes[0].run({"token", "create"}).code == 0; });

  CHECK(nodes[0].run({"inspect", vm}).err == containing(nodes.id(1)));
  CHECK(nodes[0].run({"create", "--snapshot", "kept"}).err == containing(nodes.id(1)));
  CHECK(nodes[0].run({"snapshot", nodes.create_on(0), "--name", "kept"}).err == containing("has the name"));

  nodes[1].up();
  nodes.wait_until_whole();
  CHECK(nodes[2].shell(nodes[2].create({"--snapshot", "kept"}), "echo served") == "served");
  CHECK(nodes[1].ramet({"repo", "branches", "app"}).empty());
}

}  // namespace
}  // namespace ramet::testing
