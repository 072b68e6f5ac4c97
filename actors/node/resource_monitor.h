// The part of a node's actor that keeps it above its floor of memory and within its storage quota, and
// records which VMs are held for lack of disk space.
#pragma once

#include <set>

#include "ramet/actors/node/vm_pool.h"

namespace ramet {

class ResourceMonitor : public ActorState<NodeActor> {
 public:
  ResourceMonitor(NodeActor::pointer self, Context context, VmPool& pool)
      : ActorState(self, std::move(context)), pool_(pool) {}

  // Looks at both, again and again for as long as VMs run. Call it whenever one may have started.
  void keep_watching();

  // Wakes, as there is room, the VMs that the node has suspended under a client's command.
  void recall_displaced();

  [[nodiscard]] bool lacks_memory() const;

  // Suspends the least recently used VMs until another could start. Fails with `noCapacity` if none is left.
  Task<Done> make_room();

  // Drops what the bucket has. Then it evicts cached steps, then sticky VMs, and then the tenant's templates,
  // until the tenant and the store are within their quotas. Fails with `quotaExceeded` or `noCapacity` if
  // none is left.
  Task<Done> make_space(std::string tenant);

 private:
  using Clock = std::chrono::steady_clock;

  Task<Done> watch();
  void watch_memory(uint64_t available_bytes);
  Task<Done> do_chores();
  Task<Done> suspend_least_used();
  Task<Done> wake_displaced();
  Task<Done> make_space_on_node();
  Task<Done> drop_and_evict();
  Task<Done> evict_down_to(uint64_t quota_bytes, std::string tenant,
                           uint64_t elsewhere_bytes);  // Of the node, without a tenant.
  [[nodiscard]] uint64_t available_memory() const;
  void note_alive();
  Task<Done> record_holds();
  [[nodiscard]] Task<msg::Surveyed> survey_vms() const;
  VmPool& pool_;

  std::set<VmId> held_;  // Their records may say so.
  std::optional<Task<Done>> rounds_;
  std::optional<Task<Done>> relief_;
  std::optional<Task<Done>> eviction_;
  std::optional<Task<Done>> dropping_;
  std::optional<Task<Done>> chores_;
  Clock::time_point next_chores_;
  Clock::time_point next_relief_;
  Clock::time_point next_sign_of_life_;
  bool has_news_ = false;       // Since the chores last began.
  bool has_displaced_ = false;  // A client may wait for a VM that was suspended for memory.
  bool holding_ = false;
};

}  // namespace ramet
