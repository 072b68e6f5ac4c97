#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

TEST_CASE_METHOD(StandIn, "A subscriber gets each change once, in order, across a restart of the node") {
  Background first(node.command({"events", "--all", "--json"}));
  node.ramet({"suspend", vm});
  eventually("it had three events", [&] { return lines_of(first.output_so_far()).size() == 3; });
  node.kill(SIGKILL);
  const Result broken = first.wait();
  const std::string cursor = json::parse(lines_of(broken.out).back())["cursor"];
  CHECK(broken.err == containing("--after " + cursor));

  node.up();
  const std::string snapshot = node.snapshot(vm);
  const Background second(node.command({"events", "--after", cursor}));
  node.ramet({"rm", vm, snapshot});
  eventually("it had three more", [&] { return lines_of(second.output_so_far()).size() == 3; });
  const Words lines = lines_of(second.output_so_far());
  CHECK(lines[0] == containing(snapshot + " snapshotCreated"));
  CHECK(lines[1] == containing(vm + " vmDeleted suspended (request)"));
  CHECK(lines[2] == containing(snapshot + " snapshotDeleted"));

  for (const std::string& wrong : Words{"nonsense", "node-0.1", cursor + "000", cursor + " "}) {
    CHECK(node.run({"events", "--after", wrong}).err == containing("is not a cursor"));
  }
}

TEST_CASE_METHOD(StandIn, "Lists filter by state and label, page by page") {
  node.ramet({"set", vm, "--label", "team=a", "--label", "gone=1"});
  node.ramet({"set", vm, "--unlabel", "gone"});
  const Words forks = node.fork(vm, 4);
  node.ramet({"set", forks[1], "--label", "team=b"});
  node.ramet({"suspend", forks[1]});
  node.ramet({"suspend", forks[2]});
  node.ramet({"stop", forks[3]});
  CHECK(node.inspect(vm)["labels"] == json{{"team", "a"}});
  CHECK(node.list({"--state", "suspended,Stopped", "--label", "team=a"}) == Words{forks[2], forks[3]});
  CHECK(node.list({"--label", "team=a", "--label", "other=a"}).empty());

  Api api(node);
  Words paged;
  std::string cursor;
  do {
    auto request = api.client.tenant().listVmsRequest();
    request.setStates({api::VmState::RUNNING, api::VmState::STOPPED});
    request.setLimit(1);
    request.setCursor(cursor);
    const auto page = api.client.call(request);
    REQUIRE(page.getVms().size() == 1);
    paged.emplace_back(page.getVms()[0].getId());
    cursor = page.getNextCursor();
  } while (!cursor.empty());
  CHECK(paged == Words{vm, forks[0], forks[3]});
}

}  // namespace
}  // namespace ramet::testing
