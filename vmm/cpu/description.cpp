#include "ramet/vmm/cpu/description.h"

#include <algorithm>

namespace ramet::vmm {

CpuDescription CpuDescription::of(saved::CpuModel::Reader model) {
  const auto data = model.getKvmCpuidEntries();
  const auto msrs = model.getMsrIndices();
  if (data.size() > CpuidList::kCapacity * sizeof(CpuidEntry) || msrs.size() > MsrList::kCapacity) {
    fail(ErrorCode::INCOMPATIBLE, "the CPU's description has more than ", CpuidList::kCapacity, " entries");
  }
  CpuDescription cpu;
  for (size_t offset = 0; offset < data.size(); offset += sizeof(CpuidEntry)) {
    const size_t end = std::min(data.size(), offset + sizeof(CpuidEntry));
    cpu.cpuid.push_back(saved_structure<CpuidEntry>(data.slice(offset, end)));
  }
  cpu.arch_capabilities = model.getArchCapabilities();
  for (const uint32_t msr : msrs) {
    cpu.msrs.push_back(msr);
  }
  return cpu;
}

CpuModel CpuDescription::to_model(uint32_t tsc_khz) const {
  return CpuModel::build([&](saved::CpuModel::Builder model) {
    model.setKvmCpuidEntries(kj::arrayPtr(cpuid.data(), cpuid.size()).asBytes());
    model.setArchCapabilities(arch_capabilities);
    model.setMsrIndices(kj::arrayPtr(msrs.data(), msrs.size()));
    model.setTscKhz(tsc_khz);
  });
}

CpuidEntry CpuDescription::find(uint32_t leaf, uint32_t subleaf) const {
  for (const CpuidEntry& each : cpuid) {
    if (each.function == leaf && each.index == subleaf) {
      return each;
    }
  }
  return {leaf, subleaf, 0, 0, 0, 0, 0, {}};
}

CpuidEntry& CpuDescription::entry(uint32_t leaf, uint32_t subleaf) {
  for (CpuidEntry& each : cpuid) {
    if (each.function == leaf && each.index == subleaf) {
      return each;
    }
  }
  const bool has_subleaves = leaf == leaf::kIntelCaches || leaf == leaf::kMoreFeatures ||
                             leaf == leaf::kTopology || leaf == leaf::kXsave || leaf == leaf::kAmdCaches;
  const uint32_t flags = has_subleaves ? KVM_CPUID_FLAG_SIGNIFCANT_INDEX : 0;
  return cpuid.emplace_back(CpuidEntry{leaf, subleaf, flags, 0, 0, 0, 0, {}});
}

uint64_t CpuDescription::bits(const FeatureWord& word) const {
  return word.field == nullptr ? arch_capabilities : find(word.leaf, word.subleaf).*word.field;
}

void CpuDescription::add_bits(const FeatureWord& word, uint64_t bits) {
  if (word.field == nullptr) {
    arch_capabilities |= bits;
  } else {
    entry(word.leaf, word.subleaf).*word.field |= static_cast<uint32_t>(bits);
  }
}

std::string CpuDescription::vendor() const {
  const CpuidEntry found = find(leaf::kVendor);
  return std::string(view(object_bytes(std::array{found.ebx, found.edx, found.ecx})));
}

bool CpuDescription::is_amd() const {
  const std::string name = vendor();
  return name == "AuthenticAMD" || name == "HygonGenuine";
}

void CpuDescription::set_brand(std::string_view brand) {
  std::array<std::array<uint32_t, 4>, leaf::kBrandLeaves> words{};
  std::memcpy(words.data(), brand.data(), std::min(brand.size(), sizeof words - 1));
  uint32_t next = leaf::kBrand;
  for (const auto& [eax, ebx, ecx, edx] : words) {
    entry(next) = {next, 0, 0, eax, ebx, ecx, edx, {}};
    ++next;
  }
}

}  // namespace ramet::vmm
