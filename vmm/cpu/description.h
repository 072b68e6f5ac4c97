// A CPU as data: its CPUID leaves, its MSRs, and the bits that say what it has.
#pragma once

#include <string>
#include <vector>

#include "ramet/schema/machine.capnp.h"
#include "ramet/vmm/kvm/ioctl.h"

namespace ramet::vmm {

// The CPU that a guest is given at its boot. It travels with every snapshot.
using CpuModel = Message<saved::CpuModel>;

using CpuidEntry = kvm_cpuid_entry2;

namespace leaf {

constexpr uint32_t kVendor = 0;
constexpr uint32_t kFeatures = 1;
constexpr uint32_t kIntelCacheCodes = 2;
constexpr uint32_t kIntelCaches = 4;
constexpr uint32_t kPower = 6;
constexpr uint32_t kMoreFeatures = 7;
constexpr uint32_t kTopology = 0xb;
constexpr uint32_t kXsave = 0xd;
constexpr uint32_t kTopologyV2 = 0x1f;
constexpr uint32_t kHypervisor = 0x40000000;
constexpr uint32_t kKvmFeatures = 0x40000001;
constexpr uint32_t kExtended = 0x80000000;
constexpr uint32_t kExtendedFeatures = 0x80000001;
constexpr uint32_t kBrand = 0x80000002;  // And the next two.
constexpr uint32_t kBrandLeaves = 3;
constexpr uint32_t kFirstLevelCaches = 0x80000005;
constexpr uint32_t kOuterCaches = 0x80000006;
constexpr uint32_t kExtendedPower = 0x80000007;
constexpr uint32_t kSizes = 0x80000008;
constexpr uint32_t kAmdCaches = 0x8000001d;
constexpr uint32_t kAmdTopology = 0x8000001e;
constexpr uint32_t kAmdFeatures = 0x80000021;

}  // namespace leaf

// A register whose bits stand for features.
struct FeatureWord {
  const char* name;
  uint32_t leaf = 0;
  uint32_t subleaf = 0;
  uint32_t CpuidEntry::* field = nullptr;  // None for the MSR IA32_ARCH_CAPABILITIES.
};

// What KVM offers on a host, or what a guest is given.
struct CpuDescription {
  // Throws `corrupt` or `incompatible` for entries that KVM could not take.
  static CpuDescription of(saved::CpuModel::Reader model);
  [[nodiscard]] CpuModel to_model(uint32_t tsc_khz) const;

  // A leaf that it lacks reads as zeros.
  [[nodiscard]] CpuidEntry find(uint32_t leaf, uint32_t subleaf = 0) const;

  // Adds the leaf if it lacks it. The reference holds until the next call.
  CpuidEntry& entry(uint32_t leaf, uint32_t subleaf = 0);

  [[nodiscard]] uint64_t bits(const FeatureWord& word) const;
  void add_bits(const FeatureWord& word, uint64_t bits);

  [[nodiscard]] std::string vendor() const;  // Such as "GenuineIntel".
  [[nodiscard]] bool is_amd() const;         // Hygon's CPUs are AMD's design.

  void set_brand(std::string_view brand);

  std::vector<CpuidEntry> cpuid;
  uint64_t arch_capabilities = 0;
  std::vector<uint32_t> msrs;
};

}  // namespace ramet::vmm
