#include "ramet/vmm/kvm/cpu_model.h"

#include <asm/kvm_para.h>

#include <algorithm>
#include <bit>

namespace ramet::vmm {
namespace {

constexpr uint32_t kLeafFeatures = 1;
constexpr uint32_t kLeafIntelCaches = 4;
constexpr uint32_t kLeafMoreFeatures = 7;
constexpr uint32_t kLeafPerformanceCounters = 0xa;
constexpr uint32_t kLeafTopology = 0xb;
constexpr uint32_t kLeafXsave = 0xd;
constexpr uint32_t kLeafTopologyV2 = 0x1f;
constexpr uint32_t kLeafAmdFeatures = 0x80000001;
constexpr uint32_t kLeafAmdSizes = 0x80000008;
constexpr uint32_t kLeafSvm = 0x8000000a;
constexpr uint32_t kLeafAmdCaches = 0x8000001d;
constexpr uint32_t kLeafAmdTopology = 0x8000001e;
constexpr uint32_t kLeafAmdPerformanceCounters = 0x80000022;

constexpr uint32_t bit(unsigned number) {
  return 1U << number;
}

void set_field(uint32_t& word, unsigned first_bit, unsigned width, uint32_t value) {
  const uint32_t mask = (bit(width) - 1) << first_bit;
  word = (word & ~mask) | (value << first_bit & mask);
}

// Hides what has state that a snapshot doesn't hold, and adds what KVM emulates without listing it.
void choose_features(kvm_cpuid_entry2& entry) {
  constexpr uint32_t kVmx = bit(5);
  constexpr uint32_t kPerformanceCapabilities = bit(15);
  constexpr uint32_t kTscDeadline = bit(24);
  constexpr uint32_t kHypervisor = bit(31);
  constexpr uint32_t kSgx = bit(2);
  constexpr uint32_t kShadowStack = bit(7);
  constexpr uint32_t kSvm = bit(2);
  constexpr uint32_t kCoreCounters = bit(23);
  switch (entry.function) {
    case kLeafFeatures:
      entry.ecx = (entry.ecx & ~(kVmx | kPerformanceCapabilities)) | kTscDeadline | kHypervisor;
      break;
    case kLeafMoreFeatures:
      if (entry.index == 0) {
        entry.ebx &= ~kSgx;
        entry.ecx &= ~kShadowStack;
      }
      break;
    case kLeafAmdFeatures:
      entry.ecx &= ~(kSvm | kCoreCounters);
      break;
    case KVM_CPUID_FEATURES:
      // A task that waits for an asynchronous page fault would wait for ever in a fork.
      entry.eax &= ~(bit(KVM_FEATURE_ASYNC_PF) | bit(KVM_FEATURE_ASYNC_PF_VMEXIT) |
                     bit(KVM_FEATURE_ASYNC_PF_INT) | bit(KVM_FEATURE_CLOCKSOURCE));
      break;
    case kLeafPerformanceCounters:
    case kLeafAmdPerformanceCounters:
    case kLeafSvm:
      entry.eax = entry.ebx = entry.ecx = entry.edx = 0;
      break;
    default:
      break;
  }
}

void describe_cache_sharing(kvm_cpuid_entry2& entry, uint32_t count) {
  constexpr uint32_t kSharedLevel = 3;
  const uint32_t level = entry.eax >> 5 & 7;
  set_field(entry.eax, 14, 12, level >= kSharedLevel ? count - 1 : 0);
}

void describe_topology(kvm_cpuid_entry2& entry, uint32_t index, uint32_t count) {
  switch (entry.function) {
    case kLeafFeatures:
      set_field(entry.ebx, 16, 8, std::bit_ceil(count));
      set_field(entry.ebx, 24, 8, index);
      set_field(entry.edx, 28, 1, count > 1 ? 1 : 0);
      break;
    case kLeafIntelCaches:
      describe_cache_sharing(entry, std::bit_ceil(count));
      set_field(entry.eax, 26, 6, std::bit_ceil(count) - 1);
      break;
    case kLeafAmdCaches:
      describe_cache_sharing(entry, count);
      break;
    case kLeafAmdSizes:
      set_field(entry.ecx, 0, 8, count - 1);
      set_field(entry.ecx, 12, 4, std::bit_width(count - 1));
      break;
    case kLeafAmdTopology:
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

CpuidList entries_of(saved::CpuModel::Reader model) {
  CpuidList list;
  const auto data = model.getKvmCpuidEntries();
  for (size_t offset = 0; offset < data.size(); offset += sizeof(kvm_cpuid_entry2)) {
    list.add(saved_structure<kvm_cpuid_entry2>(
        data.slice(offset, std::min(data.size(), offset + sizeof(kvm_cpuid_entry2)))));
  }
  return list;
}

// KVM's list and the MTRRs, which it omits, in the order in which they must be restored.
std::vector<uint32_t> candidate_msrs(const File& kvm) {
  struct {
    uint32_t count = 1024;
    std::array<uint32_t, 1024> indices{};
  } listed;
  kvm_call(kvm, KVM_GET_MSR_INDEX_LIST, &listed, "list KVM's MSRs");
  std::vector<uint32_t> msrs(listed.indices.begin(), listed.indices.begin() + listed.count);
  std::erase_if(msrs, [](uint32_t msr) {
    const bool old_clock =
        msr == MSR_KVM_WALL_CLOCK || msr == MSR_KVM_SYSTEM_TIME;  // Aliases of the new ones.
    const bool vmx = msr >= 0x480 && msr <= 0x493;
    const bool hyper_v = msr >> 16 == 0x4000;
    return old_clock || vmx || hyper_v || msr == kMsrTscDeadline;
  });
  for (uint32_t variable_range = 0x200; variable_range < 0x210; ++variable_range) {
    msrs.push_back(variable_range);
  }
  msrs.insert(msrs.end(), {0x250, 0x258, 0x259, 0x268, 0x269, 0x26a, 0x26b, 0x26c, 0x26d, 0x26e, 0x26f});
  msrs.insert(msrs.end(), {kMsrMtrrDefaultType, kMsrTscDeadline});
  return msrs;
}

// KVM lists MSRs that a vCPU with our features doesn't have.
bool can_save_and_restore(const File& vcpu, uint32_t msr) {
  MsrList list;
  list.add({msr, 0, 0});
  return kvm_call(vcpu, KVM_GET_MSRS, &list, "read an MSR") == 1 &&
         kvm_call(vcpu, KVM_SET_MSRS, &list, "write an MSR") == 1;
}

kvm_cpuid_entry2 find_leaf(const CpuidList& list, uint32_t leaf, uint32_t subleaf) {
  for (const auto& entry : list.used()) {
    if (entry.function == leaf && entry.index == subleaf) {
      return entry;
    }
  }
  return {};
}

}  // namespace

CpuModel host_cpu_features(const File& kvm) {
  CpuidList cpuid;
  cpuid.count = CpuidList::kCapacity;
  kvm_call(kvm, KVM_GET_SUPPORTED_CPUID, &cpuid, "ask KVM for the CPU's features");
  for (auto& entry : cpuid.used()) {
    choose_features(entry);
  }
  return CpuModel::build([&](auto model) {
    model.setKvmCpuidEntries(data_of(object_bytes(cpuid.entries).first(cpuid.used().size_bytes())));
  });
}

CpuModel host_cpu_model(const File& kvm) {
  const CpuModel features = host_cpu_features(kvm);
  const CpuidList cpuid = cpuid_for_vcpu(*features, 0, 1);
  const File vm(kvm_call(kvm, KVM_CREATE_VM, 0, "create a KVM virtual machine"));
  kvm_call(vm, KVM_CREATE_IRQCHIP, 0, "create the interrupt controllers");
  const File vcpu(kvm_call(vm, KVM_CREATE_VCPU, 0, "create a vCPU"));
  kvm_call(vcpu, KVM_SET_CPUID2, &cpuid, "set the vCPU's features");
  std::vector<uint32_t> msrs = candidate_msrs(kvm);
  std::erase_if(msrs, [&](uint32_t msr) { return !can_save_and_restore(vcpu, msr); });

  return features.with([&](auto model) {
    model.setTscKhz(kvm_call(vcpu, KVM_GET_TSC_KHZ, 0, "read the TSC's rate"));
    model.setMsrIndices(kj::arrayPtr<const uint32_t>(msrs.data(), msrs.size()));
  });
}

bool require_tsc_rate(const File& kvm, uint64_t wanted_khz, uint64_t host_khz) {
  // A host measures its rate anew at each boot, and KVM too takes 250 parts in a million for the same.
  if (std::max(wanted_khz, host_khz) - std::min(wanted_khz, host_khz) <= host_khz / 4000) {
    return false;
  }
  // Without scaling, KVM would accept a higher rate, and make the TSC jump to keep up.
  if (kvm_extension(kvm, KVM_CAP_TSC_CONTROL) == 0) {
    fail(ErrorCode::INCOMPATIBLE, "the guest's TSC runs at ", wanted_khz,
         " kHz, and this host can't scale its ", host_khz, " kHz to that");
  }
  return true;
}

void require_cpu_features(saved::CpuModel::Reader wanted, saved::CpuModel::Reader host) {
  struct Word {
    uint32_t leaf;
    uint32_t subleaf;
    uint32_t kvm_cpuid_entry2::* field;
    const char* name;
  };
  using Entry = kvm_cpuid_entry2;
  constexpr std::array<Word, 12> kFeatureWords = {{{kLeafFeatures, 0, &Entry::ecx, "ECX"},
                                                   {kLeafFeatures, 0, &Entry::edx, "EDX"},
                                                   {kLeafMoreFeatures, 0, &Entry::ebx, "EBX"},
                                                   {kLeafMoreFeatures, 0, &Entry::ecx, "ECX"},
                                                   {kLeafMoreFeatures, 0, &Entry::edx, "EDX"},
                                                   {kLeafMoreFeatures, 1, &Entry::eax, "EAX"},
                                                   {kLeafXsave, 0, &Entry::eax, "EAX"},
                                                   {kLeafXsave, 1, &Entry::eax, "EAX"},
                                                   {KVM_CPUID_FEATURES, 0, &Entry::eax, "EAX"},
                                                   {kLeafAmdFeatures, 0, &Entry::ecx, "ECX"},
                                                   {kLeafAmdFeatures, 0, &Entry::edx, "EDX"},
                                                   {kLeafAmdSizes, 0, &Entry::ebx, "EBX"}}};
  const CpuidList wanted_entries = entries_of(wanted);
  const CpuidList host_entries = entries_of(host);
  std::string missing;
  for (const Word& word : kFeatureWords) {
    const uint32_t lacking = find_leaf(wanted_entries, word.leaf, word.subleaf).*word.field &
                             ~(find_leaf(host_entries, word.leaf, word.subleaf).*word.field);
    if (lacking != 0) {
      missing += concat(missing.empty() ? "" : ", ", std::hex, std::showbase, "CPUID leaf ", word.leaf, ".",
                        word.subleaf, " ", word.name, " bits ", lacking);
    }
  }
  if (!missing.empty()) {
    fail(ErrorCode::INCOMPATIBLE, "this host's CPU lacks features that the guest was given: ", missing);
  }
}

CpuidList cpuid_for_vcpu(saved::CpuModel::Reader model, uint32_t index, uint32_t count) {
  const CpuidList common = entries_of(model);
  CpuidList own;
  for (kvm_cpuid_entry2 entry : common.used()) {
    if (entry.function != kLeafTopology && entry.function != kLeafTopologyV2) {
      describe_topology(entry, index, count);
      own.add(entry);
    } else if (entry.index == 0) {
      add_topology_levels(own, entry.function, index, count);
    }
  }
  return own;
}

}  // namespace ramet::vmm
