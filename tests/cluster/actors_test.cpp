// Lifecycle requests travel between nodes as CAF's messages.

#include <capnp/rpc-twoparty.h>

#include "ramet/cluster/peers/mutual_tls.h"
#include "ramet/schema/peer.capnp.h"
#include "ramet/tests/cluster/trio.h"

namespace ramet::testing {
namespace {

// The lines in which a node counts what its actors have got from other nodes through CAF.
Words messages_to(const TestNode& node) {
  constexpr std::string_view kFamily = "ramet_peer_messages_total";
  Api api(node);
  auto node_itself = api.client.tenant().getNodeRequest().send().getNode();
  Words counts;
  for (const std::string& line : lines_of(api.client.call(node_itself.metricsRequest()).getText())) {
    if (line.starts_with(kFamily)) {
      counts.push_back(line.substr(kFamily.size()));
    }
  }
  std::ranges::sort(counts);
  return counts;
}

TEST_CASE_METHOD(Trio, "A suspend, a snapshot and a delete reach another node's VM actor as CAF messages") {
  const std::string vm = nodes.create_on(1);
  const Words before = messages_to(nodes[1]);

  nodes[0].ramet({"suspend", vm});
  CHECK(nodes[1].state(vm) == "suspended");
  const std::string snapshot = nodes[2].snapshot(vm);
  CHECK(nodes[1].list({"--snapshots"}) == Words{snapshot});
  nodes[1].ramet({"resume", vm});
  nodes[0].ramet({"rm", vm});
  CHECK(nodes[1].list().empty());

  Words added;
  std::ranges::set_difference(messages_to(nodes[1]), before, std::back_inserter(added));
  CHECK(added ==
        Words{R"({message="TakeSnapshot"} 1)", R"({message="Vm.delete"} 1)", R"({message="Vm.suspend"} 1)"});
}

// The requests are on their way before anybody has noticed the cut. None has a deadline of its own.
TEST_CASE_METHOD(Trio,
                 "Requests to the actors of a node that is cut off fail, and work again when it is back") {
  const std::string vm = nodes.create_on(1);
  Api api(nodes[0]);
  auto handle = api.client.vm(vm);
  api.client.call(handle.resumeRequest());

  TestCluster::cut(1);
  std::array requests = {handle.suspendRequest().send().ignoreResult(),
                         handle.snapshotRequest().send().ignoreResult(),
                         handle.deleteRequest().send().ignoreResult()};
  for (kj::Promise<void>& request : requests) {
    const Failure failure = failure_of([&] { request.wait(api.io.waitScope); });
    CHECK(failure.code == ErrorCode::UNAVAILABLE);
    CHECK(failure.message == containing(nodes.id(1)));
  }
  CHECK(nodes[1].state(vm) == "running");

  wait_until_unreachable(1, 0);
  CHECK(failure_of([&] { api.client.call(handle.rebootRequest()); }).code == ErrorCode::UNAVAILABLE);
  rejoin(1);
  CHECK(nodes[0].state(nodes[0].fork(nodes.create_on(1)).front()) == "running");
}

TEST_CASE("A node refuses one that speaks another version of the cluster's protocol, and names both") {
  TestCluster nodes(TestNode::with_test_vmm(), 1);
  nodes.up();
  Api api(nodes[0]);
  ClusterSettings settings;
  settings.certificates = nodes.certificates();
  MutualTls tls(api.io, settings);
  auto stream = tls.dial(concat(TestCluster::host(0), ":", TestCluster::kPort)).wait(api.io.waitScope);
  capnp::TwoPartyClient connection(*stream);
  auto meeting = connection.bootstrap().castAs<peer::Port>().meetRequest();
  meeting.setNode("node-old");

  const Failure failure = failure_of([&] { meeting.send().wait(api.io.waitScope); });

  CHECK(failure.code == ErrorCode::INCOMPATIBLE);
  CHECK(failure.message == concat("node-old speaks version 0 of the cluster's protocol, and ", nodes.id(0),
                                  " version ", peer::PROTOCOL_VERSION, "; upgrade all nodes together"));
}

}  // namespace
}  // namespace ramet::testing
