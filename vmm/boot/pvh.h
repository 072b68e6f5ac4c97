// Boots a kernel through its PVH entry point.
#pragma once

#include "ramet/vmm/guest_memory.h"

namespace ramet::vmm {

struct BootFiles {
  File kernel;
  File initramfs;  // Optional.
  std::string command_line;
};

// Puts the kernel, its initramfs and the machine's description in RAM, and returns the entry point. The first
// CPU starts there in protected mode, with layout::kStartInfo in EBX.
uint32_t prepare_pvh_boot(const GuestMemory& memory, const BootFiles& files, uint32_t cpus);

}  // namespace ramet::vmm
