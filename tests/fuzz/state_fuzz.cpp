// All of a saved machine that the VMM reads itself. KVM's own structures only have their size checked, and
// then are the kernel's to judge, so they are left out: that would fuzz the host.

#include "driver.h"
#include "made_up.h"
#include "ramet/vmm/cpu/model.h"
#include "ramet/vmm/cpu/msrs.h"
#include "ramet/vmm/cpu/topology.h"
#include "ramet/vmm/devices/block.h"
#include "ramet/vmm/devices/net.h"
#include "ramet/vmm/devices/serial.h"
#include "ramet/vmm/devices/virtio_mmio.h"
#include "ramet/vmm/devices/vsock.h"

namespace ramet::fuzz {
namespace {

// Restores it, lets it work on its restored queues, and saves it again.
void try_device(vmm::VirtioDevice& device, saved::Virtio::Reader state, const vmm::GuestMemory& memory) {
  vmm::VirtioMmio transport(device, memory, [](bool /*raised*/) {});
  tolerate([&] {
    transport.restore(state);
    std::vector<vmm::Virtqueue> queues;
    for (const auto queue : state.getQueues()) {
      queues.emplace_back(memory).restore(queue);
    }
    device.work(queues);
    Message<saved::Virtio>::build([&](auto root) { transport.save(root); });
  });
}

std::optional<Message<saved::Machine>> make_up_state(Input& input) {
  if (input.take() % 4 != 0) {
    return Message<saved::Machine>::build([&](auto root) { make_up(input, root); });
  }
  try {
    return Message<saved::Machine>::parse(input.take_bytes(SIZE_MAX));
  } catch (const kj::Exception&) {
    return std::nullopt;
  }
}

void try_state(saved::Machine::Reader state, const vmm::GuestMemory& memory) {
  tolerate([&] {
    const vmm::CpuDescription cpu = vmm::cpu_of(state);
    vmm::cpuid_for_vcpu(cpu, 1, 2);
    vmm::msrs_of(cpu);
    vmm::require_cpu(cpu, vmm::choose_cpu(cpu, saved::CpuKind::HOST));
  });
  vmm::ConsoleLog log(make_memory_file("console"), bytes_of(state.getSerial().getScrollback()));
  vmm::Serial serial(log, [](bool /*raised*/) {});
  tolerate([&] { serial.restore(state.getSerial()); });
  serial.read(0);

  static const vmm::net::Policy policy = make_policy({"open"});
  storage::Disk disk = make_disk();
  vmm::DiskBudget budget;
  budget.set({}, UINT64_MAX, 0);
  vmm::Gate gate;
  gate.open();
  vmm::Block block(disk, budget, gate);
  vmm::Vsock vsock;
  vmm::Net net(policy);
  for (const auto device : state.getVirtio()) {
    for (vmm::VirtioDevice* each : std::array<vmm::VirtioDevice*, 3>{&block, &vsock, &net}) {
      if (each->describe().id == device.getDeviceId()) {
        try_device(*each, device, memory);
      }
    }
  }
}

}  // namespace

void fuzz_state(Input& input) {
  Driver driver;
  driver.scribble(input);
  const auto state = make_up_state(input);
  try {
    if (state) {
      try_state(**state, driver.memory);
    }
  } catch (const kj::Exception&) {
    // A pointer of the wrong kind shows only when its field is read. The VMM then ends, with these words.
  }
}

}  // namespace ramet::fuzz
