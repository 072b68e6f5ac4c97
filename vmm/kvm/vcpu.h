// One virtual CPU: its thread, its exits and its saved state.
#pragma once

#include <thread>

#include "ramet/vmm/gate.h"
#include "ramet/vmm/kvm/kick.h"
#include "ramet/vmm/kvm/vcpu_msrs.h"
#include "ramet/vmm/kvm/vm.h"

namespace ramet::vmm {

// Why a machine can't go on.
struct Halt {
  enum class Kind { kPowerOff, kReset, kFailure };

  Kind kind;
  std::string reason;
};

// What a vCPU reaches outside RAM. Every vCPU's thread calls it.
class Bus {
 public:
  virtual ~Bus() = default;

  virtual uint8_t read_port(uint16_t port) = 0;
  virtual void write_port(uint16_t port, uint8_t value) = 0;
  virtual void read_mmio(uint64_t address, MutableBytes target) = 0;
  virtual void write_mmio(uint64_t address, Bytes source) = 0;
  virtual void halt(Halt halt) = 0;
};

class Vcpu {
 public:
  Vcpu(const File& kvm, const KvmVm& vm, CpuModel model, uint32_t index, uint32_t count);

  // Starts the thread, which runs the guest while `gate` is open. Dismiss the gate before destroying the
  // vCPU.
  void start(Gate& gate, Bus& bus);

  // Makes the thread leave the guest, with no I/O half done, until allow_entry().
  void force_exit();
  void allow_entry();

  // These need the thread to be parked.
  void prepare_boot();
  void enter_protected_mode(uint32_t entry_point, uint32_t ebx);
  void save(saved::Vcpu::Builder state) const;
  void restore(saved::Vcpu::Reader state, uint64_t tsc_offset);

  // The offset at which the TSC would have this value now, in every vCPU of the machine.
  [[nodiscard]] uint64_t tsc_offset_for(uint64_t tsc) const;

 private:
  // Returns whether the guest can go on.
  bool run_until_interrupted(Bus& bus);
  void handle_port_io(Bus& bus);
  void wait_after_refusal();

  void match_tsc_rate(const File& kvm);
  void transfer_tsc_offset(unsigned long request, uint64_t& offset) const;
  [[nodiscard]] kvm_run& shared() const { return *reinterpret_cast<kvm_run*>(shared_.bytes().data()); }

  CpuModel model_;
  bool is_first_;
  File file_;
  VcpuMsrs msrs_;
  Mapping shared_;
  size_t xsave_bytes_;
  bool has_xcrs_;
  unsigned refusals_ = 0;  // Of KVM_RUN, in a row.
  Kick kick_;
  std::jthread thread_;
};

}  // namespace ramet::vmm
