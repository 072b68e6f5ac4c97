#pragma once

#include "ramet/actors/core/roster.h"
#include "ramet/actors/node/node_actor.h"
#include "ramet/actors/vm/vm_actor.h"

namespace ramet {

// A node's VM actors. One exists while it has a request, a VMM or a timer, so a suspended VM takes no RAM.
class VmRoster : public ActorState<NodeActor> {
 public:
  using ActorState::ActorState;

  // Passes a request to the VM that it names.
  template <typename Reply, typename Request>
  Task<Reply> tell(Message<Request> request) {
    const VmId id(request->getVm());
    const auto vm = lease(id);
    const auto asking = ask<Reply>(*vm, request);
    co_await asking.failure();
    attend(id);
    co_return co_await asking;
  }

  // Holds the VM's actor for as long as it has something to watch.
  Task<msg::Done> attend(VmId id) {
    const auto vm = lease(id);
    co_return co_await ask<msg::Done>(*vm, Message<msg::Attend>());
  }

 private:
  Roster<VmId, VmActor>::Lease lease(const VmId& id) {
    return actors_.lease(id, [&] { return spawn_vm(self()->system(), context(), id); });
  }

  Roster<VmId, VmActor> actors_;
};

}  // namespace ramet
