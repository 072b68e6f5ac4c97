// How a node comes to use a bucket, and notices that it has been given another.
#pragma once

#include "ramet/storage/bucket/objects/bucket.h"
#include "ramet/storage/catalog/catalog.h"

namespace ramet::storage {

// A node of a cluster can't be attached before this.
bool has_joined(const Catalog& catalog);

// Afterwards, the catalog has the bucket's marker. The first node of a cluster makes that. Throws
// `wrongState` for a bucket that is another cluster's.
void attach(Catalog& catalog, Bucket& bucket, const std::string& url, bool is_clustered);

// Returns whether the bucket has the end of the node's log. Throws `wrongState` if it has more than that.
bool has_own_log(const Catalog& catalog, Bucket& bucket);

}  // namespace ramet::storage
