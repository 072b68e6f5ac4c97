// What a node's bucket needs of its actors: checkpoints, and guests that stand still. It is for the I/O
// thread.
#pragma once

#include "ramet/actors/node/runtime.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/storage/bucket/bucket_sync.h"

namespace ramet {

// Throws `wrongState` if the node has none.
storage::BucketSync& bucket_of(Runtime& runtime);

// Until the bucket has the subject's changes so far.
kj::Promise<void> when_sent(Runtime& runtime, const std::string& subject);

// As `Vm.sync`, for a VM, a snapshot or a repository of this node.
Async<void> sync_thing(Runtime& runtime, std::string id);

// This node's part of `Admin.sync`. The second takes no checkpoints.
Async<void> sync_node(Runtime& runtime, bool thorough);
kj::Promise<void> when_all_sent(Runtime& runtime, bool thorough);

// For a node that is about to end. It never fails, and waits for up to deadlines.answer. It yields why the
// bucket lacks changes, or else nothing.
kj::Promise<std::string> give_bucket_a_moment(Runtime& runtime);

// Never ends. It takes the running VMs' checkpoints, and has them stand still while the node lacks its
// standing.
kj::Promise<void> tend_bucket(Runtime& runtime);

}  // namespace ramet
