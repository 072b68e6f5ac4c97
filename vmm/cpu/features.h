// The CPU features that Ramet knows, and which guests get each. One that is not listed stays hidden.
#pragma once

#include <span>

#include "ramet/vmm/cpu/description.h"

namespace ramet::vmm {

// The first six put a feature in a baseline, in those above it, and in the host's own CPU.
enum class Use : uint8_t {
  kV2,      // The x86-64 psABI demands it for this level.
  kWithV2,  // The vendor's servers of this level have it too. On a host that doesn't, guests do without.
  kV3,
  kWithV3,
  kV4,
  kWithV4,
  kHost,     // Only the host's own CPU has it.
  kHint,     // Every guest hears of it, and runs rightly on a host where it isn't true.
  kHidden,   // Only guests that the first release booted may have it.
  kIgnored,  // No guest gets it or needs it. Most are one vendor's bits, which some kernels repeat on the
             // other's.
};

struct Feature {
  const FeatureWord* word;
  unsigned bit;
  std::string_view name;
  Use on_intel;
  Use on_amd = on_intel;

  [[nodiscard]] uint64_t mask() const { return uint64_t{1} << bit; }
  [[nodiscard]] Use use_on(const CpuDescription& cpu) const { return cpu.is_amd() ? on_amd : on_intel; }
  [[nodiscard]] bool is_in(const CpuDescription& cpu) const { return (cpu.bits(*word) & mask()) != 0; }
  void add_to(CpuDescription& cpu) const { cpu.add_bits(*word, mask()); }
};

std::span<const FeatureWord* const> feature_words();
std::span<const Feature> known_features();

// The name must be that of a known feature.
const Feature& feature(std::string_view name);

}  // namespace ramet::vmm
