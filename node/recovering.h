// A home's part in `ramet recover`. A file there says that its node is to take the bucket over before it
// starts, and stays until it has.
#pragma once

#include <spdlog/logger.h>

#include "ramet/node/config/config.h"

namespace ramet {

constexpr const char* kRecoveringFile = "recovering";

storage::Recovery recovery_in(const fs::path& directory);

// Throws unless the home is empty or is being recovered, and the key opens the bucket.
void begin_recovery(const Config& config, storage::Recovery recovery);

// For where the store is. It does nothing unless the settings ask for it.
void recover_store(const NodeSettings& settings, spdlog::logger& log);

void end_recovery(const fs::path& home);

// Refuses to begin a single node beside a bucket that has one, before it makes a store or a key. A bucket
// that doesn't answer is left for the node to find out about.
void require_unused_bucket(const Config& config);

}  // namespace ramet
