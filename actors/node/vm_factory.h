#pragma once

#include "ramet/actors/node/resource_monitor.h"
#include "ramet/actors/snapshot/template_actor.h"
#include "ramet/actors/tree/fork_tree_actor.h"

namespace ramet {

// The part of a node's actor that makes VMs and snapshots, once for each idempotency key.
class VmFactory : public ActorState<NodeActor> {
 public:
  VmFactory(NodeActor::pointer self, Context context, VmRoster& vms, ResourceMonitor& monitor)
      : ActorState(self, std::move(context)), vms_(vms), monitor_(monitor) {}

  Task<records::IdempotentResult> create(Message<msg::Create> request);
  Task<records::IdempotentResult> fork(Message<msg::Fork> request);
  Task<records::IdempotentResult> take_snapshot(Message<msg::TakeSnapshot> request);
  Task<records::IdempotentResult> import_archive(Message<msg::Import> request);
  Task<msg::Done> cache_step(Message<msg::CacheStep> request);

  Task<msg::Done> await_key(Message<msg::AwaitKey> request);
  Task<msg::Done> settle(TreeId tree);
  [[nodiscard]] Holdings holdings(const std::string& tenant) const;

  // The forks whose snapshots are still being written.
  [[nodiscard]] uint32_t unsettled_forks() const { return unsettled_forks_; }

 private:
  using IdempotentResult = Message<records::IdempotentResult>;

  // An import makes its space before it receives its archive.
  enum class Space { kMake, kMadeAlready };

  // New VMs that have their reservations, and nothing else yet.
  struct NewVms {
    std::vector<VmId> vms;
    storage::VmRecord traits;
    IdempotentResult result;
  };

  // Does the work, unless a request with the same key has done it or is doing it.
  Task<records::IdempotentResult> once(IdempotentResult wanted, Space check,
                                       std::function<Task<records::IdempotentResult>()> work);
  Task<records::IdempotentResult> with_space(std::string tenant, Space check,
                                             std::function<Task<records::IdempotentResult>()> work);

  // Admits the VMs, and gives up their reservations unless `start` succeeds.
  Task<records::IdempotentResult> start_reserved(
      NewVms batch, std::function<Task<records::IdempotentResult>(NewVms)> start);
  Task<records::IdempotentResult> start_within_quota(
      NewVms batch, std::function<Task<records::IdempotentResult>(NewVms)> start);
  void require_vm_quota(const std::string& tenant, size_t count);
  [[nodiscard]] uint64_t count_vms(const std::string& tenant) const;

  // Pins its snapshot for the caller, if the cache still has it.
  [[nodiscard]] std::optional<storage::CachedStep> pin_cached(msg::Create::Reader request) const;

  Task<records::IdempotentResult> from_template(NewVms batch, const StoredGuest& guest);
  Task<records::IdempotentResult> from_cached(NewVms batch, std::optional<storage::CachedStep> step);
  Task<records::IdempotentResult> from_published(NewVms batch, std::string snapshot);
  Task<records::IdempotentResult> from_parent(NewVms batch, VmId parent, TreeId tree);
  Task<records::IdempotentResult> grow(NewVms batch, TreeId id, SnapshotId snapshot);
  Task<msg::Done> hold_until_settled(Roster<TreeId, ForkTreeActor>::Lease tree);

  Task<records::IdempotentResult> capture(Message<msg::TakeSnapshot> request, IdempotentResult result);
  Task<records::IdempotentResult> publish(SnapshotId snapshot, storage::SnapshotInfo wishes,
                                          IdempotentResult result);

  VmRoster& vms_;
  ResourceMonitor& monitor_;
  Roster<TreeId, ForkTreeActor> trees_;
  Roster<std::string, TemplateActor> templates_;
  std::map<std::string, Task<records::IdempotentResult>> unfinished_;  // By tenant and idempotency key.
  std::map<VmId, std::string> unrecorded_;                             // With their tenants.
  uint32_t unsettled_forks_ = 0;
};

}  // namespace ramet
