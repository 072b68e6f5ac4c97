// Asks this host's KVM what it offers guests, and tries a saved CPU on it.
#pragma once

#include "ramet/vmm/cpu/description.h"

namespace ramet::vmm {

CpuDescription ask_for_offer(const File& kvm);

// The CPU of a guest that boots now, in this KVM machine.
CpuModel choose_cpu_model(const File& kvm, const File& vm, saved::CpuKind kind);

// These make a scratch vCPU, and throw what a boot or a restore would. The machine needs only its model and
// its first vCPU.
void try_to_boot(const File& kvm, saved::CpuKind kind);
void try_to_restore(const File& kvm, saved::Machine::Reader machine);

}  // namespace ramet::vmm
