#pragma once

#include <kj/debug.h>

#include "ramet/actors/core/hypervisor_actor.h"
#include "ramet/actors/core/services.h"
#include "ramet/actors/core/worker.h"
#include "ramet/actors/rules/quota.h"
#include "ramet/storage/catalog/chain.h"

namespace ramet {

// What a node gives each of its actors.
struct Context {
  Services* services;
  HypervisorActor hypervisor;
  ActorCounts::Entry entry{};

  // For a new actor, which counts for as long as anything of it is left.
  [[nodiscard]] Context counted_as(const char* kind) const {
    return {services, hypervisor, services->actor_counts.enter(kind)};
  }
};

// The base of an actor's state: its ways to reach the catalog and the other actors.
template <typename Actor>
class ActorState {
 public:
  ActorState(typename Actor::pointer self, Context context) : self_(self), context_(std::move(context)) {}

 protected:
  [[nodiscard]] Services& services() const { return *context_.services; }
  [[nodiscard]] storage::Catalog& catalog() const { return context_.services->catalog; }
  [[nodiscard]] spdlog::logger& log() const { return *context_.services->log; }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] typename Actor::pointer self() const { return self_; }

  template <typename Reply, typename Target, typename Request>
  Task<Reply> ask(const Target& target, const Message<Request>& request) const {
    return ramet::ask<Reply>(self_, target, request);
  }

  template <typename Reply, typename Request>
  Task<Reply> order(const Message<Request>& request) const {
    return ask<Reply>(context_.hypervisor, request);
  }

  // Also ends the keepers of the snapshots that the changes left without a use.
  void commit(storage::Durability durability,
              const std::function<void(storage::Transaction&)>& changes) const {
    release_keepers(catalog().commit(durability, changes).snapshots);
  }

  void release_pin(std::string_view target) const {
    release_keepers(catalog().release_pin(target).snapshots);
  }

  void release_keepers(const std::vector<SnapshotId>& snapshots) const {
    for (const SnapshotId& snapshot : snapshots) {
      order<msg::Done>(
          Message<msg::Release>::build([&](auto release) { release.setSnapshot(snapshot.str()); }));
    }
  }

  // Pins a published snapshot for the caller.
  [[nodiscard]] storage::Manifest pin_published(capnp::Text::Reader tenant,
                                                capnp::Text::Reader id_or_name) const {
    storage::Manifest manifest;
    commit(storage::Durability::kDeferred, [&](storage::Transaction& transaction) {
      manifest =
          transaction.snapshot(SnapshotId(transaction.published(view(tenant), view(id_or_name))->getId()));
      transaction.pin(view(manifest->getId()));
    });
    return manifest;
  }

  Task<msg::Done> terminate(const VmId& vm, msg::Terminate::Fate commands, const Failure& failure) const {
    return order<msg::Done>(naming<msg::Terminate>(vm).with([&](auto root) {
      root.setCommands(commands);
      root.setFailure(to_text(failure));
    }));
  }

  // Undoes a launch that never reached the catalog. If the catalog is broken, only the next node can tell.
  void abandon(msg::Launched::Reader launched) const {
    if (catalog().is_broken()) {
      return;
    }
    terminate(VmId(launched.getVm()), msg::Terminate::Fate::WAIT,
              {ErrorCode::UNAVAILABLE, "the VM did not start"});
    catalog().discard(FileId(launched.getTopLayer()));
  }

  // For long work on the store, which would hold up one of the scheduler's threads.
  Task<msg::Done> offload(const std::function<void(storage::Catalog&)>& work) const {
    const Worker worker = spawn_worker(self_->system(), [work, context = context_.counted_as("worker")] {
      work(context.services->catalog);
    });
    return ask<msg::Done>(worker, Message<msg::Done>());
  }

  // Notes how long the work takes, or that it fails.
  template <typename Struct>
  Task<Struct> timed(Operation operation, const std::function<Task<Struct>()>& work) const {
    const auto start = std::chrono::steady_clock::now();
    const Task<Struct> task = work();
    task.on_outcome([&metrics = services().metrics, operation, start](const Outcome<Struct>& outcome) {
      if (const auto* failure = std::get_if<Failure>(&outcome)) {
        metrics.note_failure(operation, failure->code);
      } else {
        metrics.note_time(operation, std::chrono::steady_clock::now() - start);
      }
    });
    return task;
  }

  [[nodiscard]] Task<msg::Holdings> holdings_elsewhere(const std::string& tenant) const {
    return order<msg::Holdings>(
        Message<msg::CountHoldings>::build([&](auto root) { root.setTenant(tenant); }));
  }

  // For a request that has its reservations. Since each node takes them before it asks, two can't both miss
  // the other's.
  Task<msg::Done> require_cluster_quota(std::string tenant, Growth growth, uint64_t vms_here = 0) const {
    const auto info = catalog().tenant(tenant);
    if (services().settings.is_clustered && limits_vms(info->getQuota())) {
      const Holdings here = services().holdings(tenant).with([&](auto root) { root.setVms(vms_here); });
      const Holdings elsewhere = co_await holdings_elsewhere(tenant);
      require_within_quota(*info, here + elsewhere, growth);
    }
    co_return {};
  }

  // Makes sure that a durable snapshot's memory may be mapped.
  Task<msg::Done> verify_memory(storage::Manifest manifest) const {
    if (const std::string memory = manifest->getMemory(); !storage::is_verified(catalog(), memory)) {
      const auto verifying =
          offload([memory](storage::Catalog& store) { storage::verify_chain(store, memory); });
      co_await verifying;
    }
    co_return {};
  }

 private:
  typename Actor::pointer self_;
  Context context_;
};

}  // namespace ramet
