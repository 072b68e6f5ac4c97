#include "ramet/vmm/devices/block.h"

#include <linux/virtio_blk.h>

#include <array>

#include "ramet/schema/error.h"

namespace ramet::vmm {
namespace {

constexpr uint64_t kSectorBytes = 512;
constexpr uint64_t kMaxRequestBytes = 64 * kMiB;
constexpr uint64_t kMaxTrimBytes = 128 * kMiB;
constexpr uint64_t kMaxBytesPerTurn = 4 * kMiB;
constexpr int kLongestRetryMillis = 250;

// Data passes through a buffer that the guest can't change between its checksum and its write. It is on the
// stack, which forks reuse.
using Bounce = std::array<uint8_t, 256 * kKiB>;

}  // namespace

VirtioDevice::Description Block::describe() const {
  virtio_blk_config config{};
  config.capacity = disk_.size_bytes() / kSectorBytes;
  config.seg_max = Virtqueue::kMaxSize - 2;  // The header and the status take a descriptor each.
  config.max_discard_sectors = kMaxTrimBytes / kSectorBytes;
  config.max_discard_seg = 1;
  config.discard_sector_alignment = kPageBytes / kSectorBytes;
  constexpr uint64_t kFeatures =
      1 << VIRTIO_BLK_F_SEG_MAX | 1 << VIRTIO_BLK_F_FLUSH | 1 << VIRTIO_BLK_F_DISCARD;
  const Bytes bytes = object_bytes(config);
  return {VIRTIO_ID_BLOCK, kFeatures, 1, {bytes.begin(), bytes.end()}};
}

bool Block::work(std::span<Virtqueue> queues) {
  for (uint64_t moved = 0; moved < kMaxBytesPerTurn;) {
    auto chain = queues[0].pop();
    if (!chain) {
      return false;
    }
    const uint64_t room = chain->writable.remaining();
    moved += std::max(kPageBytes, room + chain->readable.remaining());
    uint8_t& status = chain->writable.take_last_byte();
    const std::optional<uint8_t> outcome = serve(*chain);
    if (!outcome) {
      queues[0].unpop();
      retry_millis_ = std::clamp(2 * retry_millis_, 1, kLongestRetryMillis);
      return false;
    }
    end_stall();
    status = *outcome;
    queues[0].complete(*chain, room - chain->writable.remaining());
  }
  return true;
}

void Block::end_stall() {
  if (std::exchange(retry_millis_, kNoRetry) != kNoRetry) {
    budget_.note_progress();
  }
}

std::optional<uint8_t> Block::serve(Chain& chain) {
  virtio_blk_outhdr header{};
  chain.readable.read(writable_object_bytes(header));
  const uint64_t size = chain.readable.remaining() + chain.writable.remaining();
  const bool transfers = header.type == VIRTIO_BLK_T_IN || header.type == VIRTIO_BLK_T_OUT;
  if (transfers && (header.sector > disk_.size_bytes() / kSectorBytes || size > kMaxRequestBytes ||
                    size > disk_.size_bytes() - header.sector * kSectorBytes)) {
    return VIRTIO_BLK_S_IOERR;
  }
  try {
    if (header.type == VIRTIO_BLK_T_OUT && !budget_.allows(disk_, size)) {
      return std::nullopt;
    }
    transferred_bytes_ += size;
    return carry_out(header.type, header.sector * kSectorBytes, chain);
  } catch (const kj::Exception& exception) {
    if (const Failure failure = to_failure(exception); failure.code == ErrorCode::NO_CAPACITY) {
      budget_.note_failure(failure.message);
      return std::nullopt;
    }
    // A damaged block fails this request, as on a real disk.
    return VIRTIO_BLK_S_IOERR;
  }
}

uint8_t Block::carry_out(uint32_t type, uint64_t offset, Chain& chain) {
  switch (type) {
    case VIRTIO_BLK_T_IN:
      read(offset, chain.writable);
      return VIRTIO_BLK_S_OK;
    case VIRTIO_BLK_T_OUT:
      write(offset, chain.readable);
      return VIRTIO_BLK_S_OK;
    case VIRTIO_BLK_T_FLUSH:
      disk_.flush();
      return VIRTIO_BLK_S_OK;
    case VIRTIO_BLK_T_DISCARD:
      trim(chain.readable);
      return VIRTIO_BLK_S_OK;
    default:
      return VIRTIO_BLK_S_UNSUPP;
  }
}

void Block::read(uint64_t offset, Buffers& target) {
  Bounce bounce;
  for (; target.remaining() > 0; offset += bounce.size()) {
    const MutableBytes step = MutableBytes(bounce).first(std::min(bounce.size(), target.remaining()));
    disk_.read(offset, step);
    target.write(step);
  }
}

void Block::write(uint64_t offset, Buffers& source) {
  Bounce bounce;
  for (; source.remaining() > 0; offset += bounce.size()) {
    const MutableBytes step = MutableBytes(bounce).first(std::min(bounce.size(), source.remaining()));
    source.read(step);
    disk_.write(offset, step);
  }
}

void Block::trim(Buffers& ranges) {
  virtio_blk_discard_write_zeroes range{};
  ranges.read(writable_object_bytes(range));
  const uint64_t size = range.num_sectors * kSectorBytes;
  if (ranges.remaining() > 0 || size > kMaxTrimBytes || range.sector > disk_.size_bytes() / kSectorBytes) {
    fail(ErrorCode::GUEST_FAILED, "the guest's driver asks to trim more than it may");
  }
  disk_.trim(range.sector * kSectorBytes, size);
}

}  // namespace ramet::vmm
