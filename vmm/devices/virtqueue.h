// A virtio split queue, and the chains of buffers that a guest puts in it.
#pragma once

#include <atomic>
#include <optional>

#include "ramet/schema/machine.capnp.h"
#include "ramet/vmm/guest_memory.h"

namespace ramet::vmm {

// Pieces of guest RAM, consumed from the front like one stream. Asking for more than remains throws
// `guestFailed`.
class Buffers {
 public:
  void append(MutableBytes piece);
  [[nodiscard]] uint64_t remaining() const { return remaining_; }

  void read(MutableBytes target);
  void write(Bytes source);

  // Consumes the next contiguous piece, of at most `limit` bytes.
  MutableBytes take(uint64_t limit);
  uint8_t& take_last_byte();

 private:
  void require(uint64_t size) const;

  std::vector<MutableBytes> pieces_;
  size_t next_ = 0;
  uint64_t remaining_ = 0;
};

// A request from the driver. Its descriptors were copied once and checked, and the guest can't change it any
// more.
struct Chain {
  uint16_t head = 0;
  Buffers readable;
  Buffers writable;
};

// A split virtqueue. A driver's violation of the protocol throws `guestFailed`.
class Virtqueue {
 public:
  static constexpr uint16_t kMaxSize = 256;

  // As the driver sets it. None of it is trusted.
  struct Setup {
    uint16_t size = 0;
    bool ready = false;
    uint64_t descriptor_table = 0;
    uint64_t available_ring = 0;
    uint64_t used_ring = 0;
  };

  explicit Virtqueue(const GuestMemory& memory) : memory_(&memory) {}

  Setup& setup() { return setup_; }

  // Once this has found the queue empty, the driver rings the doorbell for its next request.
  std::optional<Chain> pop();

  // Puts the last popped chain back, untouched.
  void unpop() { --next_available_; }

  // Reads again a chain that was popped before a save.
  [[nodiscard]] Chain walk(uint16_t head) const;

  void complete(const Chain& chain, uint64_t written_bytes);

  // The same in two steps, for chains that the driver must see all at once.
  void stage(const Chain& chain, uint64_t written_bytes);
  void publish();

  // Whether the driver wants an interrupt for what was completed since it was last asked.
  bool take_interrupt(bool uses_event_index);

  // While the driver does not wait for completions, it is asked only about several at once.
  void batch_interrupts(bool batches) { batches_interrupts_ = batches; }
  [[nodiscard]] bool owes_interrupt() const { return next_used_ != last_signalled_; }

  void save(saved::Virtio::Queue::Builder state) const;
  void restore(saved::Virtio::Queue::Reader state);

 private:
  [[nodiscard]] std::atomic_ref<uint16_t> word(uint64_t address) const;
  [[nodiscard]] uint16_t waiting() const;
  void require_possible_size() const;

  const GuestMemory* memory_;
  Setup setup_;
  uint16_t next_available_ = 0;
  uint16_t next_used_ = 0;
  uint16_t last_signalled_ = 0;
  bool batches_interrupts_ = false;
};

}  // namespace ramet::vmm
