#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

TEST_CASE_METHOD(StandIn, "The tree shows forks under their parents, deleted ones too") {
  const Words children = node.fork(vm, 2);
  const std::string grandchild = node.fork(children[0]).front();
  node.ramet({"rm", children[0]});
  const std::string pause = "  (parent paused 0.00 ms)\n";
  CHECK(node.ramet({"tree", grandchild}) == concat(vm, "  running\n├─ ", children[0], "  deleted", pause,
                                                   "│  └─ ", grandchild, "  running", pause, "└─ ",
                                                   children[1], "  running", pause));
  CHECK(node.inspect(grandchild)["parent"] == children[0]);
  CHECK(node.inspect(vm)["parent"].is_null());
}

TEST_CASE_METHOD(StandIn, "Commands print JSON on request") {
  CHECK(json::parse(node.ramet({"create", "--json", "--cpus", "3", "--disk", "2G"}))["disk_bytes"] ==
        2 * kGiB);
  CHECK(json::parse(node.ramet({"--json", "fork", vm, "--count", "2"}))["forks"].size() == 2);
  CHECK(json::parse(node.ramet({"ls", "--json"})).size() == 4);
  CHECK(json::parse(node.ramet({"tree", "--json", vm})).size() == 3);
  CHECK(json::parse(node.ramet({"logs", "--json", vm}))["id"] == vm);
  CHECK(json::parse(node.ramet({"up", "--json"}))["id"] == node.inspect(vm)["node"]);
  CHECK(json::parse(node.ramet({"doctor", "--json"})).back()["status"] == "ok");
}

TEST_CASE_METHOD(StandIn, "A wrong command line gets one clear line") {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"inspect", "vm-nope"}, "there is no VM 'vm-nope'"},
      {{"fork", vm, "--count", "0"}, "from 1 to 1000"},
      {{"fork", vm, "--count", "1000000"}, "from 1 to 1000"},
      {{"fork", vm, "--count", "-1"}, "not a count"},
      {{"create", "--memory", "0"}, "from 128 MiB"},
      {{"create", "--disk", "0"}, "disk must be"},
      {{"create", "--cpus", "0"}, "from 1 to 32"},
      {{"exec", vm, "ls"}, "VM -- PROGRAM"},
      {{"exec", "--env", "A", vm, "--", "true"}, "NAME=VALUE"},
      {{"frobnicate"}, "frobnicate"}};
  for (const auto& [arguments, expected] : cases) {
    const Result result = node.run(arguments);
    CHECK(result.code > 0);
    CHECK(result.out.empty());
    CHECK(result.err == containing(expected));
    CHECK(lines_of(result.err).size() == 1);
  }
  CHECK(node.run({"rm", "vm-nope", vm}).code == 1);
  CHECK(node.list().empty());
}

TEST_CASE("Up and down may be repeated, and a home takes one node") {
  const TestNode node(TestNode::with_test_vmm());
  CHECK(node.run({"ls"}).err == containing("start one with `ramet up`"));
  CHECK(node.run({"down"}).code == 0);
  Background racing(node.command({"up"}));
  node.up();
  CHECK(racing.wait().code == 0);
  CHECK(node.run({"node"}).err == containing("another node runs"));
  const pid_t pid = node.pid();
  node.ramet({"down"});
  eventually("the node ended", [&] { return !is_alive(pid); });
}

TEST_CASE("Up and doctor say what is wrong with a host or a configuration") {
  const TestNode misspelt("[hots]\n");
  CHECK(misspelt.run({"up"}).err == containing("line 1: unknown section [hots]"));
  CHECK(misspelt.run({"doctor"}).code == 1);

  const TestNode without_kvm("[host]\nmode = 'kvm'\nkvm_device = '/no/kvm'\n");
  CHECK(without_kvm.run({"up"}).err == containing("cannot open /no/kvm"));
  CHECK(without_kvm.run({"doctor"}).out == containing("VT-x or AMD-V"));

  const TestNode bad_key(
      TestNode::with_test_vmm() +
      "[api]\nlisten = '127.0.0.1:0'\ncertificate = 'ramet.toml'\nprivate_key = 'ramet.toml'\n");
  CHECK(bad_key.run({"up"}).err == containing("as a certificate and its key"));
}

}  // namespace
}  // namespace ramet::testing
