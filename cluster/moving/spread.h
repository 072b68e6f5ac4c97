// A fork that doesn't fit on its node. The parent is snapshotted, each node gets that snapshot and prepares
// its share of the forks as suspended VMs, and one verdict makes them all or none.
#pragma once

#include "ramet/cluster/moving/moving.h"

namespace ramet {

// The promise must not be dropped.
Async<IdempotentResult> spread_forks(Moving& moving, Message<msg::Fork> request);

}  // namespace ramet
