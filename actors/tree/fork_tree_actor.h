// The VMs that descend from one `create`. It adds members, all or none, and has the snapshots that they were
// forked from written in the background, one at a time, so that each needs only its changes since the last.
#pragma once

#include "ramet/actors/core/context.h"

namespace ramet {

using ForkTreeActor = caf::typed_actor<Answers<msg::AddMembers, records::IdempotentResult>,  //
                                       Answers<msg::Settle, Done>>;

ForkTreeActor tree_actor(const Context& context, const TreeId& id);

}  // namespace ramet
