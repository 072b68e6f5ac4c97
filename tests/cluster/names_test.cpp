#include "ramet/tests/cluster/guests.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(Guests, "A VM's name and lifetime move with it, and the name is unique in the cluster",
                 "[moving]") {
  const std::string vm = nodes.create_on(0, {"--name", "web", "--lifetime", "1h"});
  const auto before = nodes[1].inspect("web");
  CHECK(before["id"] == vm);
  CHECK(nodes[2].run({"create", "--name", "web"}).err == containing("the name 'web' already"));

  const auto moved = migrate("web", 1)["vm"];
  CHECK(moved["name"] == "web");
  CHECK(moved["expires"] == before["expires"]);
  CHECK(nodes[2].inspect("web")["node"] == nodes.id(1));

  nodes[2].ramet({"set", "web", "--lifetime", "5s"});
  migrate("web", 2);
  eventually("it was deleted", [&] { return nodes[0].list().empty(); });
  eventually("its name was free", [&] { return nodes[0].run({"create", "--name", "web"}).code == 0; });
  CHECK(nodes[1].inspect("web")["id"] != vm);
  check_stores();
}

}  // namespace
}  // namespace ramet::testing
