// Finds what no node of a bucket will remove by itself: the logs and marks of retired writers and of earlier
// eras, and what requests have left that arrived late.
#pragma once

#include "ramet/storage/bucket/protocol/blobs.h"
#include "ramet/storage/bucket/protocol/logs.h"

namespace ramet::storage {

struct Sweeper {
  Marker marker;
  std::string writer;
  std::function<bool(const std::string& blob, const std::string& mark)> knows_own_mark;
  std::function<void(const ListedBlob&)> on_blob = [](const ListedBlob& /*blob*/) {};
};

// Any node may do this at any time, beside all that the others do.
void sweep_logs(Bucket& bucket, const Marker& marker, const std::string& writer);
void sweep_blobs(Bucket& bucket, const Sweeper& sweeper);

}  // namespace ramet::storage
