// One request to virtio-blk, and how it is carried out on a disk.
#pragma once

#include <linux/virtio_blk.h>

#include "ramet/storage/layers/disk.h"
#include "ramet/vmm/devices/virtqueue.h"

namespace ramet::vmm {

class BlockRequest {
 public:
  static constexpr uint64_t kSectorBytes = 512;
  static constexpr uint64_t kMaxTrimBytes = 128 * kMiB;

  // Throws `guestFailed` for a chain that has no room for a header and a status.
  explicit BlockRequest(Chain chain);

  [[nodiscard]] uint16_t head() const { return chain_.head; }
  [[nodiscard]] bool is_read() const { return header_.type == VIRTIO_BLK_T_IN; }
  [[nodiscard]] bool is_write() const { return header_.type == VIRTIO_BLK_T_OUT; }
  [[nodiscard]] uint64_t size() const { return chain_.readable.remaining() + chain_.writable.remaining(); }

  // False for a read or a write that is too large, or reaches beyond the disk.
  [[nodiscard]] bool fits(const storage::Disk& disk) const;

  // Does a small read if the host has its pages in memory, and else nothing.
  [[nodiscard]] bool read_if_cached(const storage::Disk& disk);

  // Returns the status, or throws what the disk does. Either way it can be done again.
  uint8_t carry_out(storage::Disk& disk) const;

  // Once the queue publishes this, the guest may use the request's buffers again.
  void answer(Virtqueue& queue, uint8_t status);

 private:
  [[nodiscard]] uint64_t offset() const { return header_.sector * kSectorBytes; }

  Chain chain_;  // Without the header and the status.
  uint64_t writable_bytes_;
  uint8_t* status_;
  virtio_blk_outhdr header_{};
};

}  // namespace ramet::vmm
