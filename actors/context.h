#pragma once

#include "ramet/actors/hypervisor_actor.h"
#include "ramet/actors/services.h"

namespace ramet {

// What a node gives each of its actors.
struct Context {
  Services* services;
  HypervisorActor hypervisor;
};

// The base of an actor's state: its ways to reach the catalog and the other actors.
template <typename Actor>
class ActorState {
 public:
  ActorState(typename Actor::pointer self, Context context) : self_(self), context_(std::move(context)) {
    ignore_late_errors(self);
  }

 protected:
  [[nodiscard]] Services& services() const { return *context_.services; }
  [[nodiscard]] storage::Catalog& catalog() const { return context_.services->catalog; }
  [[nodiscard]] spdlog::logger& log() const { return *context_.services->log; }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] typename Actor::pointer self() const { return self_; }

  template <typename Reply, typename Target, typename Request>
  Task<Reply> ask(const Target& target, const Message<Request>& request) const {
    return ramet::ask<Reply>(self_, target, request, services().settings.deadlines.request());
  }

  template <typename Reply, typename Request>
  Task<Reply> order(const Message<Request>& request) const {
    return ask<Reply>(context_.hypervisor, request);
  }

  // Also ends the keepers of the snapshots that the changes left without a use.
  void commit(storage::Durability durability,
              const std::function<void(storage::Transaction&)>& changes) const {
    const storage::Garbage garbage = catalog().commit(durability, changes);
    services().forget_verified(garbage.files);
    for (const SnapshotId& snapshot : garbage.snapshots) {
      release_keeper(snapshot);
    }
  }

  void release_keeper(const SnapshotId& snapshot) const {
    order<msg::Done>(
        Message<msg::Release>::build([&](auto release) { release.setSnapshot(snapshot.str()); }));
  }

  Task<msg::Done> terminate(const VmId& vm) const {
    return order<msg::Done>(Message<msg::Terminate>::build([&](auto request) { request.setVm(vm.str()); }));
  }

  // Undoes a start that never reached the catalog.
  void abandon(msg::Started::Reader started) const {
    terminate(VmId(started.getVm()));
    catalog().files().remove(FileId(started.getTopLayer()));
  }

 private:
  typename Actor::pointer self_;
  Context context_;
};

}  // namespace ramet
