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

  // Read and written so far. Any thread may ask.
  [[nodiscard]] uint64_t transferred_bytes() const { return transferred_bytes_; }

 private:
  // Returns the request's status.
  uint8_t serve(Chain& chain);
  void read(uint64_t offset, Buffers& target);
  void write(uint64_t offset, Buffers& source);
  void trim(Buffers& ranges);

  storage::Disk& disk_;
  std::atomic<uint64_t> transferred_bytes_ = 0;
};

}  // namespace ramet::vmm
