// Stores the filesystem that image_worker.py prints. The node never looks into it, and trusts none of it.
//
//   its size (8 bytes) | runs in ascending order | an empty run
//
// A run is its first page and its count of pages (4 bytes each), and then those pages, up to 1 MiB. The
// numbers are little-endian.
#pragma once

#include "ramet/actors/core/services.h"
#include "ramet/storage/archive/zstd_stream.h"

namespace ramet {

// Returns a durable snapshot that has only this disk, and is pinned for the caller.
SnapshotId store_root_layer(Services& services, const std::string& tenant, const storage::ByteReader& input);

}  // namespace ramet
