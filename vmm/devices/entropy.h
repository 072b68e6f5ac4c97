// virtio-rng, from the host's generator.
#pragma once

#include "ramet/vmm/devices/virtio_device.h"

namespace ramet::vmm {

class Entropy final : public VirtioDevice {
 public:
  [[nodiscard]] Description describe() const override;
  bool work(std::span<Virtqueue> queues) override;
};

}  // namespace ramet::vmm
