#include "ramet/vmm/kvm/host_cpu.h"

#include <cpuid.h>

#include "ramet/schema/size.h"
#include "ramet/vmm/cpu/features.h"
#include "ramet/vmm/cpu/model.h"
#include "ramet/vmm/cpu/msrs.h"
#include "ramet/vmm/kvm/vcpu.h"

namespace ramet::vmm {
namespace {

struct ScratchVm {
  explicit ScratchVm(const File& kvm) : vm(make_blank_vm(kvm), memory) {}

  GuestMemory memory{kHugePageBytes};
  KvmVm vm;
};

// A scratch machine lacks the RAM that these point to.
Message<saved::Vcpu> without_paravirtual_msrs(saved::CpuModel::Reader model, saved::Vcpu::Reader vcpu) {
  return Message<saved::Vcpu>(vcpu).with([&](saved::Vcpu::Builder root) {
    const auto indices = model.getMsrIndices();
    auto values = root.getMsrValues();
    for (uint32_t position = 0; position < std::min(indices.size(), values.size()); ++position) {
      values.set(position, msr::is_paravirtual(indices[position]) ? 0 : values[position]);
    }
  });
}

}  // namespace

CpuDescription ask_for_offer(const File& kvm) {
  CpuidList cpuid;
  cpuid.count = CpuidList::kCapacity;
  kvm_call(kvm, KVM_GET_SUPPORTED_CPUID, &cpuid, "ask KVM for the CPU's features");
  CpuDescription offer;
  offer.cpuid.assign(cpuid.used().begin(), cpuid.used().end());

  // KVM emulates these two everywhere, but not every version lists them.
  feature("the TSC deadline timer").add_to(offer);
  feature("a hypervisor").add_to(offer);

  MsrList capabilities;
  capabilities.add({msr::kArchCapabilities, 0, 0});
  if (kvm_call(kvm, KVM_GET_MSRS, &capabilities, "ask KVM for the CPU's immunities") == 1) {
    offer.arch_capabilities = capabilities.entries[0].data;
  }
  return offer;
}

CpuModel choose_cpu_model(const File& kvm, const File& vm, saved::CpuKind kind) {
  CpuDescription offer = ask_for_offer(kvm);
  // KVM leaves the CPU's name out.
  for (uint32_t part = leaf::kBrand; part < leaf::kBrand + leaf::kBrandLeaves; ++part) {
    CpuidEntry& entry = offer.entry(part);
    ::__get_cpuid(part, &entry.eax, &entry.ebx, &entry.ecx, &entry.edx);
  }
  return choose_cpu(offer, kind).to_model(kvm_call(vm, KVM_GET_TSC_KHZ, 0, "read the TSC's rate"));
}

void try_to_boot(const File& kvm, saved::CpuKind kind) {
  const ScratchVm scratch(kvm);
  Vcpu(kvm, scratch.vm, choose_cpu_model(kvm, scratch.vm.file(), kind), 0, 1).prepare_boot();
}

void try_to_restore(const File& kvm, saved::Machine::Reader machine) {
  if (machine.getVcpus().size() == 0) {
    fail(ErrorCode::CORRUPT, "the saved machine has no vCPU");
  }
  const ScratchVm scratch(kvm);
  Vcpu vcpu(kvm, scratch.vm, CpuModel(machine.getCpuModel()), 0, 1);
  vcpu.restore(*without_paravirtual_msrs(machine.getCpuModel(), machine.getVcpus()[0]), 0);
}

}  // namespace ramet::vmm
