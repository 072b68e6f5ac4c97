// Chooses and checks the CPU that a guest sees.
#pragma once

#include "ramet/schema/machine.capnp.h"
#include "ramet/vmm/kvm/ioctl.h"

namespace ramet::vmm {

// The CPU that a guest is offered. It is fixed at boot, and travels with every snapshot.
using CpuModel = Message<saved::CpuModel>;

constexpr uint32_t kMsrTsc = 0x10;
constexpr uint32_t kMsrMiscEnable = 0x1a0;
constexpr uint32_t kMsrMtrrDefaultType = 0x2ff;
constexpr uint32_t kMsrTscDeadline = 0x6e0;

// All that this host's KVM offers and that a snapshot can carry.
CpuModel host_cpu_model(const File& kvm);

// Its CPUID entries alone, which take no KVM machine to find.
CpuModel host_cpu_features(const File& kvm);

// Throws `incompatible`, naming what the host lacks.
void require_cpu_features(saved::CpuModel::Reader wanted, saved::CpuModel::Reader host);

// Returns whether the host must scale its TSC for this, and throws `incompatible` if it can't.
bool require_tsc_rate(const File& kvm, uint64_t wanted_khz, uint64_t host_khz);

// The model as one vCPU sees it: a core without siblings, in one package of `count`.
CpuidList cpuid_for_vcpu(saved::CpuModel::Reader model, uint32_t index, uint32_t count);

}  // namespace ramet::vmm
