// Lets the node inside the emulated host use a bucket: it gets the key and the credentials, and a way to a
// directory of the real host.
#pragma once

#include <kj/async-io.h>
#include <spdlog/logger.h>

#include "ramet/actors/core/settings.h"

namespace ramet {

constexpr const char* kRelayVariable = "RAMET_BUCKET_RELAY";

// Adds the files to the emulated host's root, and gives the settings for there. For a file:// URL, `relay`
// then serves the directory on the loopback, with as much of S3 as a node uses, under a secret name.
storage::BucketSettings pack_bucket(kj::AsyncIoContext& io, const NodeSettings& node, const fs::path& tree,
                                    spdlog::logger& log, kj::Promise<void>& relay);

}  // namespace ramet
