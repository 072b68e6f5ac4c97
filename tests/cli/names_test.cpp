#include "ramet/tests/cli/commands.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(Commands, "A VM's name works wherever its id does, and is unique in its tenant") {
  const std::string web = node.create({"--name", "web"});
  CHECK(node.inspect("web")["id"] == web);
  CHECK(node.inspect(web)["name"] == "web");
  CHECK(node.shell("web", "echo hello") == "hello");
  CHECK(lines_of(node.ramet({"tree", "web"})).size() == 1);
  node.ramet({"suspend", "web"});
  node.ramet({"export", "web", directory / "web.ramet"});
  CHECK(node.inspect(line({"import", directory / "web.ramet"}))["name"].is_null());
  CHECK(node.inspect(line({"import", directory / "web.ramet", "--name", "copy"}))["name"] == "copy");

  check_refusal({"create", "--name", "web"}, "has the name 'web' already");
  check_refusal({"create", "--name", "vm-1"}, "must not begin as ids do");
  check_refusal({"create", "--name", "a:b"}, "can't be a VM's name");
  node.ramet({"tenant", "set", "acme"});
  const std::string others = node.create({"--name", "web", "--tenant", "acme"});
  CHECK(json_of({"inspect", "web", "--tenant", "acme"})["id"] == others);

  node.kill(SIGKILL);
  node.up();
  node.ramet({"rm", "web"});
  CHECK(node.run({"inspect", web}).code == 1);
  CHECK(node.create({"--name", "web"}) != web);
  CHECK(node.run({"fsck"}).code == 0);
}

TEST_CASE_METHOD(Commands, "Forks get names and labels in the same call, or none is made") {
  node.ramet({"set", vm, "--label", "team=a", "--label", "run=0"});
  const Words forks =
      lines_of(node.ramet({"fork", vm, "--name", "left", "--name", "right", "--label", "run=1"}));
  CHECK(forks == Words{node.inspect("left")["id"], node.inspect("right")["id"]});
  CHECK(node.inspect("right")["labels"] == nlohmann::json{{"team", "a"}, {"run", "1"}});
  CHECK(node.inspect(node.fork("left").front())["name"].is_null());

  check_refusal({"fork", vm, "--name", "new", "--name", "left"}, "has the name 'left' already");
  check_refusal({"fork", vm, "--name", "new", "--name", "new"}, "can't both");
  check_refusal({"fork", vm, "--name", "new", "--count", "2"}, "a name for each");
  CHECK(node.list().size() == 4);
  CHECK(node.inspect(line({"fork", vm, "--name", "new"}))["name"] == "new");
}

TEST_CASE_METHOD(Commands,
                 "Removing by labels takes those VMs that have them all, and spares other tenants") {
  node.ramet({"tenant", "set", "acme"});
  const std::string others = node.create({"--tenant", "acme", "--label", "run=1", "--label", "team=a"});
  const std::string half = node.create({"--label", "run=1"});
  node.ramet({"fork", half, "--count", "5", "--label", "team=a"});
  CHECK(json_of({"rm", "--label", "run=1", "--label", "team=a"})["count"] == 5);
  CHECK(std::ranges::is_permutation(node.list(), Words{vm, half, others}));
  CHECK(node.run({"rm"}).code == 2);
}

TEST_CASE_METHOD(Commands, "A label that is given two values is refused, whether it sets or selects") {
  node.ramet({"set", vm, "--label", "run=1", "--label", "run=1"});
  for (Words words : std::vector<Words>{{"create"},
                                        {"set", vm},
                                        {"fork", vm},
                                        {"snapshot", vm},
                                        {"ls"},
                                        {"ls", "--snapshots"},
                                        {"stats"},
                                        {"rm"}}) {
    words.insert(words.end(), {"--label", "run=2", "--label", "run=1"});
    check_refusal(words, "the label 'run' is given twice");
  }
  CHECK(node.list() == Words{vm});
  CHECK(node.inspect(vm)["labels"] == nlohmann::json{{"run", "1"}});
}

TEST_CASE_METHOD(Commands, "A name that a VM and a snapshot both have deletes neither") {
  const std::string named = node.create({"--name", "both"});
  std::ignore = node.snapshot(named, {"--name", "both"});
  check_refusal({"rm", "both"}, "both a VM and a snapshot");
}

}  // namespace
}  // namespace ramet::testing
