// Real nodes and a real etcd. This process and etcd are moved into a network namespace with a bridge, and
// each node gets a namespace of its own on that.
#pragma once

#include <deque>

#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

class TestCluster {
 public:
  static constexpr uint16_t kPort = 7401;
  static constexpr uint16_t kEtcdPort = 2379;
  static constexpr const char* kEtcdHost = "11.0.2.1";

  // Starts etcd, but no node yet.
  TestCluster(const std::string& config, size_t count);
  TestCluster(const TestCluster&) = delete;
  ~TestCluster();

  // All of them, and waits until they have met.
  void up();
  void wait_until_whole();

  TestNode& operator[](size_t index) { return *members_.at(index).node; }
  [[nodiscard]] size_t size() const { return members_.size(); }
  [[nodiscard]] static std::string host(size_t index) { return concat("11.0.2.", 10 + index); }
  [[nodiscard]] const fs::path& certificates() const { return certificates_; }

  // Once it has been up.
  const std::string& id(size_t index);
  size_t index_of(const std::string& node_id);
  size_t owner_of(const std::string& vm, size_t asked = 0) {
    return index_of((*this)[asked].inspect(vm).at("node"));
  }

  // What joins a node that was started without it.
  [[nodiscard]] std::string section_for(size_t index) const;

  // Ends a node that is down for good, with its home.
  void scrap(size_t index) { members_.at(index).node.reset(); }

  // For a VM that is to begin on this node.
  std::string create_on(size_t index, const Words& options = {});

  // Packets vanish, in both directions.
  static void cut(size_t index);
  static void mend(size_t index);

  // What is sent to this node, such as "200mbit".
  static void limit_rate(size_t index, const std::string& rate);

  void start_etcd();
  void kill_etcd() { etcd_.reset(); }
  void wipe_etcd();
  [[nodiscard]] fs::path etcd_data() const { return directory_ / "etcd"; }
  [[nodiscard]] pid_t etcd_pid() const { return etcd_.value().pid(); }

 private:
  struct Member {
    File network;
    std::optional<TestNode> node;
    std::string id;
  };

  TemporaryDirectory directory_;
  fs::path certificates_;
  std::optional<Background> etcd_;
  std::deque<Member> members_;
};

// The `[admission]` section with which so many VMs of 128 MiB can run on a node.
std::string room_for(unsigned vms);

// Settings with which a node soon gives up on a peer or on etcd. A sanitized node gets more time.
std::string impatient(int seconds = 2);

}  // namespace ramet::testing
