// Moves and lends the things that don't run: snapshots and repositories.
#pragma once

#include "ramet/cluster/moving/moving.h"

namespace ramet {

// Each goes to the best node. Neither promise may be dropped.
Async<void> move_snapshot(Moving& moving, SnapshotId id);
Async<void> move_repository(Moving& moving, RepositoryId id);

// For as long as the result exists, that node can start VMs from this node's snapshot.
Async<std::shared_ptr<void>> lend_snapshot(Moving& moving, SnapshotId id, std::string borrower);

}  // namespace ramet
