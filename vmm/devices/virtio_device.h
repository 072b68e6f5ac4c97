// A virtio device, unaware of its transport, which never makes two calls at once.
#pragma once

#include <poll.h>

#include "ramet/vmm/devices/virtqueue.h"

namespace ramet::vmm {

class VirtioDevice {
 public:
  struct Description {
    uint32_t id = 0;
    uint64_t features = 0;
    size_t queue_count = 1;
    std::vector<uint8_t> config;
  };

  // What gives the host's side work, as poll() takes it.
  struct Interest {
    std::vector<pollfd> descriptors;
    int timeout_millis = -1;
  };

  virtual ~VirtioDevice() = default;

  [[nodiscard]] virtual Description describe() const = 0;

  // Does a bounded amount of work, since a pause waits for it, and returns whether there may be more. A
  // request that is taken and left unanswered is the device's to save.
  virtual bool work(std::span<Virtqueue> queues) = 0;

  [[nodiscard]] virtual Interest interest() { return {}; }

  virtual void reset() {}
  virtual void save(saved::Virtio::Device::Builder /*state*/) const {}
  virtual void restore(saved::Virtio::Device::Reader /*state*/) {}
};

}  // namespace ramet::vmm
