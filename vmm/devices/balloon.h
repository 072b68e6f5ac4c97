// virtio-balloon, for its free page reporting alone: it never asks the guest to inflate.
#pragma once

#include "ramet/vmm/devices/virtio_device.h"

namespace ramet::vmm {

class Balloon final : public VirtioDevice {
 public:
  explicit Balloon(GuestMemory& memory) : memory_(memory) {}

  [[nodiscard]] Description describe() const override;
  bool work(std::span<Virtqueue> queues) override;

 private:
  GuestMemory& memory_;
};

}  // namespace ramet::vmm
