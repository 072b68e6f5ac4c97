#pragma once

#include "ramet/actors/node/resource_monitor.h"
#include "ramet/actors/snapshot/template_actor.h"
#include "ramet/actors/tree/fork_tree_actor.h"

namespace ramet {

// The part of a node's actor that makes VMs and snapshots, once for each idempotency key.
class Nursery : public ActorState<NodeActor> {
 public:
  Nursery(NodeActor::pointer self, Context context, VmRoster& vms, Steward& steward)
      : ActorState(self, std::move(context)), vms_(vms), steward_(steward) {}

  Task<records::Receipt> create(Message<msg::Create> request);
  Task<records::Receipt> fork(Message<msg::Fork> request);
  Task<records::Receipt> take_snapshot(Message<msg::TakeSnapshot> request);
  Task<records::Receipt> import_archive(Message<msg::Import> request);
  Task<msg::Done> cache_step(Message<msg::CacheStep> request);

  Task<msg::Done> await_key(Message<msg::AwaitKey> request);
  Task<msg::Done> settle(TreeId tree);
  [[nodiscard]] Holdings holdings(const std::string& tenant) const;

  // The forks whose snapshots are still being written.
  [[nodiscard]] uint32_t unsettled_forks() const { return unsettled_forks_; }

 private:
  using Receipt = Message<records::Receipt>;

  // An import makes its space before it receives its archive.
  enum class Space { kMake, kMadeAlready };

  // New VMs that have their seats, and nothing else yet.
  struct Brood {
    std::vector<VmId> vms;
    storage::VmRecord traits;
    Receipt receipt;
  };

  // Does the work, unless a request with the same key has done it or is doing it.
  Task<records::Receipt> once(Receipt wanted, Space check, std::function<Task<records::Receipt>()> work);
  Task<records::Receipt> with_space(std::string tenant, Space check,
                                    std::function<Task<records::Receipt>()> work);

  // Admits the VMs, and gives up their seats unless `start` succeeds.
  Task<records::Receipt> raise(Brood brood, std::function<Task<records::Receipt>(Brood)> start);
  Task<records::Receipt> start_within_quota(Brood brood, std::function<Task<records::Receipt>(Brood)> start);
  void require_vm_quota(const std::string& tenant, size_t count);
  [[nodiscard]] uint64_t count_vms(const std::string& tenant) const;

  // Pins its snapshot for the caller, if the cache still has it.
  [[nodiscard]] std::optional<storage::CachedStep> pin_cached(msg::Create::Reader request) const;

  Task<records::Receipt> from_template(Brood brood, const StoredGuest& guest);
  Task<records::Receipt> from_cached(Brood brood, std::optional<storage::CachedStep> step);
  Task<records::Receipt> from_published(Brood brood, std::string snapshot);
  Task<records::Receipt> from_parent(Brood brood, VmId parent, TreeId tree);
  Task<records::Receipt> grow(Brood brood, TreeId id, SnapshotId snapshot);
  Task<msg::Done> hold_until_settled(Roster<TreeId, ForkTreeActor>::Lease tree);

  Task<records::Receipt> capture(Message<msg::TakeSnapshot> request, Receipt receipt);
  Task<records::Receipt> publish(SnapshotId snapshot, storage::SnapshotInfo wishes, Receipt receipt);

  VmRoster& vms_;
  Steward& steward_;
  Roster<TreeId, ForkTreeActor> trees_;
  Roster<std::string, TemplateActor> templates_;
  std::map<std::string, Task<records::Receipt>> unfinished_;  // By tenant and idempotency key.
  std::map<VmId, std::string> unborn_;                        // With their tenants.
  uint32_t unsettled_forks_ = 0;
};

}  // namespace ramet
