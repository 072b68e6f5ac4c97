// What a node of a cluster does for its bucket, besides sending to it.
#pragma once

#include "ramet/cluster/moving/moving.h"

namespace ramet {

// Never ends. While the node lacks etcd, it asks the bucket whether it has been forgotten, and if so ends its
// copies. Otherwise it drops the entries of the things that have left, once their new nodes have sent theirs.
kj::Promise<void> do_bucket_duties(Moving& moving);

// As `Peer.sync`.
Async<void> sync_member(Moving& moving, bool thorough);

}  // namespace ramet
