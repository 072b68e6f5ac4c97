// The part of a node's actor that tells VMs when their lifetimes are over. The catalog has those ends, so
// they outlast the node, and move with their VMs.
#pragma once

#include <set>

#include "ramet/actors/node/node_actor.h"

namespace ramet {

class Lifetimes : public ActorState<NodeActor> {
 public:
  using ActorState::ActorState;

  // Call it whenever a lifetime may have begun or changed.
  void review();

 private:
  Task<Done> end(VmId vm);
  Task<Done> review_at(int64_t unix_nanos);

  std::set<VmId> ending_;
  std::multiset<int64_t> alarms_;
};

}  // namespace ramet
