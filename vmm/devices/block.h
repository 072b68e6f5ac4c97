// virtio-blk, with many requests in flight. The device's thread answers reads of what the host has in memory.
// Other reads go to the readers, and all that changes the disk goes to one writer, in order. So no read waits
// for a flush.
//
// A write for which the host has no room is tried again. The guest sees a slow disk, and no error.
#pragma once

#include <list>

#include "ramet/vmm/devices/block_request.h"
#include "ramet/vmm/devices/virtio_device.h"
#include "ramet/vmm/devices/workers.h"
#include "ramet/vmm/disk_budget.h"

namespace ramet::vmm {

class Block final : public VirtioDevice {
 public:
  // `gate` is the one behind which the device's own thread works.
  Block(storage::Disk& disk, DiskBudget& budget, Gate& gate);

  [[nodiscard]] Description describe() const override;
  bool work(std::span<Virtqueue> queues) override;
  [[nodiscard]] Interest interest() override;
  void reset() override;
  void save(saved::Virtio::Device::Builder state) const override;
  void restore(saved::Virtio::Device::Reader state) override;

  // So far. Any thread may ask.
  [[nodiscard]] uint64_t read_bytes() const { return read_bytes_; }
  [[nodiscard]] uint64_t written_bytes() const { return written_bytes_; }

 private:
  using Taken = std::list<BlockRequest>::iterator;

  struct Outcome {
    Taken request;
    std::optional<uint8_t> status;  // None for a read that the writer must try again.
  };

  // On the device's thread.
  std::optional<Chain> next_chain(Virtqueue& queue);
  void begin(BlockRequest request, Virtqueue& queue);
  void answer_outcomes(Virtqueue& queue);
  void answer(BlockRequest& request, Virtqueue& queue, uint8_t status);
  void publish(Virtqueue& queue);

  // On the workers' threads.
  bool serve_as_reader(Taken request);
  bool serve_as_writer(Taken request);
  void report(Outcome outcome);

  storage::Disk& disk_;
  DiskBudget& budget_;
  std::atomic<uint64_t> read_bytes_ = 0;
  std::atomic<uint64_t> written_bytes_ = 0;

  std::deque<uint16_t>
      restored_heads_;  // Of requests that were unanswered at the save, and are not taken yet.
  std::list<BlockRequest> unanswered_;
  size_t unpublished_ = 0;  // Answers. There are none between two turns.

  std::mutex outcomes_mutex_;
  std::vector<Outcome> outcomes_;
  File outcomes_event_;  // Readable for as long as there are any.

  // These come last, since their jobs use all the rest.
  Workers readers_;
  Workers writer_;
};

}  // namespace ramet::vmm
