// A node's host, whose disk fails at a chosen step, and forgets what was not synced when it crashes. Make it
// before the node is up.
#pragma once

#include <random>

#include "ramet/tests/doubles/host_shim.h"
#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

class FaultyHost {
 public:
  struct Strike {
    Fault fault;
    std::string victim;
    std::string step;
  };

  explicit FaultyHost(TestNode& node);
  FaultyHost(const FaultyHost&) = delete;
  ~FaultyHost();

  void arm(Fault fault, int64_t step);

  // Says whether the fault has struck. After a crash has, call reboot().
  [[nodiscard]] bool has_struck() const { return plan_->has_struck; }
  std::optional<Strike> disarm();

  // Ends the node and all its VMMs. Of what they had not synced, the seed decides whether none or some is
  // kept.
  void reboot(uint64_t seed);

  // The node and all that it has started.
  [[nodiscard]] std::vector<pid_t> processes() const;
  [[nodiscard]] bool has_only_node_and_spare() const;

 private:
  void clear_records() const;
  void forget_unsynced(const fs::path& directory, std::mt19937_64& random, bool keep_some) const;
  void take_as_synced(const fs::path& directory) const;

  const TestNode& node_;
  FaultPlan* plan_;
};

}  // namespace ramet::testing
