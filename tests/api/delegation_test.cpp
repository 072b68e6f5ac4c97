// Nothing outlives the right that made it, and a new VM gets only what it was given.

#include "ramet/storage/catalog/catalog.h"
#include "ramet/storage/catalog/changes/vms.h"
#include "ramet/tests/api/granted.h"
#include "ramet/tests/api/previewed.h"
#include "ramet/tests/cluster/trio.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

constexpr const char* kEtcdRelay = RAMET_SOURCE_DIR "/tests/rig/etcd_relay.py";

json make_token(const TestNode& node, Words options, const std::string& maker = "") {
  options.insert(options.begin(), {"token", "create", "--json"});
  return json::parse(node.run_with_token(maker, options).out);
}

std::string url_made_with(const TestNode& node, const json& token, const std::string& vm,
                          const std::string& port) {
  return lines_of(node.run_with_token(token["secret"], {"url", vm, port}).out).at(0);
}

TEST_CASE_METHOD(Previewed, "A preview ends with the token that made it, and so do its open streams") {
  const bool expires = GENERATE(false, true);
  const json token = make_token(node, {"--vm", vm, "--expires-in", expires ? "3s" : "1h"});
  std::string url = url_made_with(node, token, vm, port);
  Background listener(Preview::curl({url.insert(url.find('?'), "events")}));
  eventually("the first event came", [&] { return !listener.output_so_far().empty(); });
  if (!expires) {
    node.ramet({"token", "revoke", token["id"]});
  }
  eventually("the token had ended",
             [&] { return node.run_with_token(token["secret"], {"inspect", vm}).code != 0; });
  REQUIRE(Preview::status({"--max-time", "20", url}) == "401");
  eventually("the stream was cut", [&] { return !is_alive(listener.pid()); });
  CHECK(Preview::status({Preview(node, vm, port).url}) == "200");
}

TEST_CASE_METHOD(Previewed, "One VM's previews can be revoked, and no other's go with them") {
  const Preview old(node, vm, port);
  const Preview forks(node, node.fork(vm).front(), port);
  const Background listener(Preview::curl({old.at("/events")}));
  eventually("the first event came", [&] { return !listener.output_so_far().empty(); });
  node.ramet({"url", vm, "--revoke"});
  eventually("the stream was cut", [&] { return !is_alive(listener.pid()); });
  node.ramet({"down"});
  node.up();
  CHECK(Preview::status({old.url}) == "401");
  CHECK(Preview::status({forks.url}) == "200");
  CHECK(Preview::status({Preview(node, vm, port).url}) == "200");
}

TEST_CASE_METHOD(StandIn, "A token ends with its maker, unless an administrator made it standalone") {
  const json admin = make_token(node, {"--admin", "--expires-in", "1h"});
  const json tenant = make_token(node, {"--expires-in", "0"}, admin["secret"]);
  const json narrow = make_token(node, {"--vm", vm}, tenant["secret"]);
  CHECK(narrow["expires"] == admin["expires"]);
  const json lasting = make_token(node, {"--standalone"}, admin["secret"]);
  CHECK(node.run_with_token(tenant["secret"], {"token", "create", "--vm", vm, "--standalone"}).err ==
        containing("only an administrator"));

  node.ramet({"token", "revoke", admin["id"]});
  CHECK(node.run_with_token(tenant["secret"], {"ls"}).code == 1);
  CHECK(node.run_with_token(narrow["secret"], {"inspect", vm}).code == 1);
  CHECK(node.run_with_token(lasting["secret"], {"ls"}).code == 0);
  CHECK(lines_of(node.ramet({"token", "ls"})) == Words{lasting["id"]});
}

TEST_CASE_METHOD(StandIn, "The port on which a guest uses its grants can't be reached from outside it") {
  for (const Words& command :
       {Words{"url", vm, "702"}, {"connect", vm, "702"}, {"set", vm, "--public-ports", "702"}}) {
    CHECK(node.run(command).err == containing("port 702 is where a guest uses its grants"));
  }
  std::string origin = Preview(node, vm, "1").origin;
  CHECK(Preview::status({origin.replace(origin.find("//1-"), 4, "//702-")}) == "403");
}

TEST_CASE_METHOD(StandIn,
                 "A snapshot's VMs get its egress, also after an export, and an import no public port") {
  const std::string closed = node.create({"--egress", "none", "--public-ports", "80"});
  const std::string snapshot = node.snapshot(closed);
  node.ramet({"export", snapshot, node.home() / "snapshot.ramet"});
  node.ramet({"export", closed, node.home() / "vm.ramet"});
  for (const std::string& each : {snapshot, node.value({"import", node.home() / "snapshot.ramet"})}) {
    CHECK(node.inspect(node.create({"--snapshot", each}))["egress"] == "none");
  }
  CHECK(node.inspect(node.create({"--snapshot", snapshot, "--egress", "open"}))["egress"] == "open");
  const json imported = node.inspect(node.value({"import", node.home() / "vm.ramet"}));
  CHECK(imported["egress"] == "none");
  CHECK(imported["public_ports"].empty());
}

TEST_CASE_METHOD(StandIn, "A snapshot that has secrets takes back only the VMs of its own fork tree") {
  node.ramet({"down"});
  {
    // The stand-in would write real ones to this host.
    storage::Catalog catalog(node.home());
    catalog.commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
      storage::update_vm(transaction, transaction.vm(VmId(vm)).with([](auto root) {
        root.getGuest().setSecrets(records::Secrets::SOME);
      }));
    });
  }
  node.up();
  node.ramet({"resume", vm});
  const std::string snapshot = node.snapshot(vm);
  node.ramet({"rollback", vm, snapshot});
  node.ramet({"rollback", node.fork(vm).front(), snapshot});
  CHECK(node.run({"rollback", node.create(), snapshot}).err == containing("holds the secrets of another VM"));
}

TEST_CASE_METHOD(StandIn, "No two tenants' VMs come from one boot") {
  const size_t before = node.count_files("files");
  node.ramet({"rm", node.create()});
  eventually("it was gone", [&] { return node.count_files("files") == before; });
  node.ramet({"tenant", "set", "acme"});
  node.ramet({"rm", node.create({"--tenant", "acme"})});
  Api acme(Target{node.home(), "", "", "", "acme"});
  CHECK(acme.client.call(acme.client.tenant().usageRequest()).getTotal().getUsage().getStoredBytes() > 0);
  node.ramet({"tenant", "rm", "acme"});
  eventually("its template was gone with it", [&] { return node.count_files("files") == before; });
}

TEST_CASE_METHOD(StandIn, "No file of the store has a grant's password in the clear") {
  node.ramet({"set", vm, "--grant", "https://me:open-sesame@server.test/app.git"});
  std::ignore = node.fork(vm);
  node.ramet({"down"});
  CHECK(Background({"grep", "--recursive", "--files-with-matches", "open-sesame", node.home()})
            .wait()
            .out.empty());
}

TEST_CASE_METHOD(Trio, "A revocation names the node that it missed, which catches up when it is back") {
  const json token = make_token(nodes[0], {});
  REQUIRE(nodes[2].run_with_token(token["secret"], {"repo", "ls"}).code == 0);
  TestCluster::cut(2);
  const Result revoked = nodes[0].run({"token", "revoke", token["id"]});
  CHECK(revoked.code == 1);
  CHECK(revoked.err == containing(nodes.id(2)));
  CHECK(revoked.err.find(nodes.id(1)) == std::string::npos);
  CHECK(nodes[1].run_with_token(token["secret"], {"ls"}).code == 1);
  TestCluster::mend(2);
  eventually("it was refused there too",
             [&] { return nodes[2].run_with_token(token["secret"], {"ls"}).err == containing("token"); });
}

TEST_CASE("A node whose watch of etcd has gone silent notices, and watches again") {
  TestCluster nodes(TestNode::with_test_vmm() + impatient(), 2);
  const std::string etcd = concat(TestCluster::kEtcdHost, ":", TestCluster::kEtcdPort);
  const std::string relayed = concat(TestCluster::kEtcdHost, ":2479");
  Background relay({"python3", "-B", kEtcdRelay, relayed, etcd, nodes.certificates()});
  eventually("the relay listened", [&] { return !relay.output_so_far().empty(); });
  std::string config = read_file(nodes[1].home() / "ramet.toml");
  replace_file(nodes[1].home() / "ramet.toml", config.replace(config.find(etcd), etcd.size(), relayed));
  nodes.up();
  const json token = make_token(nodes[0], {});
  REQUIRE(nodes[1].run_with_token(token["secret"], {"ls"}).code == 0);

  ::kill(relay.pid(), SIGUSR1);
  eventually("the watch was silenced", [&] { return relay.output_so_far() == containing("silenced"); });
  std::ignore = nodes[0].run({"token", "revoke", token["id"]});
  eventually("it watched again", [&] {
    const std::string said = relay.output_so_far();
    return said.find("watch", said.find("silenced")) != std::string::npos;
  });
  eventually("it refused the token",
             [&] { return nodes[1].run_with_token(token["secret"], {"ls"}).err == containing("token"); });
  nodes.wait_until_whole();
}

}  // namespace
}  // namespace ramet::testing
