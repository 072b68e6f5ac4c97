// Empties this node. It is marked as draining by then, so nothing is placed on it, but its VMs may still fork
// and be snapshotted. So it goes round until nothing is left.
#pragma once

#include "ramet/cluster/moving/migrations.h"

namespace ramet {

Async<Message<api::DrainProgress>> drain_node(Moving& moving, Migrations& migrations,
                                              std::optional<api::DrainWatcher::Client> watcher);

}  // namespace ramet
