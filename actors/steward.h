#pragma once

#include "ramet/actors/vm_roster.h"

namespace ramet {

// The part of a node's actor that keeps it above its floor of memory and within its storage quota.
class Steward : public ActorState<NodeActor> {
 public:
  Steward(NodeActor::pointer self, Context context, VmRoster& vms)
      : ActorState(self, std::move(context)), vms_(vms) {}

  // Looks at both, again and again for as long as VMs run. Call it whenever one may have started.
  void patrol();

  // Wakes, as there is room, the VMs that the node has suspended under a client's command.
  void recall_displaced();

  [[nodiscard]] bool lacks_memory() const;

  // Suspends the least recently used VMs until another could start. Fails with `noCapacity` if none is left.
  Task<msg::Done> make_room();

  // Evicts sticky VMs until the store is within its quota. Fails with `noCapacity` if none is left.
  Task<msg::Done> make_space();

 private:
  using Clock = std::chrono::steady_clock;

  Task<msg::Done> walk_rounds();
  void watch_memory(uint64_t available_bytes);
  Task<msg::Done> do_chores();
  Task<msg::Done> suspend_least_used();
  Task<msg::Done> wake_displaced();
  Task<msg::Done> evict_least_wanted();
  Task<msg::Done> sleep(std::chrono::milliseconds time) const;

  VmRoster& vms_;
  std::optional<Task<msg::Done>> rounds_;
  std::optional<Task<msg::Done>> relief_;
  std::optional<Task<msg::Done>> eviction_;
  std::optional<Task<msg::Done>> chores_;
  Clock::time_point next_chores_;
  Clock::time_point next_relief_;
  bool has_news_ = false;       // Since the chores last began.
  bool has_displaced_ = false;  // A client may wait for a VM that was suspended for memory.
  bool holding_ = false;
};

}  // namespace ramet
