// Empties this node whenever etcd has it marked as draining, whether or not a client waits for that. Nothing
// is placed on such a node, but its VMs may still fork and be snapshotted. So it goes round until nothing is
// left.
#pragma once

#include "ramet/cluster/moving/migrations.h"

namespace ramet {

class Drain {
 public:
  using Progress = Message<api::DrainProgress>;

  Drain(Moving& moving, Migrations& migrations) : moving_(moving), migrations_(migrations) {}

  // Never ends.
  Async<void> run();

  // Yields the outcome of the attempt that is under way, or else of one that begins now.
  kj::Promise<Progress> follow(std::optional<api::DrainWatcher::Client> watcher);

 private:
  class Attempt;

  [[nodiscard]] bool is_marked() const { return moving_.peers.members.is_draining(moving_.peers.self()); }
  [[nodiscard]] bool is_complete() const { return moving_.peers.members.is_drained(moving_.peers.self()); }
  [[nodiscard]] Progress progress() const;
  void announce();
  Async<void> attempt_and_rest();
  Async<Progress> keep_reporting(std::optional<api::DrainWatcher::Client> watcher);  // It only fails.
  kj::Promise<void> when_unmarked();

  Moving& moving_;
  Migrations& migrations_;
  uint64_t moved_ = 0;
  uint64_t left_ = 0;
  bool is_attempting_ = false;
  std::vector<kj::Own<kj::PromiseFulfiller<Progress>>> followers_;
  std::optional<Failure> failure_;  // Of the last attempt.
  Condition asked_;
  Condition progressed_;
};

}  // namespace ramet
