#include "ramet/vmm/cpu/model.h"

#include <algorithm>
#include <bit>

#include "ramet/vmm/cpu/features.h"
#include "ramet/vmm/cpu/msrs.h"

namespace ramet::vmm {
namespace {

using saved::CpuKind;

// Linux chooses some of its defences by a CPU's model, and of Intel's servers this one needs the most. AMD's
// families each need their own, so there a guest sees the model on which it boots.
constexpr uint32_t kCascadeLake = 0x50657;

// Every server has 40 bits of physical address, which hold the largest guest many times.
constexpr uint32_t kBaselineAddressBits = 40;
constexpr uint32_t kVirtualAddressBits = 48;

// The first two XSAVE components, x87 and SSE, lie in an area of fixed layout with the header.
constexpr unsigned kFirstOwnComponent = 2;
constexpr uint32_t kLegacyXsaveBytes = 576;

struct Level {
  Use last;  // It has the features up to this use.
  const char* name;
};

std::string listed(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) {
    text += concat(text.empty() ? "" : ", ", name);
  }
  return text;
}

std::vector<std::string> lacking_for(const Level& level, const CpuDescription& offer) {
  std::vector<std::string> lacking;
  for (const Feature& each : known_features()) {
    const Use use = each.use_on(offer);
    const bool is_demanded = use == Use::kV2 || use == Use::kV3 || use == Use::kV4;
    if (is_demanded && use <= level.last && !each.is_in(offer)) {
      lacking.emplace_back(each.name);
    }
  }
  return lacking;
}

Level level_of(CpuKind kind, const CpuDescription& offer) {
  constexpr Level kV2{Use::kWithV2, "x86-64-v2"};
  constexpr Level kV3{Use::kWithV3, "x86-64-v3"};
  switch (kind) {
    case CpuKind::V2:
      return kV2;
    case CpuKind::V3:
      return kV3;
    case CpuKind::V4:
      return {Use::kWithV4, "x86-64-v4"};
    case CpuKind::MOVABLE:
      return lacking_for(kV3, offer).empty() ? kV3 : kV2;
    default:
      return {Use::kHost, "host"};
  }
}

// These describe the host at the guest's boot, and nothing depends on their staying true.
void copy_descriptive_leaves(const CpuDescription& offer, CpuDescription& guest) {
  for (const CpuidEntry& entry : offer.cpuid) {
    switch (entry.function) {
      case leaf::kVendor:
      case leaf::kIntelCacheCodes:
      case leaf::kIntelCaches:
      case leaf::kHypervisor:
      case leaf::kExtended:
      case leaf::kBrand:
      case leaf::kBrand + 1:
      case leaf::kBrand + 2:
      case leaf::kFirstLevelCaches:
      case leaf::kOuterCaches:
      case leaf::kAmdCaches:
        guest.cpuid.push_back(entry);
        break;
      default:
        break;
    }
  }
}

void add_features(const CpuDescription& offer, const Level& level, CpuDescription& guest) {
  for (const Feature& each : known_features()) {
    const Use use = each.use_on(offer);
    if ((use <= level.last || use == Use::kHint) && each.is_in(offer)) {
      each.add_to(guest);
    }
  }
  if (!feature("ARCH_CAPABILITIES").is_in(guest)) {
    guest.arch_capabilities = 0;
  }
  // AMD repeats these bits of leaf 1 in its own leaf.
  constexpr uint32_t kRepeated = 0x0183f3ff;
  guest.entry(leaf::kExtendedFeatures).edx |=
      kRepeated & offer.find(leaf::kExtendedFeatures).edx & guest.find(leaf::kFeatures).edx;
}

void add_xsave_components(const CpuDescription& offer, CpuDescription& guest) {
  constexpr std::array<std::pair<std::string_view, uint32_t>, 4> kComponents = {
      {{"XSAVE", 0x3}, {"AVX", 0x4}, {"AVX-512F", 0xe0}, {"protection keys", 0x200}}};
  uint32_t components = 0;
  for (const auto& [name, mask] : kComponents) {
    components |= feature(name).is_in(guest) ? mask & offer.find(leaf::kXsave).eax : 0;
  }
  uint32_t bytes = kLegacyXsaveBytes;
  for (unsigned index = kFirstOwnComponent; components >> index != 0; ++index) {
    if ((components >> index & 1) != 0) {
      const CpuidEntry place = offer.find(leaf::kXsave, index);
      guest.cpuid.push_back(place);
      bytes = std::max(bytes, place.ebx + place.eax);
    }
  }
  if (components != 0) {
    // KVM keeps the sizes in EBX up to date, as the guest turns components on.
    CpuidEntry& summary = guest.entry(leaf::kXsave);
    summary.eax = components;
    summary.ebx = summary.ecx = bytes;
  }
}

void add_identity(const CpuDescription& offer, const Level& level, CpuDescription& guest) {
  constexpr uint32_t kCacheLineField = 0xff00;
  uint32_t signature = offer.find(leaf::kFeatures).eax;
  uint32_t address_bits = offer.find(leaf::kSizes).eax & 0xff;
  if (level.last != Use::kHost) {
    signature = offer.vendor() == "GenuineIntel" ? kCascadeLake : signature;
    address_bits = std::min(address_bits, kBaselineAddressBits);
    guest.set_brand(concat("Ramet ", level.name));
  }
  guest.entry(leaf::kFeatures).eax = signature;
  guest.entry(leaf::kFeatures).ebx = offer.find(leaf::kFeatures).ebx & kCacheLineField;
  guest.entry(leaf::kExtendedFeatures).eax = offer.is_amd() ? signature : 0;
  guest.entry(leaf::kSizes).eax = kVirtualAddressBits << 8 | address_bits;

  // Each vCPU fills these two in for itself.
  guest.entry(leaf::kTopology);
  if (feature("AMD's topology extensions").is_in(guest)) {
    guest.entry(leaf::kAmdTopology);
  }
  // These say which leaves there are.
  guest.entry(leaf::kVendor).eax = leaf::kXsave;
  guest.entry(leaf::kMoreFeatures).eax = 2;
  guest.entry(leaf::kHypervisor).eax = leaf::kKvmFeatures;
  guest.entry(leaf::kExtended).eax = std::min(offer.find(leaf::kExtended).eax, leaf::kAmdFeatures);
}

// A host without a flaw serves a guest that relies on the remedy for it, or on its absence.
CpuDescription with_implied_features(CpuDescription offer) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kRemedies = {
      {{"immunity to FBSDP", "a VERW that clears fill buffers"},
       {"immunity to RFDS", "a VERW that clears register files"},
       {"immunity to TSA in the L1 cache", "a VERW that clears TSA's buffers"}}};
  for (const auto& [immunity, remedy] : kRemedies) {
    if (feature(immunity).is_in(offer)) {
      feature(remedy).add_to(offer);
    }
  }
  if (!feature("RTM").is_in(offer)) {
    feature("immunity to TAA").add_to(offer);
  }
  return offer;
}

std::vector<std::string> lacking_features(const CpuDescription& guest, const CpuDescription& offer) {
  std::vector<std::string> lacking;
  for (const FeatureWord* word : feature_words()) {
    for (uint64_t bits = guest.bits(*word) & ~offer.bits(*word); bits != 0; bits &= bits - 1) {
      const auto bit = static_cast<unsigned>(std::countr_zero(bits));
      const auto known = std::ranges::find_if(
          known_features(), [&](const Feature& each) { return each.word == word && each.bit == bit; });
      if (known == known_features().end()) {
        lacking.push_back(concat("bit ", bit, " of ", word->name));
      } else if (const Use use = known->use_on(guest); use != Use::kHint && use != Use::kIgnored) {
        lacking.emplace_back(known->name);
      }
    }
  }
  return lacking;
}

// The guest's kernel keeps its tasks' registers at the places that the CPU named at its boot.
void require_same_xsave_layout(const CpuDescription& guest, const CpuDescription& offer) {
  const uint64_t components = guest.find(leaf::kXsave).eax;
  for (unsigned index = kFirstOwnComponent; components >> index != 0; ++index) {
    const CpuidEntry wanted = guest.find(leaf::kXsave, index);
    const CpuidEntry there = offer.find(leaf::kXsave, index);
    if ((components >> index & 1) != 0 && (wanted.eax != there.eax || wanted.ebx != there.ebx)) {
      fail(ErrorCode::INCOMPATIBLE, "this host's CPU saves vector registers (XSAVE component ", index,
           ") in another layout than the guest's");
    }
  }
}

}  // namespace

CpuDescription choose_cpu(const CpuDescription& offer, CpuKind kind) {
  const Level level = level_of(kind, offer);
  const bool is_demanded = kind != CpuKind::HOST && kind != CpuKind::MOVABLE;
  if (const auto lacking = lacking_for(level, offer); is_demanded && !lacking.empty()) {
    fail(ErrorCode::INCOMPATIBLE, "guest.cpu asks for ", level.name, ", but this host's CPU lacks ",
         listed(lacking));
  }
  CpuDescription guest;
  copy_descriptive_leaves(offer, guest);
  add_features(offer, level, guest);
  add_xsave_components(offer, guest);
  add_identity(offer, level, guest);
  guest.msrs = msrs_of(guest);
  return guest;
}

void require_cpu(const CpuDescription& guest, const CpuDescription& offer) {
  if (guest.vendor() != offer.vendor()) {
    fail(ErrorCode::INCOMPATIBLE, "the guest's CPU is ", printable(guest.vendor()), ", and this host's is ",
         printable(offer.vendor()));
  }
  if (const auto lacking = lacking_features(guest, with_implied_features(offer)); !lacking.empty()) {
    fail(ErrorCode::INCOMPATIBLE,
         "this host's CPU lacks features that the guest was given: ", listed(lacking));
  }
  require_same_xsave_layout(guest, offer);
}

CpuDescription cpu_of(saved::Machine::Reader machine) {
  CpuDescription cpu = CpuDescription::of(machine.getCpuModel());
  // The first release kept this word only among each vCPU's MSRs. KVM has it on AMD's CPUs too, to no effect.
  if (machine.getVcpus().size() > 0 && !cpu.is_amd()) {
    cpu.arch_capabilities = saved_msr(machine.getCpuModel(), machine.getVcpus()[0], msr::kArchCapabilities);
  }
  return cpu;
}

}  // namespace ramet::vmm
