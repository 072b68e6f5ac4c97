#pragma once

#include "ramet/vmm/devices/virtqueue.h"

namespace ramet::vmm {

// A virtio device, unaware of its transport, which never makes two calls at once.
class VirtioDevice {
 public:
  struct Description {
    uint32_t id = 0;
    uint64_t features = 0;
    size_t queue_count = 1;
    std::vector<uint8_t> config;
  };

  virtual ~VirtioDevice() = default;

  [[nodiscard]] virtual Description describe() const = 0;

  // Does a bounded amount of work, since a pause waits for it, and returns whether there may be more. No
  // request is left half done.
  virtual bool work(std::span<Virtqueue> queues) = 0;

  // Becomes readable when the host's side has work.
  [[nodiscard]] virtual int wake_descriptor() const { return -1; }

  virtual void reset() {}
  virtual void save(saved::Virtio::Device::Builder /*state*/) const {}
  virtual void restore(saved::Virtio::Device::Reader /*state*/) {}
};

}  // namespace ramet::vmm
