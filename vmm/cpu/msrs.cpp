#include "ramet/vmm/cpu/msrs.h"

#include <asm/kvm_para.h>

#include <algorithm>

#include "ramet/vmm/cpu/features.h"

namespace ramet::vmm {
namespace {

struct MsrRange {
  uint32_t first;
  uint32_t count;
  std::array<std::string_view, 5>
      features{};  // A guest has it with any of these, or always if there is none.

  [[nodiscard]] bool is_in(const CpuDescription& guest) const {
    return features[0].empty() || std::ranges::any_of(features, [&](std::string_view name) {
             return !name.empty() && feature(name).is_in(guest);
           });
  }
};

constexpr auto kMsrs = std::to_array<MsrRange>({
    {msr::kArchCapabilities, 1, {"ARCH_CAPABILITIES"}},
    {msr::kTsxControl, 1, {"TSX_CTRL"}},
    {msr::kTsc, 1},
    {msr::kTscAdjust, 1, {"TSC_ADJUST"}},
    {0x48,
     1,
     {"Intel's IBRS and IBPB", "Intel's SSBD", "AMD's IBRS", "AMD's STIBP", "AMD's SSBD"}},  // SPEC_CTRL
    {0x8b, 1},   // The microcode's revision
    {0xce, 1},   // PLATFORM_INFO
    {0x140, 1},  // MISC_FEATURES_ENABLES
    {0x174, 3},  // SYSENTER's
    {0x17a, 1},  // MCG_STATUS
    {msr::kMiscEnable, 1},
    {0x200, 16},  // The variable MTRRs
    {0x250, 1},   // The fixed MTRRs
    {0x258, 2},
    {0x268, 8},
    {0x277, 1},  // PAT
    {msr::kMtrrDefaultType, 1},
    {0xda0, 1, {"XSAVES"}},                   // XSS
    {0xc0000081, 4},                          // SYSCALL's
    {0xc0000102, 1},                          // KERNEL_GS_BASE
    {0xc0000103, 1, {"RDTSCP", "RDPID"}},     // TSC_AUX
    {0xc0010015, 1},                          // HWCR
    {0xc001011f, 1, {"AMD's virtual SSBD"}},  // VIRT_SPEC_CTRL
    {MSR_KVM_WALL_CLOCK_NEW, 2, {"KVM's clock"}},
    {MSR_KVM_STEAL_TIME, 1, {"KVM's steal time"}},
    {MSR_KVM_PV_EOI_EN, 1, {"KVM's end of interrupt"}},
    {MSR_KVM_POLL_CONTROL, 1, {"KVM's control of polling"}},

    // Only guests that the first release booted have these.
    {0xe1, 1, {"WAITPKG"}},
    {0x1c4, 2, {"XFD"}},
    {0x1d9, 1, {"the detection of bus locks"}},  // DEBUGCTL
    {0x6a0, 1, {"indirect branch tracking"}},
    {0x6a2, 1, {"indirect branch tracking"}},
    {0xd90, 1, {"MPX"}},

    // It is last, because KVM arms the timer by the TSC and the local APIC as they are then.
    {msr::kTscDeadline, 1, {"the TSC deadline timer"}},
});

}  // namespace

std::vector<uint32_t> msrs_of(const CpuDescription& guest) {
  std::vector<uint32_t> msrs;
  for (const MsrRange& range : kMsrs) {
    const uint32_t count = range.is_in(guest) ? range.count : 0;
    for (uint32_t offset = 0; offset < count; ++offset) {
      msrs.push_back(range.first + offset);
    }
  }
  return msrs;
}

uint64_t saved_msr(saved::CpuModel::Reader model, saved::Vcpu::Reader vcpu, uint32_t index) {
  const auto indices = model.getMsrIndices();
  const auto values = vcpu.getMsrValues();
  for (uint32_t position = 0; position < std::min(indices.size(), values.size()); ++position) {
    if (indices[position] == index) {
      return values[position];
    }
  }
  return 0;
}

}  // namespace ramet::vmm
