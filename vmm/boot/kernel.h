// Loads a Linux kernel into guest RAM.
#pragma once

#include "ramet/vmm/guest_memory.h"

namespace ramet::vmm {

struct LoadedKernel {
  uint32_t entry_point = 0;
  uint64_t end_address = 0;
};

// Loads an ELF kernel with a PVH entry point, or a bzImage that holds one packed with zstd, as Debian's does.
LoadedKernel load_kernel(const GuestMemory& memory, Bytes image);

}  // namespace ramet::vmm
