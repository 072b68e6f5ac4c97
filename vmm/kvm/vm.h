// A KVM machine, with its interrupt controllers and its clock.
#pragma once

#include <functional>

#include "ramet/schema/machine.capnp.h"
#include "ramet/vmm/guest_memory.h"

namespace ramet::vmm {

// Sets the level of a device's interrupt line.
using InterruptLine = std::function<void(bool raised)>;

// It has no memory, devices or vCPUs yet, and only this process can use it.
File make_blank_vm(const File& kvm);

// A KVM virtual machine: its memory slots, interrupt controllers and clock.
class KvmVm {
 public:
  KvmVm(File blank, const GuestMemory& memory);

  [[nodiscard]] const File& file() const { return file_; }

  // The line takes effect before the call returns, so no interrupt is ever in flight during a save.
  [[nodiscard]] InterruptLine interrupt_line(uint32_t number) const;

  // Has KVM signal `event` for the guest's writes to this address, without leaving the kernel.
  void signal_writes(uint64_t address, const File& event) const;

  void save(saved::Machine::Builder state) const;

  // After the vCPUs' state.
  void restore(saved::Machine::Reader state) const;

 private:
  File file_;
};

}  // namespace ramet::vmm
