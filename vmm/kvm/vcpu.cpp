#include "ramet/vmm/kvm/vcpu.h"

#include <sys/mman.h>

#include <atomic>

namespace ramet::vmm {
namespace {

template <typename Structure>
capnp::Data::Reader fetch(const File& vcpu, unsigned long request, Structure& structure, const char* action) {
  kvm_call(vcpu, request, &structure, action);
  return data_of(object_bytes(structure));
}

template <typename Structure>
void put(const File& vcpu, unsigned long request, capnp::Data::Reader data, const char* action) {
  const auto structure = saved_structure<Structure>(data);
  kvm_call(vcpu, request, &structure, action);
}

kvm_segment flat_segment(uint16_t selector, uint8_t type) {
  kvm_segment segment{};
  segment.limit = UINT32_MAX;
  segment.selector = selector;
  segment.type = type;
  segment.present = segment.db = segment.s = segment.g = 1;
  return segment;
}

}  // namespace

Vcpu::Vcpu(const File& kvm, const KvmVm& vm, CpuModel model, uint32_t index, uint32_t count)
    : model_(std::move(model)),
      file_(kvm_call(vm.file(), KVM_CREATE_VCPU, uint64_t{index}, "create a vCPU")),
      shared_(kvm_call(kvm, KVM_GET_VCPU_MMAP_SIZE, 0, "query KVM"), MAP_SHARED, file_.get()),
      xsave_bytes_(std::max<size_t>(sizeof(kvm_xsave), kvm_extension(vm.file(), KVM_CAP_XSAVE2))),
      has_xcrs_(kvm_extension(kvm, KVM_CAP_XCRS) > 0) {
  // A child that inherited this mapping would keep the whole KVM machine alive.
  check(::madvise(shared_.bytes().data(), shared_.bytes().size(), MADV_DONTFORK), "keep a vCPU from forks");
  match_tsc_rate(kvm);
  const CpuidList cpuid = cpuid_for_vcpu(*model_, index, count);
  kvm_call(file_, KVM_SET_CPUID2, &cpuid, "set the vCPU's features");
}

void Vcpu::match_tsc_rate(const File& kvm) {
  const uint64_t wanted_khz = model_->getTscKhz();
  const uint64_t host_khz = kvm_call(file_, KVM_GET_TSC_KHZ, 0, "read the TSC's rate");
  if (require_tsc_rate(kvm, wanted_khz, host_khz) && ::ioctl(file_.get(), KVM_SET_TSC_KHZ, wanted_khz) < 0) {
    fail(ErrorCode::INCOMPATIBLE, "the guest's TSC runs at ", wanted_khz,
         " kHz, and this host can't scale its ", host_khz, " kHz to that");
  }
}

void Vcpu::start(Gate& gate, Bus& bus) {
  thread_ = gate.start_worker([this, &gate, &bus] {
    for (bool going = true; going && gate.enter(); gate.leave()) {
      try {
        kick_.aim_at_this_thread();
        going = run_until_interrupted(bus);
      } catch (...) {
        bus.halt({Halt::Kind::kFailure, current_failure().message});
        going = false;
      }
    }
  });
}

void Vcpu::force_exit() {
  // An I/O exit completes only in the next KVM_RUN, which with this flag returns right after it.
  std::atomic_ref(shared().immediate_exit).store(1);
  kick_.send();
}

void Vcpu::allow_entry() {
  std::atomic_ref(shared().immediate_exit).store(0);
}

bool Vcpu::run_until_interrupted(Bus& bus) {
  kvm_run& run = shared();
  for (;;) {
    const int result = ::ioctl(file_.get(), KVM_RUN, 0);
    if (result < 0 && errno == EINTR) {
      return true;
    }
    if (result < 0 && errno == EAGAIN) {
      continue;  // A secondary CPU was woken from its wait for the first.
    }
    check(result, "run the guest");
    switch (run.exit_reason) {
      case KVM_EXIT_IO:
        handle_port_io(bus);
        break;
      case KVM_EXIT_MMIO:
        if (run.mmio.is_write != 0) {
          bus.write_mmio(run.mmio.phys_addr, {run.mmio.data, run.mmio.len});
        } else {
          bus.read_mmio(run.mmio.phys_addr, {run.mmio.data, run.mmio.len});
        }
        break;
      case KVM_EXIT_SHUTDOWN:  // A triple fault.
        bus.halt({Halt::Kind::kReset, ""});
        return false;
      case KVM_EXIT_FAIL_ENTRY:
        fail(ErrorCode::GUEST_FAILED, "the CPU refused to enter the guest, for reason 0x", std::hex,
             run.fail_entry.hardware_entry_failure_reason);
      case KVM_EXIT_INTERNAL_ERROR:
        fail(ErrorCode::GUEST_FAILED, "KVM can't run the guest's code (internal error ",
             run.internal.suberror, "); `ramet doctor` says whether it can run Linux");
      default:
        fail(ErrorCode::GUEST_FAILED, "the guest stopped with KVM exit reason ", run.exit_reason);
    }
  }
}

void Vcpu::handle_port_io(Bus& bus) {
  const auto& io = shared().io;
  const MutableBytes data = shared_.bytes().subspan(io.data_offset, size_t{io.size} * io.count);
  for (size_t index = 0; index < data.size(); ++index) {
    const auto port = static_cast<uint16_t>(io.port + index % io.size);
    if (io.direction == KVM_EXIT_IO_IN) {
      data[index] = bus.read_port(port);
    } else {
      bus.write_port(port, data[index]);
    }
  }
}

void Vcpu::prepare_boot() {
  // What firmware would do: without it, RAM is uncached and string instructions are slow.
  constexpr uint64_t kEnabledWriteBack = 0x806;
  constexpr uint64_t kFastStrings = 1;
  MsrList list;
  list.add({kMsrMtrrDefaultType, 0, 0});
  list.add({kMsrMiscEnable, 0, 0});
  transfer_msrs(KVM_GET_MSRS, list, "read");
  list.entries[0].data = kEnabledWriteBack;
  list.entries[1].data |= kFastStrings;
  transfer_msrs(KVM_SET_MSRS, list, "set");
}

void Vcpu::enter_protected_mode(uint32_t entry_point, uint32_t ebx) {
  constexpr uint8_t kCode = 0xb;
  constexpr uint8_t kData = 0x3;
  constexpr uint8_t kBusyTask = 0xb;
  constexpr uint64_t kProtectionEnable = 1;
  kvm_sregs special{};
  kvm_call(file_, KVM_GET_SREGS, &special, "read the segment registers");
  special.cs = flat_segment(0x08, kCode);
  special.ds = special.es = special.fs = special.gs = special.ss = flat_segment(0x10, kData);
  special.tr = {};
  special.tr.limit = 0x67;
  special.tr.selector = 0x18;
  special.tr.type = kBusyTask;
  special.tr.present = 1;
  special.cr0 = kProtectionEnable;
  kvm_call(file_, KVM_SET_SREGS, &special, "set the segment registers");

  kvm_regs general{};
  general.rip = entry_point;
  general.rbx = ebx;
  general.rflags = 2;  // The bit that is always set.
  kvm_call(file_, KVM_SET_REGS, &general, "set the registers");
}

void Vcpu::save(saved::Vcpu::Builder state) const {
  // First, because it makes KVM accept pending startup interrupts, which changes the rest.
  kvm_mp_state mp_state{};
  state.setKvmMpState(fetch(file_, KVM_GET_MP_STATE, mp_state, "save the vCPU's run state"));
  kvm_regs general{};
  state.setKvmRegs(fetch(file_, KVM_GET_REGS, general, "save the registers"));
  kvm_sregs special{};
  state.setKvmSregs(fetch(file_, KVM_GET_SREGS, special, "save the segment registers"));
  kvm_call(file_, xsave_bytes_ > sizeof(kvm_xsave) ? KVM_GET_XSAVE2 : KVM_GET_XSAVE,
           state.initKvmXsave(xsave_bytes_).begin(), "save the vector registers");
  if (has_xcrs_) {
    kvm_xcrs xcrs{};
    state.setKvmXcrs(fetch(file_, KVM_GET_XCRS, xcrs, "save the extended control registers"));
  }
  kvm_debugregs debug{};
  state.setKvmDebugregs(fetch(file_, KVM_GET_DEBUGREGS, debug, "save the debug registers"));
  kvm_lapic_state lapic{};
  state.setKvmLapicState(fetch(file_, KVM_GET_LAPIC, lapic, "save the local APIC"));

  MsrList msrs;
  for (const uint32_t index : model_->getMsrIndices()) {
    msrs.add({index, 0, 0});
  }
  transfer_msrs(KVM_GET_MSRS, msrs, "save");
  auto values = state.initMsrValues(msrs.count);
  for (uint32_t position = 0; position < msrs.count; ++position) {
    values.set(position, msrs.entries[position].data);
  }

  // Last, because the calls above may turn a pending event into an injected one.
  kvm_vcpu_events events{};
  state.setKvmVcpuEvents(fetch(file_, KVM_GET_VCPU_EVENTS, events, "save the pending events"));
}

void Vcpu::restore(saved::Vcpu::Reader state) {
  put<kvm_mp_state>(file_, KVM_SET_MP_STATE, state.getKvmMpState(), "restore the vCPU's run state");
  put<kvm_regs>(file_, KVM_SET_REGS, state.getKvmRegs(), "restore the registers");
  put<kvm_sregs>(file_, KVM_SET_SREGS, state.getKvmSregs(), "restore the segment registers");
  // KVM reads as many bytes as this host's area has, whatever the size of the saved one.
  std::vector<uint8_t> xsave(state.getKvmXsave().begin(), state.getKvmXsave().end());
  xsave.resize(std::max(xsave.size(), xsave_bytes_));
  kvm_call(file_, KVM_SET_XSAVE, xsave.data(), "restore the vector registers");
  if (has_xcrs_ && state.hasKvmXcrs()) {
    put<kvm_xcrs>(file_, KVM_SET_XCRS, state.getKvmXcrs(), "restore the extended control registers");
  }
  put<kvm_debugregs>(file_, KVM_SET_DEBUGREGS, state.getKvmDebugregs(), "restore the debug registers");
  put<kvm_lapic_state>(file_, KVM_SET_LAPIC, state.getKvmLapicState(), "restore the local APIC");

  const auto indices = model_->getMsrIndices();
  const auto values = state.getMsrValues();
  if (values.size() != indices.size()) {
    fail(ErrorCode::CORRUPT, "the saved vCPU has ", values.size(), " values for ", indices.size(), " MSRs");
  }
  MsrList msrs;
  uint64_t tsc = 0;
  for (uint32_t position = 0; position < indices.size(); ++position) {
    tsc = indices[position] == kMsrTsc ? values[position] : tsc;
    // A timer that fired during the save may read as zero and not yet be in the APIC. Once too often is
    // harmless.
    const bool may_be_lost = indices[position] == kMsrTscDeadline && values[position] == 0;
    msrs.add({indices[position], 0, may_be_lost ? tsc : values[position]});
  }
  transfer_msrs(KVM_SET_MSRS, msrs, "restore");

  put<kvm_vcpu_events>(file_, KVM_SET_VCPU_EVENTS, state.getKvmVcpuEvents(), "restore the pending events");
  // Tells the guest's lockup detectors that it was paused. It fails for a guest that doesn't use kvmclock.
  ::ioctl(file_.get(), KVM_KVMCLOCK_CTRL, 0);
}

void Vcpu::transfer_msrs(unsigned long request, MsrList& list, const char* action) const {
  const auto done = static_cast<uint32_t>(kvm_call(file_, request, &list, "reach the vCPU's MSRs"));
  if (done < list.count) {
    fail(ErrorCode::INCOMPATIBLE, "this host's KVM can't ", action, " MSR 0x", std::hex,
         list.entries[done].index);
  }
}

}  // namespace ramet::vmm
