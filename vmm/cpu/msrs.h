// The model-specific registers that hold a guest's state.
#pragma once

#include "ramet/vmm/cpu/description.h"

namespace ramet::vmm {

namespace msr {

constexpr uint32_t kTsc = 0x10;
constexpr uint32_t kTscAdjust = 0x3b;
constexpr uint32_t kArchCapabilities = 0x10a;
constexpr uint32_t kTsxControl = 0x122;
constexpr uint32_t kMiscEnable = 0x1a0;
constexpr uint32_t kMtrrDefaultType = 0x2ff;
constexpr uint32_t kTscDeadline = 0x6e0;

// KVM's own, of which most hold an address in the guest's RAM.
constexpr bool is_paravirtual(uint32_t index) {
  return index >> 8 == 0x4b564d;
}

}  // namespace msr

// Those that a guest with this CPU has, in the order in which they must be restored. KVM's own list is no
// guide: it changes between kernels, and has those of performance counters, which no guest is given.
std::vector<uint32_t> msrs_of(const CpuDescription& guest);

// Zero if the model doesn't have this MSR.
uint64_t saved_msr(saved::CpuModel::Reader model, saved::Vcpu::Reader vcpu, uint32_t index);

}  // namespace ramet::vmm
