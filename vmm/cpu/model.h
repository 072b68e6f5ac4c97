// Chooses the CPU that a guest sees, and checks whether a host can run a guest that has one. Both are pure
// functions of what the host's KVM offers.
#pragma once

#include "ramet/vmm/cpu/description.h"

namespace ramet::vmm {

// Throws `incompatible`, naming what the host lacks for a baseline.
CpuDescription choose_cpu(const CpuDescription& offer, saved::CpuKind kind);

// Throws `incompatible`, naming what the host lacks.
void require_cpu(const CpuDescription& guest, const CpuDescription& offer);

// The CPU that this machine's guest has seen.
CpuDescription cpu_of(saved::Machine::Reader machine);

}  // namespace ramet::vmm
