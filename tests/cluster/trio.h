// Three nodes that are up.
#pragma once

#include "ramet/tests/rig/test_cluster.h"
#include "ramet/tests/rig/working_copy.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {

struct Trio {
  explicit Trio(const std::string& config = TestNode::with_test_vmm(),
                const std::string& deadlines = impatient())
      : nodes(config + deadlines, 3) {
    nodes.up();
  }

  // A node's gateway is on its own loopback.
  [[nodiscard]] Result run_beside(size_t index, const Words& argv) {
    return Background(nodes[index].within(argv)).wait();
  }

  // Pushes a file with this content through a node's gateway.
  void push(size_t index, const std::string& repository, const std::string& content) {
    copy.commit("file", content);
    const Result pushed = run_beside(
        index, copy.command({"push", "--force", nodes[index].value({"repo", "url", repository}), "main"}));
    INFO(pushed.err);
    REQUIRE(pushed.code == 0);
  }

  void wait_until_unreachable(size_t index, size_t asked) {
    eventually("the node was unreachable", [&] {
      return std::ranges::any_of(
          nlohmann::json::parse(nodes[asked].ramet({"nodes", "--json"})),
          [&](const auto& node) { return node["id"] == nodes.id(index) && !node["reachable"]; });
    });
  }

  // Ends a cut. Unless the node has given etcd up by then, a call from during the cut could make it do so
  // later.
  void rejoin(size_t index) {
    eventually("the node had given etcd up", [&] {
      return std::ranges::none_of(nlohmann::json::parse(nodes[index].ramet({"nodes", "--json"})),
                                  [](const auto& node) -> bool { return node["reaches_etcd"]; });
    });
    TestCluster::mend(index);
    nodes.wait_until_whole();
  }

  TestCluster nodes;
  WorkingCopy copy;
};

}  // namespace ramet::testing
