#include "ramet/vmm/devices/block.h"

#include <sys/eventfd.h>

#include "ramet/schema/error.h"

namespace ramet::vmm {
namespace {

constexpr uint64_t kMaxBytesPerTurn = 4 * kMiB;
constexpr size_t kMaxReaders = 32;
constexpr int kThreadRetryMillis = 100;

// Each publication takes a cache line away from the guest's CPU.
constexpr size_t kAnswersPerPublication = 8;

}  // namespace

Block::Block(storage::Disk& disk, DiskBudget& budget, Gate& gate)
    : disk_(disk),
      budget_(budget),
      outcomes_event_(check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")),
      readers_(gate, kMaxReaders),
      writer_(gate, 1) {
  budget_.note_progress();
}

VirtioDevice::Description Block::describe() const {
  constexpr uint64_t kSectorBytes = BlockRequest::kSectorBytes;
  virtio_blk_config config{};
  config.capacity = disk_.size_bytes() / kSectorBytes;
  config.seg_max = Virtqueue::kMaxSize - 2;  // The header and the status take a descriptor each.
  config.max_discard_sectors = BlockRequest::kMaxTrimBytes / kSectorBytes;
  config.max_discard_seg = 1;
  config.discard_sector_alignment = kPageBytes / kSectorBytes;
  constexpr uint64_t kFeatures =
      1 << VIRTIO_BLK_F_SEG_MAX | 1 << VIRTIO_BLK_F_FLUSH | 1 << VIRTIO_BLK_F_DISCARD;
  const Bytes bytes = object_bytes(config);
  return {VIRTIO_ID_BLOCK, kFeatures, 1, {bytes.begin(), bytes.end()}};
}

bool Block::work(std::span<Virtqueue> queues) {
  answer_outcomes(queues[0]);
  uint64_t moved = 0;
  while (moved < kMaxBytesPerTurn) {
    auto chain = next_chain(queues[0]);
    if (!chain) {
      break;
    }
    BlockRequest request(std::move(*chain));
    moved += std::max(kPageBytes, request.size());
    begin(std::move(request), queues[0]);
  }
  publish(queues[0]);
  return moved >= kMaxBytesPerTurn;
}

std::optional<Chain> Block::next_chain(Virtqueue& queue) {
  if (!restored_heads_.empty()) {
    const uint16_t head = restored_heads_.front();
    restored_heads_.pop_front();
    return queue.walk(head);
  }
  // Only a driver that offers one descriptor many times can have more.
  return unanswered_.size() < Virtqueue::kMaxSize ? queue.pop() : std::nullopt;
}

void Block::begin(BlockRequest request, Virtqueue& queue) {
  if (!request.fits(disk_)) {
    answer(request, queue, VIRTIO_BLK_S_IOERR);
    return;
  }
  (request.is_read() ? read_bytes_ : written_bytes_) += request.size();
  if (request.is_read() && request.read_if_cached(disk_)) {
    answer(request, queue, VIRTIO_BLK_S_OK);
    return;
  }
  const auto taken = unanswered_.insert(unanswered_.end(), std::move(request));
  if (taken->is_read()) {
    readers_.add([this, taken] { return serve_as_reader(taken); });
  } else {
    writer_.add([this, taken] { return serve_as_writer(taken); });
  }
}

void Block::answer_outcomes(Virtqueue& queue) {
  std::unique_lock lock(outcomes_mutex_);
  const std::vector<Outcome> outcomes = std::exchange(outcomes_, {});
  if (eventfd_t count = 0; !outcomes.empty()) {
    ::eventfd_read(outcomes_event_.get(), &count);
  }
  lock.unlock();

  for (const Outcome& outcome : outcomes) {
    if (outcome.status) {
      answer(*outcome.request, queue, *outcome.status);
      unanswered_.erase(outcome.request);
    } else {
      writer_.add([this, taken = outcome.request] { return serve_as_writer(taken); });
    }
  }
}

void Block::answer(BlockRequest& request, Virtqueue& queue, uint8_t status) {
  request.answer(queue, status);
  if (++unpublished_ == kAnswersPerPublication) {
    publish(queue);
  }
}

void Block::publish(Virtqueue& queue) {
  if (std::exchange(unpublished_, 0) > 0) {
    queue.publish();
  }
}

bool Block::serve_as_reader(Taken request) {
  try {
    report({request, request->carry_out(disk_)});
  } catch (const kj::Exception&) {
    // A page fails its check while the writer changes it. Only there is a failure sure to be damage.
    report({request, std::nullopt});
  }
  return true;
}

bool Block::serve_as_writer(Taken request) {
  uint8_t status = VIRTIO_BLK_S_IOERR;
  try {
    if (request->is_write() && !budget_.allows(disk_, request->size())) {
      return false;
    }
    status = request->carry_out(disk_);
  } catch (const kj::Exception& exception) {
    if (const Failure failure = to_failure(exception); failure.code == ErrorCode::NO_CAPACITY) {
      budget_.note_failure(failure.message);
      return false;
    }
    // A damaged block fails this request, as on a real disk.
  }
  budget_.note_progress();
  report({request, status});
  return true;
}

void Block::report(Outcome outcome) {
  const std::lock_guard lock(outcomes_mutex_);
  outcomes_.push_back(outcome);
  if (outcomes_.size() == 1) {
    ::eventfd_write(outcomes_event_.get(), 1);
  }
}

VirtioDevice::Interest Block::interest() {
  const bool has_reader = readers_.staff();
  const bool has_writer = writer_.staff();
  return {{{outcomes_event_.get(), POLLIN, 0}}, has_reader && has_writer ? -1 : kThreadRetryMillis};
}

void Block::reset() {
  // Once the driver has reset the device, nothing may write to its buffers.
  readers_.cancel();
  writer_.cancel();
  const std::lock_guard lock(outcomes_mutex_);
  eventfd_t count = 0;
  ::eventfd_read(outcomes_event_.get(), &count);
  outcomes_.clear();
  unanswered_.clear();
  restored_heads_.clear();
  unpublished_ = 0;
  budget_.note_progress();
}

// Some of these may have been carried out. The guest can't know that, so doing them again changes nothing.
void Block::save(saved::Virtio::Device::Builder state) const {
  std::vector<uint16_t> heads;
  std::ranges::transform(unanswered_, std::back_inserter(heads), &BlockRequest::head);
  heads.insert(heads.end(), restored_heads_.begin(), restored_heads_.end());
  state.initBlock().setUnanswered(kj::arrayPtr<const uint16_t>(heads.data(), heads.size()));
}

void Block::restore(saved::Virtio::Device::Reader state) {
  if (!state.isBlock()) {
    return;
  }
  const auto heads = state.getBlock().getUnanswered();
  if (heads.size() > Virtqueue::kMaxSize) {
    fail(ErrorCode::CORRUPT, "the saved disk has ", heads.size(), " requests in flight");
  }
  for (const uint16_t head : heads) {
    restored_heads_.push_back(head);
  }
}

}  // namespace ramet::vmm
