#pragma once

#include "ramet/storage/disk.h"
#include "ramet/vmm/devices/virtio_device.h"

namespace ramet::vmm {

// virtio-blk.
class Block final : public VirtioDevice {
 public:
  explicit Block(storage::Disk& disk) : disk_(disk) {}

  [[nodiscard]] Description describe() const override;
  bool work(std::span<Virtqueue> queues) override;

 private:
  // Returns the request's status.
  uint8_t serve(Chain& chain);
  void read(uint64_t offset, Buffers& target);
  void write(uint64_t offset, Buffers& source);

  storage::Disk& disk_;
};

}  // namespace ramet::vmm
