// A guest's driver that keeps to the ring's format, so that the fuzzer reaches what lies behind it.
#pragma once

#include "fuzzing.h"
#include "ramet/schema/size.h"
#include "ramet/storage/layers/disk.h"
#include "ramet/vmm/devices/virtio_device.h"
#include "ramet/vmm/net/policy.h"

namespace ramet::fuzz {

class Driver {
 public:
  static constexpr uint16_t kQueueSize = 16;

  struct Piece {
    Bytes content;
    uint32_t writable_bytes = 0;  // If this is not zero, the device writes, and the content is left out.
  };

  Driver() {
    for (uint64_t index = 0; index < queues.size(); ++index) {
      const uint64_t base = index * kPageBytes;
      queues[index].setup() = {kQueueSize, true, base, base + kKiB, base + 2 * kKiB};
    }
  }

  void offer(size_t queue, std::initializer_list<Piece> pieces) {
    const auto& setup = queues[queue].setup();
    const auto offered = memory.load<uint16_t>(setup.available_ring + 2);
    uint16_t& next = next_descriptor_[queue];
    memory.write(setup.available_ring + 4 + offered % kQueueSize * sizeof next, object_bytes(next));
    for (const Piece& piece : pieces) {
      const uint64_t address = kMiB + (queue * kQueueSize + next) * 2 * kPageBytes;
      const uint64_t slot = setup.descriptor_table + next * sizeof(Descriptor);
      next = (next + 1) % kQueueSize;
      const auto flags =
          static_cast<uint16_t>((piece.writable_bytes > 0 ? 2 : 0) | (&piece + 1 == pieces.end() ? 0 : 1));
      const uint32_t size = piece.writable_bytes > 0 ? piece.writable_bytes : piece.content.size();
      memory.write(address, piece.content);
      memory.write(slot, object_bytes(Descriptor{address, size, flags, next}));
    }
    memory.write(setup.available_ring + 2, object_bytes(static_cast<uint16_t>(offered + 1)));
  }

  // Overwrites some of the rings.
  void scribble(Input& input) {
    const uint64_t address = input.take() % queues.size() * kPageBytes + input.take() % 3 * kKiB;
    memory.write(address + input.take(), input.take_some());
  }

  // As the transport does, it resets a device whose driver has broken the protocol.
  bool let_work(vmm::VirtioDevice& device) {
    if (tolerate([&] { device.work(queues); })) {
      return true;
    }
    device.reset();
    return false;
  }

  vmm::GuestMemory memory{2 * kMiB};
  std::vector<vmm::Virtqueue> queues{3, vmm::Virtqueue(memory)};

 private:
  struct Descriptor {
    uint64_t address;
    uint32_t length;
    uint16_t flags;
    uint16_t next;
  };

  std::array<uint16_t, 3> next_descriptor_{};
};

inline storage::Disk make_disk() {
  return {kMiB, {}, storage::Layer::create("top", make_memory_file("disk"))};
}

inline vmm::net::Policy make_policy(const std::vector<std::string>& egress) {
  return vmm::net::Policy(*Message<control::Network>::build([&](auto root) {
    root.setEgress(*parse_egress(egress));
    root.setResolvers({"11.0.0.53", "2600::53"});
    root.setMaxConnections(4);
  }));
}

}  // namespace ramet::fuzz
