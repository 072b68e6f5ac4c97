// Saves and restores one vCPU's MSRs, across kernels that differ in which ones they have.
#pragma once

#include <functional>
#include <optional>

#include "ramet/vmm/cpu/description.h"

namespace ramet::vmm {

class VcpuMsrs {
 public:
  VcpuMsrs(const File& vcpu, CpuModel model) : vcpu_(vcpu), model_(std::move(model)) {}

  // Nothing if KVM doesn't have it.
  [[nodiscard]] std::optional<uint64_t> read(uint32_t index) const;

  // Throws `incompatible` if KVM refuses it.
  void write(uint32_t index, uint64_t value) const;

  void save(saved::Vcpu::Builder state) const;

  // All but the TSC, which must be right already, as must the local APIC.
  void restore(saved::Vcpu::Reader state) const;

 private:
  // KVM stops at an MSR that it refuses. This tells `on_refusal` of each, and goes on behind it.
  void transfer(unsigned long request, std::span<kvm_msr_entry> entries,
                const std::function<void(kvm_msr_entry&)>& on_refusal) const;

  [[nodiscard]] bool can_do_without(const kvm_msr_entry& refused) const;

  const File& vcpu_;
  CpuModel model_;
};

}  // namespace ramet::vmm
