// virtio-blk. A request for which the host has no room stays in its queue, and is tried again. The guest
// sees a slow disk, and no error.
#pragma once

#include "ramet/storage/layers/disk.h"
#include "ramet/vmm/devices/virtio_device.h"
#include "ramet/vmm/disk_budget.h"

namespace ramet::vmm {

class Block final : public VirtioDevice {
 public:
  Block(storage::Disk& disk, DiskBudget& budget) : disk_(disk), budget_(budget) { budget_.note_progress(); }

  [[nodiscard]] Description describe() const override;
  bool work(std::span<Virtqueue> queues) override;
  [[nodiscard]] Interest interest() override { return {{}, retry_millis_}; }
  void reset() override { end_stall(); }

  // Read and written so far. Any thread may ask.
  [[nodiscard]] uint64_t transferred_bytes() const { return transferred_bytes_; }

 private:
  static constexpr int kNoRetry = -1;

  // Returns the request's status, or nothing if it must wait.
  std::optional<uint8_t> serve(Chain& chain);
  uint8_t carry_out(uint32_t type, uint64_t offset, Chain& chain);
  void end_stall();
  void read(uint64_t offset, Buffers& target);
  void write(uint64_t offset, Buffers& source);
  void trim(Buffers& ranges);

  storage::Disk& disk_;
  DiskBudget& budget_;
  int retry_millis_ = kNoRetry;
  std::atomic<uint64_t> transferred_bytes_ = 0;
};

}  // namespace ramet::vmm
