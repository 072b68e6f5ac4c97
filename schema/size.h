// Sizes in bytes, and the limits on those of a VM.
#pragma once

#include <cstdint>
#include <string>

#include "ramet/schema/api.capnp.h"

namespace ramet {

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = 1024 * kKiB;
constexpr uint64_t kGiB = 1024 * kMiB;

constexpr uint64_t kPageBytes = 4 * kKiB;
constexpr uint64_t kHugePageBytes = 2 * kMiB;

// "512 MiB", "1.5 GiB".
std::string format_bytes(uint64_t bytes);

// Each throws `invalidArgument`, with the limits, unless a VM can have that size.
void require_valid_cpus(uint64_t count);
void require_valid_memory(uint64_t bytes);
void require_valid_disk(uint64_t bytes);
void require_valid_size(api::VmSize::Reader size);

}  // namespace ramet
