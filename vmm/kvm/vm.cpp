#include "ramet/vmm/kvm/vm.h"

#include "ramet/vmm/kvm/ioctl.h"
#include "ramet/vmm/layout.h"

namespace ramet::vmm {
namespace {

constexpr uint32_t kIrqchipCount = 3;

}  // namespace

File make_blank_vm(const File& kvm) {
  return File(kvm_call(kvm, KVM_CREATE_VM, 0, "create a KVM virtual machine"));
}

KvmVm::KvmVm(File blank, const GuestMemory& memory) : file_(std::move(blank)) {
  // Memory comes first: once the irqchip exists, each new slot waits several milliseconds for a grace period.
  uint32_t slot = 0;
  for (const auto& region : memory.regions()) {
    const kvm_userspace_memory_region description{slot++, 0, region.guest_address, region.bytes.size(),
                                                  reinterpret_cast<uintptr_t>(region.bytes.data())};
    kvm_call(file_, KVM_SET_USER_MEMORY_REGION, &description, "give the guest its RAM");
  }
  kvm_call(file_, KVM_SET_TSS_ADDR, layout::kTaskStateSegment, "place the task state segment");
  kvm_call(file_, KVM_CREATE_IRQCHIP, 0, "create the interrupt controllers");
}

InterruptLine KvmVm::interrupt_line(uint32_t number) const {
  return [this, number](bool raised) {
    kvm_irq_level level{};
    level.irq = number;
    level.level = raised ? 1 : 0;
    kvm_call(file_, KVM_IRQ_LINE, &level, "interrupt the guest");
  };
}

void KvmVm::signal_writes(uint64_t address, const File& event) const {
  kvm_ioeventfd description{};
  description.addr = address;
  description.len = sizeof(uint32_t);
  description.fd = event.get();
  kvm_call(file_, KVM_IOEVENTFD, &description, "register a device's doorbell");
}

void KvmVm::save(saved::Machine::Builder state) const {
  auto chips = state.initKvmIrqchips(kIrqchipCount);
  for (uint32_t index = 0; index < kIrqchipCount; ++index) {
    kvm_irqchip chip{};
    chip.chip_id = index;
    kvm_call(file_, KVM_GET_IRQCHIP, &chip, "save an interrupt controller");
    chips.set(index, data_of(object_bytes(chip)));
  }
  kvm_clock_data clock{};
  kvm_call(file_, KVM_GET_CLOCK, &clock, "save the guest's clock");
  state.setClockNanos(clock.clock);
}

void KvmVm::restore(saved::Machine::Reader state) const {
  for (const auto data : state.getKvmIrqchips()) {
    const auto chip = saved_structure<kvm_irqchip>(data);
    kvm_call(file_, KVM_SET_IRQCHIP, &chip, "restore an interrupt controller");
  }
  // Without KVM_CLOCK_REALTIME, the clock goes on where it stopped. A jump would trip the guest's watchdogs.
  kvm_clock_data clock{};
  clock.clock = state.getClockNanos();
  kvm_call(file_, KVM_SET_CLOCK, &clock, "restore the guest's clock");
}

}  // namespace ramet::vmm
