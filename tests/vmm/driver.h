// Plays a guest's virtio driver, with one request at a time in each queue unless it is told where each
// begins.
#pragma once

#include "ramet/schema/size.h"
#include "ramet/vmm/devices/virtqueue.h"

namespace ramet::testing {

constexpr uint16_t kNext = 1;
constexpr uint16_t kWritable = 2;
constexpr uint16_t kIndirect = 4;
constexpr uint16_t kQueueSize = 32;
constexpr uint64_t kData = kMiB;

struct Descriptor {
  uint64_t address;
  uint32_t length;
  uint16_t flags = 0;
  uint16_t next = 0;
};

struct Driver {
  Driver() {
    for (uint64_t index = 0; index < queues.size(); ++index) {
      const uint64_t base = index * 4 * kPageBytes;
      queues[index].setup() = {kQueueSize, true, base, base + kPageBytes, base + 2 * kPageBytes};
    }
  }

  void offer(size_t queue, const std::vector<Descriptor>& descriptors, uint16_t head = 0) {
    const auto& setup = queues[queue].setup();
    for (size_t index = 0; index < descriptors.size(); ++index) {
      memory.write(setup.descriptor_table + (head + index) * sizeof(Descriptor),
                   object_bytes(descriptors[index]));
    }
    const auto offered = memory.load<uint16_t>(setup.available_ring + 2);
    memory.write(setup.available_ring + 4 + offered % kQueueSize * sizeof head, object_bytes(head));
    memory.write(setup.available_ring + 2, object_bytes(static_cast<uint16_t>(offered + 1)));
  }

  uint16_t completed(size_t queue) { return memory.load<uint16_t>(queues[queue].setup().used_ring + 2); }

  vmm::GuestMemory memory{4 * kMiB};
  std::vector<vmm::Virtqueue> queues{3, vmm::Virtqueue(memory)};
};

}  // namespace ramet::testing
