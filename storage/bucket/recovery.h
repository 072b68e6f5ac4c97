// Fills an empty home with all that a bucket has, of one node or of a whole cluster. The nodes that had the
// bucket can write to it no more.
#pragma once

#include "ramet/storage/bucket/protocol/logs.h"

namespace ramet::storage {

// Throws unless the bucket has a marker that the key opens.
Marker require_marker(Bucket& bucket);

// No node may use the home meanwhile. After a failure or a crash, it goes on where it was, and after a
// success it does nothing.
void recover(const fs::path& home, const std::string& url, Bucket& bucket, const DamagePolicy& on_damage);

}  // namespace ramet::storage
