// The part of a node's actor that admits new VMs, and finds the snapshot that they start from.
#pragma once

#include "ramet/actors/node/resource_monitor.h"

namespace ramet {

class VmFactory : public ActorState<NodeActor> {
 public:
  using Result = Task<records::IdempotentResult>;

  VmFactory(NodeActor::pointer self, Context context, ResourceMonitor& monitor, VmPool& pool)
      : ActorState(self, std::move(context)), monitor_(monitor), pool_(pool) {}

  Result create(Message<msg::Create> request);
  Result fork(Message<msg::Fork> request);
  Result import_archive(Message<msg::Import> request);

  [[nodiscard]] Holdings holdings(const std::string& tenant) const;

  // The forks whose snapshots are still being written.
  [[nodiscard]] uint32_t unsettled_forks() const { return unsettled_forks_; }

 private:
  // They have no record yet.
  struct NewVms {
    std::vector<VmId> vms;
    storage::VmRecord traits;
    IdempotentResult result;
    VmNames::Names names{};  // None, or one for each.
  };

  Result fork_now(Message<msg::Fork> request, IdempotentResult blank);

  // Admits the VMs, and gives up their reservations unless `start` succeeds.
  Result start_reserved(NewVms batch, std::function<Result(NewVms)> start);
  Result start_within_quota(NewVms batch, std::function<Result(NewVms)> start);
  Result start_named(NewVms batch, std::function<Result(NewVms)> start);
  void require_vm_quota(const std::string& tenant, size_t count);
  [[nodiscard]] uint64_t count_vms(const std::string& tenant) const;

  // Pins its snapshot for the caller, if the cache still has it.
  [[nodiscard]] std::optional<storage::CachedStep> pin_cached(msg::Create::Reader request) const;

  // These two empty `ready` when they take charge of that VM, whose id is the batch's.
  Result from_template(NewVms batch, StoredGuest guest, std::optional<VmPool::Ready>& ready);
  Result from_pool(NewVms batch, VmPool::Template source, std::optional<VmPool::Ready>& ready);
  Result from_cached(NewVms batch, std::optional<storage::CachedStep> step);
  Result from_published(NewVms batch, std::string snapshot);
  Result from_parent(NewVms batch, VmId parent, TreeId tree);
  Result add_to_tree(NewVms batch, TreeId tree, SnapshotId snapshot,
                     std::optional<Message<msg::Launched>> running = std::nullopt);
  Task<Done> count_until_settled(TreeId tree);

  ResourceMonitor& monitor_;
  VmPool& pool_;
  std::map<VmId, std::string> unrecorded_;  // With their tenants.
  uint32_t unsettled_forks_ = 0;
};

}  // namespace ramet
