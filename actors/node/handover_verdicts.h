// The part of a node's actor that carries out the verdicts of hand-overs.
#pragma once

#include "ramet/actors/node/node_actor.h"

namespace ramet {

class HandoverVerdicts : public ActorState<NodeActor> {
 public:
  using ActorState::ActorState;

  // Yields the VMs that have arrived. Does nothing without such a hand-over.
  Task<msg::VmPage> conclude(Message<msg::Conclude> request);

  // Never fails: a VM that doesn't wake stays suspended.
  Task<Done> end_move(VmId vm);

 private:
  Task<Done> wake_next(std::vector<VmId>& vms);
};

}  // namespace ramet
