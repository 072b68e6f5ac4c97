// One virtual CPU: its thread, its exits and its saved state.
#pragma once

#include <thread>

#include "ramet/vmm/gate.h"
#include "ramet/vmm/kvm/cpu_model.h"
#include "ramet/vmm/kvm/kick.h"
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
  void restore(saved::Vcpu::Reader state);

 private:
  // Returns whether the guest can go on.
  bool run_until_interrupted(Bus& bus);
  void handle_port_io(Bus& bus);

  void match_tsc_rate(const File& kvm);
  void transfer_msrs(unsigned long request, MsrList& list, const char* action) const;
  [[nodiscard]] kvm_run& shared() const { return *reinterpret_cast<kvm_run*>(shared_.bytes().data()); }

  CpuModel model_;
  File file_;
  Mapping shared_;
  size_t xsave_bytes_;
  bool has_xcrs_;
  Kick kick_;
  std::jthread thread_;
};

}  // namespace ramet::vmm
