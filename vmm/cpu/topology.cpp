#include "ramet/vmm/cpu/topology.h"

#include <bit>

namespace ramet::vmm {
namespace {

void set_field(uint32_t& word, unsigned first_bit, unsigned width, uint32_t value) {
  const uint32_t mask = ((1U << width) - 1) << first_bit;
  word = (word & ~mask) | (value << first_bit & mask);
}

void describe_cache_sharing(CpuidEntry& entry, uint32_t count) {
  constexpr uint32_t kSharedLevel = 3;
  const uint32_t level = entry.eax >> 5 & 7;
  set_field(entry.eax, 14, 12, level >= kSharedLevel ? count - 1 : 0);
}

void describe_topology(CpuidEntry& entry, uint32_t index, uint32_t count) {
  switch (entry.function) {
    case leaf::kFeatures:
      set_field(entry.ebx, 16, 8, std::bit_ceil(count));
      set_field(entry.ebx, 24, 8, index);
      set_field(entry.edx, 28, 1, count > 1 ? 1 : 0);
      break;
    case leaf::kIntelCaches:
      describe_cache_sharing(entry, std::bit_ceil(count));
      set_field(entry.eax, 26, 6, std::bit_ceil(count) - 1);
      break;
    case leaf::kAmdCaches:
      describe_cache_sharing(entry, count);
      break;
    case leaf::kSizes:
      set_field(entry.ecx, 0, 8, count - 1);
      set_field(entry.ecx, 12, 4, std::bit_width(count - 1));
      break;
    case leaf::kAmdTopology:
      entry.eax = entry.ebx = index;
      entry.ecx = 0;
      break;
    default:
      break;
  }
}

void add_topology_levels(CpuidList& list, uint32_t leaf, uint32_t index, uint32_t count) {
  constexpr uint32_t kThreads = 1 << 8;
  constexpr uint32_t kCores = 2 << 8;
  const auto core_bits = static_cast<uint32_t>(std::bit_width(count - 1));
  list.add({leaf, 0, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, 0, 1, kThreads, index, {}});
  list.add({leaf, 1, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, core_bits, count, kCores | 1, index, {}});
  list.add({leaf, 2, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, 0, 0, 2, index, {}});
}

}  // namespace

CpuidList cpuid_for_vcpu(const CpuDescription& cpu, uint32_t index, uint32_t count) {
  CpuidList own;
  for (CpuidEntry entry : cpu.cpuid) {
    if (entry.function != leaf::kTopology && entry.function != leaf::kTopologyV2) {
      describe_topology(entry, index, count);
      own.add(entry);
    } else if (entry.index == 0) {
      add_topology_levels(own, entry.function, index, count);
    }
  }
  return own;
}

}  // namespace ramet::vmm
