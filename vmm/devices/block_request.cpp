#include "ramet/vmm/devices/block_request.h"

#include <array>

#include "ramet/schema/error.h"

namespace ramet::vmm {
namespace {

constexpr uint64_t kMaxRequestBytes = 64 * kMiB;

// Data passes through a buffer that the guest can't change between its checksum and its write. It is on the
// stack, which forks reuse.
using Bounce = std::array<uint8_t, 256 * kKiB>;

void read(const storage::Disk& disk, uint64_t offset, Buffers target) {
  Bounce bounce;
  for (; target.remaining() > 0; offset += bounce.size()) {
    const MutableBytes step = MutableBytes(bounce).first(std::min(bounce.size(), target.remaining()));
    disk.read(offset, step);
    target.write(step);
  }
}

void write(storage::Disk& disk, uint64_t offset, Buffers source) {
  Bounce bounce;
  for (; source.remaining() > 0; offset += bounce.size()) {
    const MutableBytes step = MutableBytes(bounce).first(std::min(bounce.size(), source.remaining()));
    source.read(step);
    disk.write(offset, step);
  }
}

void trim(storage::Disk& disk, Buffers ranges) {
  virtio_blk_discard_write_zeroes range{};
  ranges.read(writable_object_bytes(range));
  const uint64_t size = range.num_sectors * BlockRequest::kSectorBytes;
  if (ranges.remaining() > 0 || size > BlockRequest::kMaxTrimBytes ||
      range.sector > disk.size_bytes() / BlockRequest::kSectorBytes) {
    fail(ErrorCode::GUEST_FAILED, "the guest's driver asks to trim more than it may");
  }
  disk.trim(range.sector * BlockRequest::kSectorBytes, size);
}

}  // namespace

BlockRequest::BlockRequest(Chain chain)
    : chain_(std::move(chain)),
      writable_bytes_(chain_.writable.remaining()),
      status_(&chain_.writable.take_last_byte()) {
  chain_.readable.read(writable_object_bytes(header_));
}

bool BlockRequest::fits(const storage::Disk& disk) const {
  return !(is_read() || is_write()) || (header_.sector <= disk.size_bytes() / kSectorBytes &&
                                        size() <= kMaxRequestBytes && size() <= disk.size_bytes() - offset());
}

bool BlockRequest::read_if_cached(const storage::Disk& disk) {
  Bounce bounce;
  if (chain_.writable.remaining() > bounce.size()) {
    return false;
  }
  const MutableBytes data = MutableBytes(bounce).first(chain_.writable.remaining());
  if (!disk.read_if_cached(offset(), data)) {
    return false;
  }
  chain_.writable.write(data);
  return true;
}

uint8_t BlockRequest::carry_out(storage::Disk& disk) const {
  switch (header_.type) {
    case VIRTIO_BLK_T_IN:
      read(disk, offset(), chain_.writable);
      return VIRTIO_BLK_S_OK;
    case VIRTIO_BLK_T_OUT:
      write(disk, offset(), chain_.readable);
      return VIRTIO_BLK_S_OK;
    case VIRTIO_BLK_T_FLUSH:
      disk.flush();
      return VIRTIO_BLK_S_OK;
    case VIRTIO_BLK_T_DISCARD:
      trim(disk, chain_.readable);
      return VIRTIO_BLK_S_OK;
    default:
      return VIRTIO_BLK_S_UNSUPP;
  }
}

void BlockRequest::answer(Virtqueue& queue, uint8_t status) {
  *status_ = status;
  queue.stage(chain_, is_read() && status == VIRTIO_BLK_S_OK ? writable_bytes_ : 1);
}

}  // namespace ramet::vmm
