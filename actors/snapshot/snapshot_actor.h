// One snapshot, for as long as somebody uses it. It starts VMs from its keeper or from its layers.
#pragma once

#include "ramet/actors/core/context.h"

namespace ramet {

using SnapshotActor = caf::typed_actor<Answers<msg::StartVms, msg::StartedVms>,           //
                                       Answers<msg::Persist, Done>,                       //
                                       Answers<msg::Publish, records::IdempotentResult>,  //
                                       Answers<api::Snapshot::DeleteParams, Done>>;

SnapshotActor snapshot_actor(const Context& context, const SnapshotId& id);

}  // namespace ramet
