// A whole machine: its RAM, its vCPUs and its devices, booted or restored.
#pragma once

#include <chrono>
#include <memory>

#include "ramet/vmm/boot/pvh.h"
#include "ramet/vmm/devices/balloon.h"
#include "ramet/vmm/devices/block.h"
#include "ramet/vmm/devices/entropy.h"
#include "ramet/vmm/devices/net.h"
#include "ramet/vmm/devices/serial.h"
#include "ramet/vmm/devices/virtio_mmio.h"
#include "ramet/vmm/devices/vsock.h"
#include "ramet/vmm/kvm/vcpu.h"
#include "ramet/vmm/memory_loader.h"

namespace ramet::vmm {

using MachineState = Message<saved::Machine>;

// What outlasts a reboot, and passes from a VM to its forks.
struct Chassis {
  File kvm;
  File userfaultfd;  // Optional: the device.
  File blank_vm;     // Optional: made ahead, for the first machine.
  uint32_t cpus;
  saved::CpuKind cpu_kind;  // For each boot.
  GuestMemory memory;
  uint64_t disk_bytes;
  BootFiles boot;
  MemoryLoader loader{};

  [[nodiscard]] std::vector<int> descriptors() const {
    std::vector<int> all = loader.descriptors();
    all.insert(all.end(),
               {kvm.get(), userfaultfd.get(), blank_vm.get(), boot.kernel.get(), boot.initramfs.get()});
    return all;
  }
};

struct Traffic {
  uint64_t disk_read_bytes = 0;
  uint64_t disk_written_bytes = 0;
  uint64_t received_bytes = 0;
  uint64_t sent_bytes = 0;
};

// vCPUs and devices, from a boot or a restore until the guest halts. It starts paused.
class Machine final : private Bus {
 public:
  // Called once, on a vCPU's thread.
  using HaltHandler = std::function<void(Halt)>;

  // Restores `state`, or else boots.
  Machine(Chassis& chassis, storage::Disk& disk, DiskBudget& budget, ConsoleLog& console,
          const net::Policy& network, const std::optional<MachineState>& state, HaltHandler on_halt);
  ~Machine() override;

  // Parks every thread, and returns the instant from which the guest stood still.
  std::chrono::steady_clock::time_point pause();
  void resume();

  // While paused.
  [[nodiscard]] MachineState save() const;
  [[nodiscard]] bool has_halted() const { return halted_; }

  void connect(uint32_t guest_port, File socket);
  void type(Bytes input) { serial_.type(input); }
  [[nodiscard]] Traffic traffic_on_top_of(const Traffic& earlier) const;
  void announce_disk_size();
  void set_network(const net::Policy& network);

  // Runs `change` while no device works. The guest runs on.
  void without_devices(const std::function<void()>& change);

 private:
  void dismiss_threads();
  void boot();
  void restore(saved::Machine::Reader state);
  void restore_vcpus(capnp::List<saved::Vcpu>::Reader states);
  void renew_generation_id();

  uint8_t read_port(uint16_t port) override;
  void write_port(uint16_t port, uint8_t value) override;
  void read_mmio(uint64_t address, MutableBytes target) override;
  void write_mmio(uint64_t address, Bytes source) override;
  void halt(Halt halt) override;
  VirtioMmio* transport_at(uint64_t address);

  const Chassis& chassis_;
  HaltHandler on_halt_;
  std::atomic<bool> halted_ = false;
  bool paused_ = true;
  KvmVm vm_;
  CpuModel cpu_model_;
  Gate device_gate_;
  Gate vcpu_gate_;

  Serial serial_;
  Block block_;
  Vsock vsock_;
  Entropy entropy_;
  Balloon balloon_;
  Net net_;

  std::vector<std::unique_ptr<VirtioMmio>> transports_;
  std::vector<std::unique_ptr<Vcpu>> vcpus_;
};

}  // namespace ramet::vmm
