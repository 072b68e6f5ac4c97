// Measures the memory of the host and of its processes.
#pragma once

#include <cstdint>

namespace ramet {

struct HostMemory {
  uint64_t total_bytes = 0;
  uint64_t available_bytes = 0;
};

HostMemory read_host_memory();

struct ProcessMemory {
  uint64_t shared_bytes = 0;
  uint64_t private_bytes = 0;
};

// Zeros if it is gone.
ProcessMemory measure_sharing(uint32_t pid);

// A process's proportional share of its pages, and its page tables. Zero if it is gone.
uint64_t measure_process_bytes(uint32_t pid);

}  // namespace ramet
