#include "ramet/vmm/kvm/vcpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "ramet/vmm/cpu/msrs.h"
#include "ramet/vmm/cpu/topology.h"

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
      is_first_(index == 0),
      file_(kvm_call(vm.file(), KVM_CREATE_VCPU, uint64_t{index}, "create a vCPU")),
      msrs_(file_, model_),
      shared_(kvm_call(kvm, KVM_GET_VCPU_MMAP_SIZE, 0, "query KVM"), MAP_SHARED, file_.get()),
      xsave_bytes_(std::max<size_t>(sizeof(kvm_xsave), kvm_extension(vm.file(), KVM_CAP_XSAVE2))),
      has_xcrs_(kvm_extension(kvm, KVM_CAP_XCRS) > 0) {
  // A child that inherited this mapping would keep the whole KVM machine alive.
  check(::madvise(shared_.bytes().data(), shared_.bytes().size(), MADV_DONTFORK), "keep a vCPU from forks");
  match_tsc_rate(kvm);
  const CpuidList cpuid = cpuid_for_vcpu(CpuDescription::of(*model_), index, count);
  kvm_call(file_, KVM_SET_CPUID2, &cpuid, "set the vCPU's features");
}

void Vcpu::match_tsc_rate(const File& kvm) {
  const uint64_t wanted_khz = model_->getTscKhz();
  const uint64_t host_khz = kvm_call(file_, KVM_GET_TSC_KHZ, 0, "read the TSC's rate");
  // A host measures its rate anew at each boot, and KVM too takes 250 parts in a million for the same.
  if (std::max(wanted_khz, host_khz) - std::min(wanted_khz, host_khz) <= host_khz / 4000) {
    return;
  }
  // Without scaling, KVM would accept a higher rate, and make the TSC jump to keep up.
  if (kvm_extension(kvm, KVM_CAP_TSC_CONTROL) == 0 || ::ioctl(file_.get(), KVM_SET_TSC_KHZ, wanted_khz) < 0) {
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
      wait_after_refusal();
      return true;
    }
    check(result, "run the guest");
    refusals_ = 0;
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

// KVM answers EAGAIN when a secondary CPU is woken from its wait for the first. But newer kernels also start
// a thread at a machine's first run, and answer the same to every vCPU for as long as the host refuses that.
void Vcpu::wait_after_refusal() {
  constexpr unsigned kMaxRefusals = 1000;
  if (is_first_ && ++refusals_ == kMaxRefusals) {
    fail(ErrorCode::NO_CAPACITY,
         "KVM can't start a thread for the guest: the host, or the node's cgroup or user, is at its limit on "
         "tasks");
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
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
  msrs_.write(msr::kMtrrDefaultType, kEnabledWriteBack);
  msrs_.write(msr::kMiscEnable, msrs_.read(msr::kMiscEnable).value_or(0) | kFastStrings);
  if (std::ranges::count(CpuDescription::of(*model_).msrs, msr::kArchCapabilities) > 0) {
    msrs_.write(msr::kArchCapabilities, model_->getArchCapabilities());
  }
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
  msrs_.save(state);

  // Last, because the calls above may turn a pending event into an injected one.
  kvm_vcpu_events events{};
  state.setKvmVcpuEvents(fetch(file_, KVM_GET_VCPU_EVENTS, events, "save the pending events"));
}

void Vcpu::restore(saved::Vcpu::Reader state, uint64_t tsc_offset) {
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
  transfer_tsc_offset(KVM_SET_DEVICE_ATTR, tsc_offset);
  msrs_.restore(state);
  put<kvm_vcpu_events>(file_, KVM_SET_VCPU_EVENTS, state.getKvmVcpuEvents(), "restore the pending events");
  // Tells the guest's lockup detectors that it was paused. It fails for a guest that doesn't use kvmclock.
  ::ioctl(file_.get(), KVM_KVMCLOCK_CTRL, 0);
}

// A write to the TSC's MSR won't do: within a second of the present value, KVM may take it as a request to
// synchronize the vCPUs, and ignore the value.
uint64_t Vcpu::tsc_offset_for(uint64_t tsc) const {
  uint64_t offset = 0;
  transfer_tsc_offset(KVM_GET_DEVICE_ATTR, offset);
  return offset + tsc - msrs_.read(msr::kTsc).value_or(0);
}

void Vcpu::transfer_tsc_offset(unsigned long request, uint64_t& offset) const {
  const kvm_device_attr attribute{0, KVM_VCPU_TSC_CTRL, KVM_VCPU_TSC_OFFSET,
                                  reinterpret_cast<uintptr_t>(&offset)};
  kvm_call(file_, request, &attribute, "reach the TSC's offset");
}

}  // namespace ramet::vmm
