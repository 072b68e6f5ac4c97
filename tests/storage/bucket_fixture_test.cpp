// A bucket of each released format, which every later release must recover.
#include "ramet/tests/rig/working_copy.h"
#include "ramet/tests/storage/fixtures.h"

namespace ramet::testing {
namespace {

std::string config_for(const TemporaryDirectory& directory) {
  return concat(TestNode::with_test_vmm(), "[bucket]\nurl = 'file://", (directory / "bucket").native(),
                "'\nkey_file = ", directory / "key", "\n");
}

TEST_CASE("Write a bucket for tests/fixtures", "[.write-bucket-fixture]") {
  const TemporaryDirectory directory;
  const TestNode node(config_for(directory));
  node.up();
  node.ramet({"tenant", "set", "acme", "--vms", "7"});
  replace_file(directory / "token", node.value({"token", "create", "--tenant", "acme", "--expires-in", "0"}));
  host_repository(node, "app", "content");
  const std::string vm = node.create({"--name", "web", "--label", "owner=doe", "--tenant", "acme"});
  std::ignore = node.snapshot(vm, {"--name", "early"});
  node.ramet({"suspend", vm});
  node.ramet({"sync"});
  pack_fixture("bucket-1", directory.path(), {"bucket", "key", "token"});
}

TEST_CASE("A bucket of format 1 is recovered whole") {
  const TemporaryDirectory directory;
  unpack_fixture("bucket-1", directory.path());
  const TestNode node(config_for(directory));
  node.ramet({"recover"});
  const std::string token = read_file(directory / "token");
  CHECK(node.run_with_token(token, {"inspect", "web"}).out == containing("doe"));
  CHECK(node.run_with_token(token, {"exec", "web", "--", "echo", "awake"}).out == "awake\n");
  CHECK(node.run_with_token(token, {"create", "--snapshot", "early"}).code == 0);
  CHECK(node.ramet({"repo", "show", "app", "file"}) == "content");
  CHECK(node.run({"fsck"}).code == 0);
}

}  // namespace
}  // namespace ramet::testing
