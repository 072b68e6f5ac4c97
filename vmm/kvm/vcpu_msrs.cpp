#include "ramet/vmm/kvm/vcpu_msrs.h"

#include <algorithm>

#include "ramet/vmm/cpu/msrs.h"

namespace ramet::vmm {
namespace {

[[noreturn]] void fail_for(const kvm_msr_entry& refused) {
  fail(ErrorCode::INCOMPATIBLE, "this host's KVM can't set MSR 0x", std::hex, refused.index, " to 0x",
       refused.data);
}

}  // namespace

std::optional<uint64_t> VcpuMsrs::read(uint32_t index) const {
  kvm_msr_entry entry{index, 0, 0};
  bool is_there = true;
  transfer(KVM_GET_MSRS, {&entry, 1}, [&](kvm_msr_entry& /*refused*/) { is_there = false; });
  return is_there ? std::optional<uint64_t>(entry.data) : std::nullopt;
}

void VcpuMsrs::write(uint32_t index, uint64_t value) const {
  kvm_msr_entry entry{index, 0, value};
  transfer(KVM_SET_MSRS, {&entry, 1}, fail_for);
}

void VcpuMsrs::save(saved::Vcpu::Builder state) const {
  std::vector<kvm_msr_entry> entries;
  for (const uint32_t index : model_->getMsrIndices()) {
    entries.push_back({index, 0, 0});
  }
  // What KVM won't show its host, it has not let the guest write either.
  transfer(KVM_GET_MSRS, entries, [](kvm_msr_entry& refused) { refused.data = 0; });
  auto values = state.initMsrValues(entries.size());
  for (uint32_t position = 0; position < entries.size(); ++position) {
    values.set(position, entries[position].data);
  }
}

void VcpuMsrs::restore(saved::Vcpu::Reader state) const {
  const auto indices = model_->getMsrIndices();
  const auto values = state.getMsrValues();
  if (values.size() != indices.size()) {
    fail(ErrorCode::CORRUPT, "the saved vCPU has ", values.size(), " values for ", indices.size(), " MSRs");
  }
  std::vector<kvm_msr_entry> entries;
  for (uint32_t position = 0; position < indices.size(); ++position) {
    kvm_msr_entry entry{indices[position], 0, values[position]};
    // A timer that fired during the save may read as zero and not yet be in the APIC. Once too often is
    // harmless.
    if (entry.index == msr::kTscDeadline && entry.data == 0) {
      entry.data = saved_msr(*model_, state, msr::kTsc);
    }
    if (entry.index != msr::kTsc) {
      entries.push_back(entry);
    }
  }
  transfer(KVM_SET_MSRS, entries, [this](const kvm_msr_entry& refused) {
    if (!can_do_without(refused)) {
      fail_for(refused);
    }
  });
}

// Nothing is lost if the MSR is still as after a reset, or if the guest's CPU doesn't have it. The first
// release saved every MSR that its host listed.
bool VcpuMsrs::can_do_without(const kvm_msr_entry& refused) const {
  return refused.data == read(refused.index).value_or(0) ||
         std::ranges::count(msrs_of(CpuDescription::of(*model_)), refused.index) == 0;
}

void VcpuMsrs::transfer(unsigned long request, std::span<kvm_msr_entry> entries,
                        const std::function<void(kvm_msr_entry&)>& on_refusal) const {
  while (!entries.empty()) {
    MsrList list;
    std::ranges::for_each(entries, [&](const kvm_msr_entry& entry) { list.add(entry); });
    const auto done = static_cast<size_t>(kvm_call(vcpu_, request, &list, "reach the vCPU's MSRs"));
    std::copy_n(list.entries.begin(), done, entries.begin());
    if (done == entries.size()) {
      return;
    }
    on_refusal(entries[done]);
    entries = entries.subspan(done + 1);
  }
}

}  // namespace ramet::vmm
