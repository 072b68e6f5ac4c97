// Builds the guest's ACPI tables.
#pragma once

#include "ramet/vmm/guest_memory.h"

namespace ramet::vmm {

// Describes a hardware-reduced ACPI machine, and returns the address of its root pointer.
uint64_t write_acpi_tables(const GuestMemory& memory, uint32_t cpus);

}  // namespace ramet::vmm
