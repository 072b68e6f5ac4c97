#pragma once

#include "ramet/actors/core/context.h"

namespace ramet {

// One snapshot, for as long as somebody uses it. It starts VMs from its keeper or from its layers.
using SnapshotActor = caf::typed_actor<Answers<msg::StartVms, msg::StartedVms>,  //
                                       Answers<msg::Persist, msg::Done>>;

SnapshotActor spawn_snapshot(caf::actor_system& system, const Context& context, const SnapshotId& id);

}  // namespace ramet
