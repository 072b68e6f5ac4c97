// Tells each vCPU where it stands among the others.
#pragma once

#include "ramet/vmm/cpu/description.h"

namespace ramet::vmm {

// The CPU as one vCPU sees it: a core without siblings, in one package of `count`.
CpuidList cpuid_for_vcpu(const CpuDescription& cpu, uint32_t index, uint32_t count);

}  // namespace ramet::vmm
