#include "ramet/vmm/machine.h"

#include <kj/debug.h>

#include "ramet/schema/id.h"
#include "ramet/vmm/cpu/msrs.h"
#include "ramet/vmm/kvm/host_cpu.h"
#include "ramet/vmm/layout.h"

namespace ramet::vmm {
namespace {

constexpr size_t kBlockIndex = 0;
constexpr size_t kVsockIndex = 1;
constexpr size_t kNetIndex = 4;
constexpr uint8_t kNothingThere = 0xff;

bool is_serial(uint16_t port) {
  return port >= layout::kSerialPort && port < layout::kSerialPort + layout::kSerialPortCount;
}

}  // namespace

Machine::Machine(Chassis& chassis, storage::Disk& disk, DiskBudget& budget, ConsoleLog& console,
                 const net::Policy& network, const std::optional<MachineState>& state, HaltHandler on_halt)
    : chassis_(chassis),
      on_halt_(std::move(on_halt)),
      vm_(chassis.blank_vm ? std::move(chassis.blank_vm) : make_blank_vm(chassis.kvm), chassis.memory),
      cpu_model_(state ? CpuModel((*state)->getCpuModel())
                       : choose_cpu_model(chassis.kvm, vm_.file(), chassis.cpu_kind)),
      serial_(console, vm_.interrupt_line(layout::kSerialIrq)),
      block_(disk, budget, device_gate_),
      balloon_(chassis.memory),
      net_(network) {
  KJ_ON_SCOPE_FAILURE(dismiss_threads());
  for (uint32_t index = 0; index < chassis.cpus; ++index) {
    vcpus_.push_back(std::make_unique<Vcpu>(chassis.kvm, vm_, cpu_model_, index, chassis.cpus));
  }
  // In the order of dsdt.asl.
  for (VirtioDevice* device :
       std::initializer_list<VirtioDevice*>{&block_, &vsock_, &entropy_, &balloon_, &net_}) {
    const auto line = vm_.interrupt_line(layout::kVirtioFirstIrq + transports_.size());
    transports_.push_back(std::make_unique<VirtioMmio>(*device, chassis.memory, line));
  }

  if (state) {
    restore(**state);
  } else {
    boot();
  }

  for (size_t index = 0; index < transports_.size(); ++index) {
    const uint64_t base = layout::kVirtioBase + index * layout::kVirtioStride;
    vm_.signal_writes(base + VirtioMmio::kDoorbellOffset, transports_[index]->doorbell());
    transports_[index]->start(device_gate_);
  }
  for (const auto& vcpu : vcpus_) {
    vcpu->start(vcpu_gate_, *this);
  }
}

Machine::~Machine() {
  pause();
  dismiss_threads();
}

void Machine::dismiss_threads() {
  device_gate_.dismiss();
  vcpu_gate_.dismiss();
}

void Machine::boot() {
  const uint32_t entry_point = prepare_pvh_boot(chassis_.memory, chassis_.boot, chassis_.cpus);
  renew_generation_id();
  for (const auto& vcpu : vcpus_) {
    vcpu->prepare_boot();
  }
  vcpus_.front()->enter_protected_mode(entry_point, layout::kStartInfo);
}

void Machine::restore(saved::Machine::Reader state) {
  // An older release saved fewer devices. Its guest's ACPI tables don't show the others.
  if (state.getVcpus().size() != vcpus_.size() || state.getVirtio().size() > transports_.size()) {
    fail(ErrorCode::CORRUPT, "the saved machine has ", state.getVcpus().size(), " vCPUs and ",
         state.getVirtio().size(), " devices, not ", vcpus_.size(), " and ", transports_.size());
  }
  restore_vcpus(state.getVcpus());
  vm_.restore(state);
  serial_.restore(state.getSerial());
  for (unsigned index = 0; index < state.getVirtio().size(); ++index) {
    transports_[index]->restore(state.getVirtio()[index]);
  }

  renew_generation_id();
  const InterruptLine generation_changed = vm_.interrupt_line(layout::kGenerationIrq);
  generation_changed(true);
  generation_changed(false);
}

// The TSCs were read one after another. All go on from the last reading, and differ only by what the guest
// itself has added to each.
void Machine::restore_vcpus(capnp::List<saved::Vcpu>::Reader states) {
  const auto adjustment = [this](saved::Vcpu::Reader state) {
    return saved_msr(*cpu_model_, state, msr::kTscAdjust);
  };
  uint64_t tsc = 0;
  for (const auto state : states) {
    tsc = std::max(tsc, saved_msr(*cpu_model_, state, msr::kTsc) - adjustment(state));
  }
  const uint64_t offset = vcpus_.front()->tsc_offset_for(tsc);
  for (unsigned index = 0; index < vcpus_.size(); ++index) {
    vcpus_[index]->restore(states[index], offset + adjustment(states[index]));
  }
}

void Machine::renew_generation_id() {
  constexpr uint64_t kIdBytes = 16;
  fill_random(chassis_.memory.at(layout::kGenerationId, kIdBytes));
}

std::chrono::steady_clock::time_point Machine::pause() {
  // Devices first, while the guest still runs: a slow disk request then doesn't lengthen the pause. Requests
  // that arrive meanwhile wait in their queues, which are in guest RAM. The disk saves those that it has
  // taken and not answered.
  device_gate_.close();
  device_gate_.wait_until_empty();

  const auto start = std::chrono::steady_clock::now();
  vcpu_gate_.close();
  for (const auto& vcpu : vcpus_) {
    vcpu->force_exit();
  }
  vcpu_gate_.wait_until_empty();
  paused_ = true;
  return start;
}

void Machine::resume() {
  for (const auto& vcpu : vcpus_) {
    vcpu->allow_entry();
  }
  vcpu_gate_.open();
  device_gate_.open();
  paused_ = false;
}

void Machine::without_devices(const std::function<void()>& change) {
  device_gate_.close();
  device_gate_.wait_until_empty();
  KJ_DEFER(if (!paused_) { device_gate_.open(); });
  change();
}

MachineState Machine::save() const {
  return MachineState::build([&](saved::Machine::Builder state) {
    state.setVersion(saved::FORMAT_VERSION);
    state.setCpuModel(*cpu_model_);
    auto vcpus = state.initVcpus(vcpus_.size());
    for (unsigned index = 0; index < vcpus_.size(); ++index) {
      vcpus_[index]->save(vcpus[index]);
    }
    vm_.save(state);
    serial_.save(state.initSerial());
    auto devices = state.initVirtio(transports_.size());
    for (unsigned index = 0; index < transports_.size(); ++index) {
      transports_[index]->save(devices[index]);
    }
  });
}

void Machine::connect(uint32_t guest_port, File socket) {
  transports_[kVsockIndex]->change([&](bool has_driver) {
    if (has_driver) {
      vsock_.connect(guest_port, std::move(socket));
    }
  });
}

Traffic Machine::traffic_on_top_of(const Traffic& earlier) const {
  return {earlier.disk_read_bytes + block_.read_bytes(), earlier.disk_written_bytes + block_.written_bytes(),
          earlier.received_bytes + net_.received_bytes(), earlier.sent_bytes + net_.sent_bytes()};
}

void Machine::announce_disk_size() {
  transports_[kBlockIndex]->announce_configuration();
}

void Machine::set_network(const net::Policy& network) {
  transports_[kNetIndex]->change([&](bool /*has_driver*/) { net_.set_policy(network); });
}

uint8_t Machine::read_port(uint16_t port) {
  if (is_serial(port)) {
    return serial_.read(port - layout::kSerialPort);
  }
  return port == layout::kSleepPort ? 0 : kNothingThere;
}

void Machine::write_port(uint16_t port, uint8_t value) {
  if (is_serial(port)) {
    serial_.write(port - layout::kSerialPort, value);
  } else if (port == layout::kSleepPort && value == layout::kSleepOff) {
    halt({Halt::Kind::kPowerOff, ""});
  } else if (port == layout::kResetPort && value == layout::kResetValue) {
    halt({Halt::Kind::kReset, ""});
  }
}

void Machine::read_mmio(uint64_t address, MutableBytes target) {
  if (VirtioMmio* transport = transport_at(address)) {
    transport->read(address % layout::kVirtioStride, target);
  } else {
    std::fill(target.begin(), target.end(), kNothingThere);
  }
}

void Machine::write_mmio(uint64_t address, Bytes source) {
  if (VirtioMmio* transport = transport_at(address)) {
    transport->write(address % layout::kVirtioStride, source);
  }
}

VirtioMmio* Machine::transport_at(uint64_t address) {
  const uint64_t index = (address - layout::kVirtioBase) / layout::kVirtioStride;
  return index < transports_.size() ? transports_[index].get() : nullptr;
}

void Machine::halt(Halt halt) {
  if (!halted_.exchange(true)) {
    on_halt_(std::move(halt));
  }
}

}  // namespace ramet::vmm
