#include "ramet/vmm/kvm/vcpu.h"
#include "ramet/node/host.h"
#include "ramet/tests/testing.h"
#include "ramet/vmm/cpu/msrs.h"
#include "ramet/vmm/kvm/host_cpu.h"

namespace ramet::testing {
namespace {

constexpr uint32_t kNoSuchMsr = 0x4b564dff;
constexpr uint32_t kSyscallEntry = 0xc0000082;

// A vCPU that never runs.
struct Scratch {
  // With one more MSR in its model, if that is not zero.
  explicit Scratch(uint32_t extra_msr = 0) {
    auto cpu = vmm::CpuDescription::of(*model);
    cpu.msrs.insert(cpu.msrs.begin(), extra_msr == 0 ? 0 : 1, extra_msr);
    model = cpu.to_model(model->getTscKhz());
    vcpu.emplace(kvm, vm, model, 0, 1);
  }

  [[nodiscard]] Message<saved::Vcpu> save() const {
    return Message<saved::Vcpu>::build([&](auto root) { vcpu->save(root); });
  }

  [[nodiscard]] uint64_t read(uint32_t msr) const { return vmm::saved_msr(*model, *save(), msr); }

  void restore_with(uint32_t msr, uint64_t value) {
    const auto msrs = vmm::CpuDescription::of(*model).msrs;
    const auto state = save().with(
        [&](auto root) { root.getMsrValues().set(std::ranges::find(msrs, msr) - msrs.begin(), value); });
    vcpu->restore(*state, vcpu->tsc_offset_for(vmm::saved_msr(*model, *state, vmm::msr::kTsc)));
  }

  File kvm = File::open("/dev/kvm", O_RDWR);
  vmm::GuestMemory memory{kHugePageBytes};
  vmm::KvmVm vm{vmm::make_blank_vm(kvm), memory};
  vmm::CpuModel model = vmm::choose_cpu_model(kvm, vm.file(), saved::CpuKind::HOST);
  std::optional<vmm::Vcpu> vcpu;
};

TEST_CASE("A vCPU is restored and saved again without an MSR that its guest never had", "[vcpu]") {
  if (!has_kvm_or_skips()) {
    return;
  }
  Scratch scratch(kNoSuchMsr);
  scratch.restore_with(kNoSuchMsr, 7);
  scratch.restore_with(kSyscallEntry, 0x1000);
  CHECK(scratch.read(kSyscallEntry) == 0x1000);
}

TEST_CASE("An MSR that a guest has, and whose value KVM refuses, is named", "[vcpu]") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const Failure failure = failure_of([] { Scratch().restore_with(vmm::msr::kMtrrDefaultType, 0xffff); });
  CHECK(failure.code == ErrorCode::INCOMPATIBLE);
  CHECK(failure.message == containing("MSR 0x2ff to 0xffff"));
}

TEST_CASE("The TSC goes on from its saved value, also if that is within a second of the new vCPU's",
          "[vcpu]") {
  if (!holds_or_skips(probe_kvm("/dev/kvm").kind == KvmSupport::Kind::kHardware,
                      "a software KVM shows its guests the host's TSC; scripts/hosts runs this test")) {
    return;
  }
  Scratch scratch;
  const uint64_t second = uint64_t{1000} * scratch.model->getTscKhz();
  // Some kernels take only the first write of the MSR at its word, and others none.
  for (const uint64_t ahead : {second / 2, second / 2, 1000 * second}) {
    const uint64_t wanted = scratch.read(vmm::msr::kTsc) + ahead;
    scratch.restore_with(vmm::msr::kTsc, wanted);
    const uint64_t tsc = scratch.read(vmm::msr::kTsc);
    CHECK(tsc >= wanted);
    CHECK(tsc < wanted + 100 * second);
  }
}

}  // namespace
}  // namespace ramet::testing
