#pragma once

#include "ramet/actors/vm/vm_roster.h"

namespace ramet {

// The part of a node's actor that carries out the verdicts of hand-overs.
class HandoverVerdicts : public ActorState<NodeActor> {
 public:
  HandoverVerdicts(NodeActor::pointer self, Context context, VmRoster& vms)
      : ActorState(self, std::move(context)), vms_(vms) {}

  // Yields the VMs that have arrived. Does nothing without such a hand-over.
  Task<msg::VmPage> conclude(Message<msg::Conclude> request);

  // Never fails: a VM that doesn't wake stays suspended.
  Task<msg::Done> end_move(VmId vm);

 private:
  Task<msg::Done> wake_next(std::vector<VmId>& vms);

  VmRoster& vms_;
};

}  // namespace ramet
