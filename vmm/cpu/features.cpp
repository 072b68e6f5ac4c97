#include "ramet/vmm/cpu/features.h"

#include <kj/debug.h>

#include <algorithm>

namespace ramet::vmm {
namespace {

using enum Use;

constexpr FeatureWord k1Ecx{"CPUID 1 ECX", leaf::kFeatures, 0, &CpuidEntry::ecx};
constexpr FeatureWord k1Edx{"CPUID 1 EDX", leaf::kFeatures, 0, &CpuidEntry::edx};
constexpr FeatureWord k6Eax{"CPUID 6 EAX", leaf::kPower, 0, &CpuidEntry::eax};
constexpr FeatureWord k7Ebx{"CPUID 7.0 EBX", leaf::kMoreFeatures, 0, &CpuidEntry::ebx};
constexpr FeatureWord k7Ecx{"CPUID 7.0 ECX", leaf::kMoreFeatures, 0, &CpuidEntry::ecx};
constexpr FeatureWord k7Edx{"CPUID 7.0 EDX", leaf::kMoreFeatures, 0, &CpuidEntry::edx};
constexpr FeatureWord k71Eax{"CPUID 7.1 EAX", leaf::kMoreFeatures, 1, &CpuidEntry::eax};
constexpr FeatureWord k71Edx{"CPUID 7.1 EDX", leaf::kMoreFeatures, 1, &CpuidEntry::edx};
constexpr FeatureWord k72Edx{"CPUID 7.2 EDX", leaf::kMoreFeatures, 2, &CpuidEntry::edx};
constexpr FeatureWord kXsave{"CPUID 0xd.1 EAX", leaf::kXsave, 1, &CpuidEntry::eax};
constexpr FeatureWord kKvm{"CPUID 0x40000001 EAX", leaf::kKvmFeatures, 0, &CpuidEntry::eax};
constexpr FeatureWord k81Ecx{"CPUID 0x80000001 ECX", leaf::kExtendedFeatures, 0, &CpuidEntry::ecx};
constexpr FeatureWord k81Edx{"CPUID 0x80000001 EDX", leaf::kExtendedFeatures, 0, &CpuidEntry::edx};
constexpr FeatureWord k87Edx{"CPUID 0x80000007 EDX", leaf::kExtendedPower, 0, &CpuidEntry::edx};
constexpr FeatureWord k88Ebx{"CPUID 0x80000008 EBX", leaf::kSizes, 0, &CpuidEntry::ebx};
constexpr FeatureWord k821Eax{"CPUID 0x80000021 EAX", leaf::kAmdFeatures, 0, &CpuidEntry::eax};
constexpr FeatureWord k821Ecx{"CPUID 0x80000021 ECX", leaf::kAmdFeatures, 0, &CpuidEntry::ecx};
constexpr FeatureWord kArch{"the MSR ARCH_CAPABILITIES"};

constexpr std::array kWords = {&k1Ecx,  &k1Edx,  &k6Eax,  &k7Ebx,   &k7Ecx,   &k7Edx,
                               &k71Eax, &k71Edx, &k72Edx, &kXsave,  &kKvm,    &k81Ecx,
                               &k81Edx, &k87Edx, &k88Ebx, &k821Eax, &k821Ecx, &kArch};

// A feature may be given only if all its state is in the registers, in the XSAVE components of model.cpp, or
// in the MSRs of msrs.cpp. A baseline has no immunity to any flaw, since some host of its level has that
// flaw.
constexpr auto kFeatures = std::to_array<Feature>({
    {&k1Ecx, 0, "SSE3", kV2},
    {&k1Ecx, 1, "PCLMULQDQ", kWithV2},
    {&k1Ecx, 2, "the 64-bit debug store", kIgnored},  // It is of no use without performance counters.
    {&k1Ecx, 9, "SSSE3", kV2},
    {&k1Ecx, 12, "FMA", kV3},
    {&k1Ecx, 13, "CMPXCHG16B", kV2},
    {&k1Ecx, 17, "PCID", kWithV2, kHost},
    {&k1Ecx, 19, "SSE4.1", kV2},
    {&k1Ecx, 20, "SSE4.2", kV2},
    {&k1Ecx, 21, "x2APIC", kWithV2},
    {&k1Ecx, 22, "MOVBE", kV3},
    {&k1Ecx, 23, "POPCNT", kV2},
    {&k1Ecx, 24, "the TSC deadline timer", kWithV2},
    {&k1Ecx, 25, "AES", kWithV2},
    {&k1Ecx, 26, "XSAVE", kV3},
    {&k1Ecx, 28, "AVX", kV3},
    {&k1Ecx, 29, "F16C", kV3},
    {&k1Ecx, 30, "RDRAND", kWithV3},
    {&k1Ecx, 31, "a hypervisor", kWithV2},

    {&k1Edx, 0, "x87", kV2},
    {&k1Edx, 1, "VME", kWithV2},
    {&k1Edx, 2, "debugging extensions", kWithV2},
    {&k1Edx, 3, "PSE", kWithV2},
    {&k1Edx, 4, "TSC", kWithV2},
    {&k1Edx, 5, "MSRs", kWithV2},
    {&k1Edx, 6, "PAE", kWithV2},
    {&k1Edx, 7, "MCE", kWithV2},
    {&k1Edx, 8, "CMPXCHG8B", kV2},
    {&k1Edx, 9, "APIC", kWithV2},
    {&k1Edx, 11, "SYSENTER", kWithV2},
    {&k1Edx, 12, "MTRRs", kWithV2},
    {&k1Edx, 13, "global pages", kWithV2},
    {&k1Edx, 14, "MCA", kWithV2},
    {&k1Edx, 15, "CMOV", kV2},
    {&k1Edx, 16, "PAT", kWithV2},
    {&k1Edx, 17, "PSE-36", kWithV2},
    {&k1Edx, 19, "CLFLUSH", kWithV2},
    {&k1Edx, 21, "the debug store", kIgnored},
    {&k1Edx, 23, "MMX", kV2},
    {&k1Edx, 24, "FXSAVE", kV2},
    {&k1Edx, 25, "SSE", kV2},
    {&k1Edx, 26, "SSE2", kV2},
    {&k1Edx, 27, "self-snooping", kHint},

    {&k6Eax, 2, "an APIC timer that always runs", kHint},

    {&k7Ebx, 0, "FSGSBASE", kWithV3},
    {&k7Ebx, 1, "TSC_ADJUST", kWithV2},
    {&k7Ebx, 3, "BMI1", kV3},
    {&k7Ebx, 4, "HLE", kHidden},  // Updates of microcode and kernels take both kinds of TSX away.
    {&k7Ebx, 5, "AVX2", kV3},
    {&k7Ebx, 6, "an x87 data pointer for exceptions only", kHint},
    {&k7Ebx, 7, "SMEP", kWithV3},
    {&k7Ebx, 8, "BMI2", kV3},
    {&k7Ebx, 9, "fast REP MOVSB", kHint},
    {&k7Ebx, 10, "INVPCID", kWithV3, kHost},
    {&k7Ebx, 11, "RTM", kHidden},
    {&k7Ebx, 13, "an x87 without CS and DS", kHint},
    {&k7Ebx, 14, "MPX", kHidden},
    {&k7Ebx, 16, "AVX-512F", kV4},
    {&k7Ebx, 17, "AVX-512DQ", kV4},
    {&k7Ebx, 18, "RDSEED", kHost},  // Kernels take it away from AMD's CPUs that have a flaw in it.
    {&k7Ebx, 19, "ADX", kWithV4},
    {&k7Ebx, 20, "SMAP", kWithV4},
    {&k7Ebx, 21, "AVX-512 IFMA", kHost},
    {&k7Ebx, 23, "CLFLUSHOPT", kWithV4},
    {&k7Ebx, 24, "CLWB", kWithV4},
    {&k7Ebx, 28, "AVX-512CD", kV4},
    {&k7Ebx, 29, "SHA", kHost, kWithV3},
    {&k7Ebx, 30, "AVX-512BW", kV4},
    {&k7Ebx, 31, "AVX-512VL", kV4},

    {&k7Ecx, 1, "AVX-512 VBMI", kHost},
    {&k7Ecx, 2, "UMIP", kHost},
    {&k7Ecx, 3, "protection keys", kHost},
    {&k7Ecx, 5, "WAITPKG", kHidden},
    {&k7Ecx, 6, "AVX-512 VBMI2", kHost},
    {&k7Ecx, 8, "GFNI", kHost},
    {&k7Ecx, 9, "VAES", kHost},
    {&k7Ecx, 10, "VPCLMULQDQ", kHost},
    {&k7Ecx, 11, "AVX-512 VNNI", kHost},
    {&k7Ecx, 12, "AVX-512 BITALG", kHost},
    {&k7Ecx, 14, "AVX-512 VPOPCNTDQ", kHost},
    {&k7Ecx, 16, "five-level paging", kHidden},  // No guest is large enough to gain by its longer walks.
    {&k7Ecx, 22, "RDPID", kHost},
    {&k7Ecx, 24, "the detection of bus locks", kHidden},
    {&k7Ecx, 25, "CLDEMOTE", kHint},
    {&k7Ecx, 27, "MOVDIRI", kHost},
    {&k7Ecx, 28, "MOVDIR64B", kHost},

    {&k7Edx, 4, "fast short REP MOVSB", kHint},
    {&k7Edx, 8, "AVX-512 VP2INTERSECT", kHost},
    {&k7Edx, 10, "MD_CLEAR", kWithV2, kIgnored},
    {&k7Edx, 14, "SERIALIZE", kHost},
    {&k7Edx, 16, "TSXLDTRK", kHidden},
    {&k7Edx, 20, "indirect branch tracking", kHidden},
    {&k7Edx, 22, "AMX-BF16", kHidden},  // AMX needs a permission, and 8 KiB more in every saved vCPU.
    {&k7Edx, 23, "AVX-512 FP16", kHost},
    {&k7Edx, 24, "AMX-TILE", kHidden},
    {&k7Edx, 25, "AMX-INT8", kHidden},
    {&k7Edx, 26, "Intel's IBRS and IBPB", kWithV2, kIgnored},
    {&k7Edx, 27, "Intel's STIBP", kWithV2, kIgnored},
    {&k7Edx, 28, "L1D_FLUSH", kHidden, kIgnored},
    {&k7Edx, 29, "ARCH_CAPABILITIES", kHost, kIgnored},
    {&k7Edx, 31, "Intel's SSBD", kWithV2, kIgnored},

    {&k71Eax, 0, "SHA512", kHost},
    {&k71Eax, 1, "SM3", kHost},
    {&k71Eax, 2, "SM4", kHost},
    {&k71Eax, 4, "AVX-VNNI", kHost},
    {&k71Eax, 5, "AVX-512 BF16", kHost},
    {&k71Eax, 7, "CMPccXADD", kHost},
    {&k71Eax, 10, "fast empty REP MOVSB", kHint},
    {&k71Eax, 11, "fast short REP STOSB", kHint},
    {&k71Eax, 12, "fast short REP CMPSB", kHint},
    {&k71Eax, 21, "AMX-FP16", kHidden},
    {&k71Eax, 23, "AVX-IFMA", kHost},
    {&k71Eax, 26, "linear address masking", kHidden},

    {&k71Edx, 4, "AVX-VNNI-INT8", kHost},
    {&k71Edx, 5, "AVX-NE-CONVERT", kHost},
    {&k71Edx, 8, "AMX-COMPLEX", kHidden},
    {&k71Edx, 10, "AVX-VNNI-INT16", kHost},
    {&k71Edx, 14, "PREFETCHI", kHint},
    {&k71Edx, 19, "AVX10", kHidden},

    {&k72Edx, 0, "Intel's PSFD", kHost},
    {&k72Edx, 1, "IPRED_CTRL", kHost},
    {&k72Edx, 2, "RRSBA_CTRL", kHost},
    {&k72Edx, 3, "DDPD_U", kHost},
    {&k72Edx, 4, "BHI_CTRL", kHost},
    {&k72Edx, 5, "immunity to MCDT", kHost},

    {&kXsave, 0, "XSAVEOPT", kWithV3},
    {&kXsave, 1, "XSAVEC", kWithV4},
    {&kXsave, 2, "XGETBV1", kWithV4},
    {&kXsave, 3, "XSAVES", kWithV4},
    {&kXsave, 4, "XFD", kHidden},

    // A task that waited for one of KVM's asynchronous page faults would wait for ever in a fork.
    {&kKvm, 1, "ports that need no delay", kHint},
    {&kKvm, 3, "KVM's clock", kWithV2},
    {&kKvm, 5, "KVM's steal time", kWithV2},
    {&kKvm, 6, "KVM's end of interrupt", kWithV2},
    {&kKvm, 7, "KVM's spin locks", kWithV2},
    {&kKvm, 9, "KVM's TLB flush", kWithV2},
    {&kKvm, 11, "KVM's IPIs", kWithV2},
    {&kKvm, 12, "KVM's control of polling", kWithV2},
    {&kKvm, 13, "KVM's yield", kWithV2},
    {&kKvm, 24, "KVM's mark of a stable clock", kWithV2},

    {&k81Ecx, 0, "LAHF", kV2},
    {&k81Ecx, 1, "AMD's legacy count of cores", kHint},
    {&k81Ecx, 4, "CR8 in 32-bit code", kHost},
    {&k81Ecx, 5, "LZCNT", kV3},
    {&k81Ecx, 6, "SSE4a", kWithV2},
    {&k81Ecx, 7, "misaligned SSE", kWithV2},
    {&k81Ecx, 8, "PREFETCHW", kWithV4, kWithV2},
    {&k81Ecx, 9, "OSVW", kHidden},
    {&k81Ecx, 11, "XOP", kHost},
    {&k81Ecx, 16, "FMA4", kHost},
    {&k81Ecx, 21, "TBM", kHost},
    {&k81Ecx, 22, "AMD's topology extensions", kHint},

    {&k81Edx, 11, "SYSCALL", kV2},
    {&k81Edx, 20, "NX", kWithV2},
    {&k81Edx, 22, "AMD's MMX extensions", kWithV2},
    {&k81Edx, 25, "fast FXSAVE", kHost},
    {&k81Edx, 26, "1 GiB pages", kWithV3},
    {&k81Edx, 27, "RDTSCP", kWithV2},
    {&k81Edx, 29, "64-bit mode", kV2},

    {&k87Edx, 8, "an invariant TSC", kWithV2},

    {&k88Ebx, 0, "CLZERO", kHost},
    {&k88Ebx, 2, "an XSAVE that keeps error pointers", kHost},
    {&k88Ebx, 9, "WBNOINVD", kHost},
    {&k88Ebx, 12, "AMD's IBPB", kIgnored, kWithV2},
    {&k88Ebx, 14, "AMD's IBRS", kIgnored, kHost},
    {&k88Ebx, 15, "AMD's STIBP", kIgnored, kHost},
    {&k88Ebx, 17, "a preference for STIBP", kHint},
    {&k88Ebx, 19, "IBRS within one mode", kIgnored, kHost},
    {&k88Ebx, 20, "no limits on 64-bit segments", kHint},
    {&k88Ebx, 24, "AMD's SSBD", kIgnored, kHost},
    {&k88Ebx, 25, "AMD's virtual SSBD", kIgnored, kWithV2},
    {&k88Ebx, 26, "AMD's immunity to speculative store bypass", kIgnored, kHost},
    {&k88Ebx, 28, "AMD's PSFD", kIgnored, kHost},
    {&k88Ebx, 30, "an IBPB that clears return addresses", kIgnored, kHost},

    {&k821Eax, 0, "no nested data breakpoints", kHint},
    {&k821Eax, 1, "unserialized writes of segment bases", kHint},
    {&k821Eax, 2, "a serializing LFENCE", kWithV2},
    {&k821Eax, 5, "a VERW that clears TSA's buffers", kHost},
    {&k821Eax, 6, "null selectors that clear their base", kHost},
    {&k821Eax, 8, "automatic IBRS", kHost},
    {&k821Eax, 9, "no SMM_CTL", kHint},
    {&k821Eax, 27, "SBPB", kHost},
    {&k821Eax, 28, "an IBPB that clears branch types", kHost},
    {&k821Eax, 29, "immunity to SRSO", kHost},
    {&k821Eax, 30, "immunity to SRSO from user space", kHost},

    // Kernels disagree about these on one and the same CPU.
    {&k821Ecx, 1, "immunity to TSA in the store queue", kIgnored},
    {&k821Ecx, 2, "immunity to TSA in the L1 cache", kIgnored},
    {&k821Ecx, 7, "immunity to TSA in fill buffers", kIgnored},

    {&kArch, 0, "immunity to Meltdown", kHost},
    {&kArch, 1, "enhanced IBRS", kHost},
    {&kArch, 2, "the flaw RSBA", kHint},
    {&kArch, 3, "no need to flush for a nested guest", kHint},
    {&kArch, 4, "immunity to speculative store bypass", kHost},
    {&kArch, 5, "immunity to MDS", kHost},
    {&kArch, 6, "no machine check from a nested guest's pages", kHint},
    {&kArch, 7, "TSX_CTRL", kHost},
    {&kArch, 8, "immunity to TAA", kHost},
    {&kArch, 13, "immunity to SBDR and SSDP", kHost},
    {&kArch, 14, "immunity to FBSDP", kHost},
    {&kArch, 15, "immunity to PSDP", kHost},
    {&kArch, 17, "a VERW that clears fill buffers", kHost},
    {&kArch, 19, "the flaw RRSBA", kHint},
    {&kArch, 20, "immunity to BHI", kHost},
    {&kArch, 24, "immunity to PBRSB", kHost},
    {&kArch, 26, "immunity to Downfall", kHost},
    {&kArch, 27, "immunity to RFDS", kHost},
    {&kArch, 28, "a VERW that clears register files", kHost},
    {&kArch, 62, "immunity to ITS", kHost},
});

}  // namespace

std::span<const FeatureWord* const> feature_words() {
  return kWords;
}

std::span<const Feature> known_features() {
  return kFeatures;
}

const Feature& feature(std::string_view name) {
  const auto* found = std::ranges::find(kFeatures, name, &Feature::name);
  KJ_ASSERT(found != kFeatures.end(), std::string(name));
  return *found;
}

}  // namespace ramet::vmm
