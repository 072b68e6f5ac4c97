// The floor under a fork: only the kernel's part. It boots the freestanding guest, has it dirty all its RAM,
// and then stops the vCPU, saves it, calls fork() and resumes. The child forks COUNT more, and each builds a
// KVM machine and restores.
//
//   ramet-bare-fork GUEST BYTES COUNT
//
// It prints nanoseconds: the pause, and the time until all forks run. Of Ramet's code it uses only the
// loader, before anything is timed.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <iostream>
#include <thread>

#include "ramet/vmm/boot/pvh.h"
#include "ramet/vmm/kvm/ioctl.h"
#include "ramet/vmm/layout.h"

namespace ramet::vmm {
namespace {

using Clock = std::chrono::steady_clock;

template <typename Argument>
int call(const File& target, unsigned long request, Argument argument) {
  return kvm_call(target, request, argument, "call KVM");
}

struct State {
  kvm_mp_state mp_state{};
  kvm_regs general{};
  kvm_sregs special{};
  std::array<uint8_t, sizeof(kvm_xsave)> xsave{};
  kvm_lapic_state lapic{};
  kvm_vcpu_events events{};
  kvm_irqchip pic{};
};

struct Kernel {
  Kernel(const File& kvm, const GuestMemory& memory, const CpuidList& cpuid)
      : vm(call(kvm, KVM_CREATE_VM, 0)) {
    uint32_t number = 0;
    for (const auto& [address, bytes] : memory.regions()) {
      const kvm_userspace_memory_region slot{number++, 0, address, bytes.size(),
                                             reinterpret_cast<uintptr_t>(bytes.data())};
      call(vm, KVM_SET_USER_MEMORY_REGION, &slot);
    }
    call(vm, KVM_CREATE_IRQCHIP, 0);
    vcpu = File(call(vm, KVM_CREATE_VCPU, 0));
    call(vcpu, KVM_SET_CPUID2, &cpuid);
  }

  [[nodiscard]] State save() const {
    State state;
    call(vcpu, KVM_GET_MP_STATE, &state.mp_state);
    call(vcpu, KVM_GET_REGS, &state.general);
    call(vcpu, KVM_GET_SREGS, &state.special);
    call(vcpu, KVM_GET_XSAVE, &state.xsave);
    call(vcpu, KVM_GET_LAPIC, &state.lapic);
    call(vcpu, KVM_GET_VCPU_EVENTS, &state.events);
    call(vm, KVM_GET_IRQCHIP, &state.pic);
    return state;
  }

  void restore(const State& state) const {
    call(vcpu, KVM_SET_MP_STATE, &state.mp_state);
    call(vcpu, KVM_SET_REGS, &state.general);
    call(vcpu, KVM_SET_SREGS, &state.special);
    call(vcpu, KVM_SET_XSAVE, &state.xsave);
    call(vcpu, KVM_SET_LAPIC, &state.lapic);
    call(vcpu, KVM_SET_VCPU_EVENTS, &state.events);
    call(vm, KVM_SET_IRQCHIP, &state.pic);
  }

  File vm;
  File vcpu;
};

class BareVm {
 public:
  BareVm(const char* guest, uint64_t memory_bytes)
      : memory_(memory_bytes),
        kernel_(kvm_, memory_, supported_cpuid()),
        shared_(call(kvm_, KVM_GET_VCPU_MMAP_SIZE, 0), MAP_SHARED, kernel_.vcpu.get()) {
    State state = kernel_.save();
    state.general.rip = prepare_pvh_boot(memory_, {File::open(guest), {}, ""}, 1);
    state.general.rbx = layout::kStartInfo;
    state.special.cr0 = 1;
    state.special.cs = {0, UINT32_MAX, 0x08, 0xb, 1, 0, 1, 1, 0, 1, 0, 0, 0};
    state.special.ds = state.special.es =
        state.special.ss = {0, UINT32_MAX, 0x10, 3, 1, 0, 1, 1, 0, 1, 0, 0, 0};
    kernel_.restore(state);
    ::signal(SIGRTMIN, [](int /*signal*/) {});
    std::thread thread([this] { run(); });
    thread_ = thread.native_handle();
    thread.detach();
    lines_.wait(0);
  }

  void write_pass() {
    const int lines = lines_;
    command_ = 'w';
    for (const uint32_t level : {1, 0}) {
      const kvm_irq_level line{{layout::kSerialIrq}, level};
      call(kernel_.vm, KVM_IRQ_LINE, &line);
    }
    lines_.wait(lines);
  }

  // Returns the pause, and the time until all forks run.
  std::pair<Clock::duration, Clock::duration> fork(int count) {
    Pipe running = make_pipe();
    const auto start = Clock::now();
    shared().immediate_exit = 1;
    ::pthread_kill(thread_, SIGRTMIN);
    parked_.wait(false);
    const State state = kernel_.save();
    keeper_ = check(::fork(), "fork");
    if (keeper_ == 0) {
      keep(state, count, running.write_end);
    }
    const auto pause = Clock::now() - start;
    shared().immediate_exit = 0;
    parked_ = false;
    parked_.notify_all();

    running.write_end = {};
    for (char byte = 0; count > 0; --count) {
      check(::read(running.read_end.get(), &byte, 1) - 1, "hear from a fork");
    }
    return {pause, Clock::now() - start};
  }

  void end_forks() const {
    ::kill(keeper_, SIGKILL);
    while (::wait(nullptr) > 0) {
    }
  }

 private:
  const CpuidList& supported_cpuid() {
    cpuid_.count = CpuidList::kCapacity;
    call(kvm_, KVM_GET_SUPPORTED_CPUID, &cpuid_);
    return cpuid_;
  }

  [[nodiscard]] kvm_run& shared() const { return *reinterpret_cast<kvm_run*>(shared_.bytes().data()); }

  [[noreturn]] void keep(const State& state, int count, const File& running) const {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (; count > 0; --count) {
      if (check(::fork(), "fork") == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        const Kernel own(kvm_, memory_, cpuid_);
        own.restore(state);
        check(::write(running.get(), "", 1), "report");
        ::_exit(call(own.vcpu, KVM_RUN, 0));
      }
    }
    ::_exit(::pause());
  }

  [[noreturn]] void run() {
    for (;;) {
      if (::ioctl(kernel_.vcpu.get(), KVM_RUN, 0) < 0) {
        check(errno == EINTR ? 0 : -1, "run the guest");
        parked_ = true;
        parked_.notify_all();
        parked_.wait(true);
        continue;
      }
      if (shared().exit_reason != KVM_EXIT_IO) {
        fail(ErrorCode::GUEST_FAILED, "KVM exit ", shared().exit_reason);
      }
      uint8_t& data = shared_.bytes()[shared().io.data_offset];
      if (shared().io.direction == KVM_EXIT_IO_IN) {
        data =
            shared().io.port == layout::kSerialPort ? command_.exchange(0) : std::min<uint8_t>(command_, 1);
      } else if (data == '\n') {
        ++lines_;
        lines_.notify_all();
      }
    }
  }

  File kvm_ = File::open("/dev/kvm", O_RDWR);
  GuestMemory memory_;
  CpuidList cpuid_;
  Kernel kernel_;
  Mapping shared_;
  pthread_t thread_{};
  std::atomic<bool> parked_ = false;
  std::atomic<uint8_t> command_ = 0;
  std::atomic<int> lines_ = 0;
  pid_t keeper_ = 0;
};

}  // namespace
}  // namespace ramet::vmm

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: ramet-bare-fork GUEST BYTES COUNT\n";
    return 2;
  }
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  ramet::vmm::BareVm vm(argv[1], std::stoull(argv[2]));
  vm.write_pass();
  const auto [pause, all_running] = vm.fork(std::stoi(argv[3]));
  std::cout << pause.count() << "\n" << all_running.count() << std::endl;
  vm.end_forks();
  // The vCPU's thread still runs.
  ::_exit(0);
}
