// What a node gives each of its actors, and the base of their states.
#pragma once

#include <kj/debug.h>

#include "ramet/actors/core/registry.h"
#include "ramet/actors/host/host.h"
#include "ramet/actors/rules/quota.h"
#include "ramet/storage/catalog/chain.h"

namespace ramet {

// The node outlives all that have one.
struct Context {
  caf::actor_system* system;
  Services* services;
  IoThread* io_thread;
  Host* host;  // For that thread alone.
  Registry* registry;
  ActorCounts::Entry entry{};  // The actor counts for as long as anything of it is left.

  // The actor of this kind and name. A new one answers its protocol with the `handle` functions of a `State`.
  template <typename Actor, typename State, typename... Arguments>
  [[nodiscard]] Actor find_or_spawn(const char* kind, const std::string& name,
                                    const Arguments&... arguments) const {
    const auto behave = [arguments...](typename Actor::pointer self, const Context& own) ->
        typename Actor::behavior_type {
          return handlers_for(typename Actor::signatures(), self,
                              std::make_shared<State>(self, own, arguments...));
        };
    return caf::actor_cast<Actor>(registry->find_or_spawn(concat(kind, "/", name), [&] {
      Context own = *this;
      own.entry = services->actor_counts.enter(kind);
      // Without any argument, CAF 0.17 would dereference a null pointer.
      return caf::actor_cast<caf::strong_actor_ptr>(system->spawn(behave, own));
    }));
  }
};

// An actor's ways to reach the catalog, the host and the other actors.
template <typename Actor>
class ActorState {
 public:
  ActorState(typename Actor::pointer self, Context context) : self_(self), context_(std::move(context)) {}

 protected:
  [[nodiscard]] Services& services() const { return *context_.services; }
  [[nodiscard]] storage::Catalog& catalog() const { return context_.services->catalog; }
  [[nodiscard]] spdlog::logger& log() const { return *context_.services->log; }
  [[nodiscard]] const Context& context() const { return context_; }

  template <typename Reply = Done, typename Target, typename Request>
  Task<Reply> ask(const Target& target, const Message<Request>& request) const {
    return ramet::ask<Reply>(self_, target, request);
  }

  // Has the I/O thread call `work` with the host. Effects begin in the order in which they are asked for.
  template <typename Reply = Done, typename Work>
  Task<Reply> effect(Work work) const {
    return task_of<Reply>(self_, [&](const Finish<Message<Reply>>& finish) {
      context_.io_thread->post([host = context_.host, work, finish](kj::AsyncIoContext& /*io*/) {
        host->run<Reply>(work, finish);
      });
    });
  }

  // For long work on the store, which would hold up one of the scheduler's threads.
  Task<Done> offload(const std::function<void(storage::Catalog&)>& work,
                     Queue queue = Queue::kParallel) const {
    return task_of<Done>(self_, [&](const Finish<Message<Done>>& finish) {
      services().executor.post(queue, [work, finish, &store = catalog()] {
        finish(outcome_of([&] {
          work(store);
          return Message<Done>();
        }));
      });
    });
  }

  // Does the work, unless a request with the same idempotency key has done it. The work stores its result.
  Task<records::IdempotentResult> once(IdempotentResult blank,
                                       std::function<Task<records::IdempotentResult>()> work) const {
    const auto claim = std::make_shared<Idempotency::Claim>();
    if (blank->getKey().size() > 0) {
      const auto claiming = effect([blank, claim](Host& host) {
        return host.idempotency.claim(blank).then(
            [claim](Idempotency::Claim made) { *claim = std::move(made); });
      });
      co_await claiming;
    }
    if (claim->earlier) {
      co_return *claim->earlier;
    }
    const auto working = work();
    co_return co_await working;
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
      effect([snapshot](Host& host) { host.keepers.release(snapshot); });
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

  Task<Done> sleep(std::chrono::milliseconds time) const {
    return effect([time](Host& host) { return host.io.provider->getTimer().afterDelay(to_kj(time)); });
  }

  Task<Done> terminate(const VmId& vm, Followers followers, const Failure& failure) const {
    return effect([=](Host& host) { return host.vmms.terminate(vm, followers, failure); });
  }

  // Undoes a launch that never reached the catalog. If the catalog is broken, only the next node can tell.
  void abandon(msg::Launched::Reader launched) const {
    if (catalog().is_broken()) {
      return;
    }
    terminate(VmId(launched.getVm()), Followers::kWait, {ErrorCode::UNAVAILABLE, "the VM did not start"});
    catalog().discard(FileId(launched.getTopLayer()));
  }

  // Notes how long the work takes, or that it fails.
  template <typename Struct>
  Task<Struct> timed(Operation operation, const std::function<Task<Struct>()>& work) const {
    const auto start = std::chrono::steady_clock::now();
    const Task<Struct> task = work();
    task.on_outcome([&metrics = services().metrics, operation, start](const auto& outcome) {
      if (const auto* failure = std::get_if<Failure>(&outcome)) {
        metrics.note_failure(operation, failure->code);
      } else {
        metrics.note_time(operation, std::chrono::steady_clock::now() - start);
      }
    });
    return task;
  }

  [[nodiscard]] Task<msg::Holdings> holdings_elsewhere(const std::string& tenant) const {
    return effect<msg::Holdings>([tenant](Host& host) { return host.holdings_elsewhere(tenant); });
  }

  // For a request that has its reservations. Since each node makes them before it asks, two can't both miss
  // the other's.
  Task<Done> require_cluster_quota(std::string tenant, Growth growth, uint64_t vms_here = 0) const {
    const auto info = catalog().tenant(tenant);
    if (services().settings.is_clustered && limits_vms(info->getQuota())) {
      const Holdings here = services().holdings(tenant).with([&](auto root) { root.setVms(vms_here); });
      const Holdings elsewhere = co_await holdings_elsewhere(tenant);
      require_within_quota(*info, here + elsewhere, growth);
    }
    co_return {};
  }

  // Drops layers that the bucket has, until the node's disk has so much room or none is left.
  Task<Done> drop_layers(uint64_t room_bytes) const {
    if (services().bytes_to_drop(room_bytes) > 0) {
      const auto dropping =
          offload([room_bytes, &all = services()](auto& /*store*/) { all.drop_layers(room_bytes); });
      co_await dropping.failure();
    }
    co_return {};
  }

  // Brings back from the bucket what these chains lack. They must be pinned until their VM runs.
  Task<Done> fetch_layers(std::string disk, std::string memory = "") const {
    std::vector<std::string> tops(1, disk);
    tops.push_back(memory);
    if (services().has_dropped_layers(tops)) {
      const auto fetching =
          offload([tops, &all = services()](auto& /*store*/) { all.fetch_layers(tops); }, Queue::kFetches);
      co_await fetching;
    }
    co_return {};
  }

  // Checks a durable snapshot's memory whole, unless it has at least so much trust.
  Task<Done> verify_memory(storage::Manifest manifest, storage::Trust enough) const {
    const std::string memory = manifest->getMemory();
    if (storage::trust_in(storage::open_chain(storage::Catalog::View(catalog()), memory)) > enough) {
      const auto verifying =
          offload([memory](storage::Catalog& store) { storage::verify_chain(store, memory); });
      co_await verifying;
    }
    co_return {};
  }

  // A VMM that loads on demand checks what its guest touches. But a guest isn't started on memory that is
  // likely to fail it later.
  Task<Done> verify_memory_to_run(const storage::Manifest& manifest) const {
    return verify_memory(manifest,
                         open_userfaultfd() ? storage::Trust::kBeforeBoot : storage::Trust::kVerified);
  }

 private:
  typename Actor::pointer self_;
  Context context_;
};

}  // namespace ramet
