// Removes a node that is down from its cluster. With a bucket, the others first take over what that has of
// the node's things:
//
//   1. etcd gives the node no more leases, and its log gets a fence.
//   2. Its standing runs out, so that its VMs stand still if it is only cut off.
//   3. For each thing, a node holds the blobs, becomes the owner in etcd, and sends an entry of its own.
//   4. The node's log gets its tombstone, on which the node ends its copies if it returns.
//
// After a failure at any step, it may be begun again.
#pragma once

#include "ramet/cluster/moving/moving.h"

namespace ramet {

// The lost things come first, and then the VMs that ran.
Async<std::vector<Message<api::Rescued>>> forget_node(Moving& moving, std::string node,
                                                      api::Admin::Contents contents);

}  // namespace ramet
