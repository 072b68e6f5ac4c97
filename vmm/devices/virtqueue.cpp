#include "ramet/vmm/devices/virtqueue.h"

#include <bit>

#include "ramet/schema/error.h"

namespace ramet::vmm {
namespace {

// Both rings are: flags, index, entries, and the other side's event index.
constexpr uint64_t kIndexOffset = 2;
constexpr uint64_t kEntriesOffset = 4;

// A batch must not fill the queue, even if each of its packets takes Linux's most of 19 descriptors.
constexpr uint16_t kBatchesPerQueue = 32;

struct Descriptor {
  static constexpr uint16_t kHasNext = 1;
  static constexpr uint16_t kWritable = 2;
  static constexpr uint16_t kIndirect = 4;

  uint64_t address;
  uint32_t length;
  uint16_t flags;
  uint16_t next;
};

struct UsedEntry {
  uint32_t head;
  uint32_t written_bytes;
};

[[noreturn]] void violation(std::string_view what) {
  fail(ErrorCode::GUEST_FAILED, "the guest's virtio driver gave ", what);
}

}  // namespace

void Buffers::append(MutableBytes piece) {
  if (!piece.empty()) {
    pieces_.push_back(piece);
    remaining_ += piece.size();
  }
}

void Buffers::read(MutableBytes target) {
  require(target.size());
  while (!target.empty()) {
    const Bytes piece = take(target.size());
    std::memcpy(target.data(), piece.data(), piece.size());
    target = target.subspan(piece.size());
  }
}

void Buffers::write(Bytes source) {
  require(source.size());
  while (!source.empty()) {
    const MutableBytes piece = take(source.size());
    std::memcpy(piece.data(), source.data(), piece.size());
    source = source.subspan(piece.size());
  }
}

MutableBytes Buffers::take(uint64_t limit) {
  require(1);
  MutableBytes& front = pieces_[next_];
  const MutableBytes taken = front.first(std::min(limit, front.size()));
  front = front.subspan(taken.size());
  next_ += front.empty() ? 1 : 0;
  remaining_ -= taken.size();
  return taken;
}

uint8_t& Buffers::take_last_byte() {
  require(1);
  const MutableBytes last = pieces_.back();
  pieces_.pop_back();
  remaining_ -= last.size();
  append(last.first(last.size() - 1));
  return last.back();
}

void Buffers::require(uint64_t size) const {
  if (size > remaining_) {
    violation("a buffer that is too short");
  }
}

std::optional<Chain> Virtqueue::pop() {
  if (!setup_.ready) {
    return std::nullopt;
  }
  require_possible_size();
  if (waiting() == 0) {
    // Ask for the doorbell, and look again: the driver may have added a request before it saw this.
    word(setup_.used_ring + kEntriesOffset + setup_.size * sizeof(UsedEntry)).store(next_available_);
    if (waiting() == 0) {
      return std::nullopt;
    }
  }
  const uint64_t position = next_available_++ % setup_.size;
  return walk(word(setup_.available_ring + kEntriesOffset + position * sizeof(uint16_t)).load());
}

// The driver can change it at any time, also while a request is in flight.
void Virtqueue::require_possible_size() const {
  if (setup_.size > kMaxSize || !std::has_single_bit(setup_.size)) {
    violation("an impossible queue size");
  }
}

uint16_t Virtqueue::waiting() const {
  const uint16_t count = word(setup_.available_ring + kIndexOffset).load() - next_available_;
  if (count > setup_.size) {
    violation("more requests than its queue holds");
  }
  return count;
}

Chain Virtqueue::walk(uint16_t head) const {
  Chain chain{head, {}, {}};
  uint64_t table = setup_.descriptor_table;
  uint64_t table_size = setup_.size;
  bool indirect = false;
  uint16_t index = head;
  for (unsigned steps = 0; steps <= kMaxSize; ++steps) {
    if (index >= table_size) {
      violation("a descriptor outside its table");
    }
    const auto descriptor = memory_->load<Descriptor>(table + index * sizeof(Descriptor));
    if ((descriptor.flags & Descriptor::kIndirect) != 0) {
      if (std::exchange(indirect, true)) {
        violation("nested indirect descriptors");
      }
      table = descriptor.address;
      table_size = descriptor.length / sizeof(Descriptor);
      index = 0;
      continue;
    }
    Buffers& side = (descriptor.flags & Descriptor::kWritable) != 0 ? chain.writable : chain.readable;
    side.append(memory_->at(descriptor.address, descriptor.length));
    if ((descriptor.flags & Descriptor::kHasNext) == 0) {
      return chain;
    }
    index = descriptor.next;
  }
  violation("a chain of descriptors that doesn't end");
}

void Virtqueue::complete(const Chain& chain, uint64_t written_bytes) {
  stage(chain, written_bytes);
  publish();
}

void Virtqueue::stage(const Chain& chain, uint64_t written_bytes) {
  require_possible_size();
  const UsedEntry entry{chain.head, static_cast<uint32_t>(written_bytes)};
  const uint64_t position = next_used_++ % setup_.size;
  memory_->write(setup_.used_ring + kEntriesOffset + position * sizeof entry, object_bytes(entry));
}

void Virtqueue::publish() {
  word(setup_.used_ring + kIndexOffset).store(next_used_);
}

bool Virtqueue::take_interrupt(bool uses_event_index) {
  constexpr uint16_t kNoInterrupt = 1;
  const uint16_t completed = next_used_ - last_signalled_;
  if (completed == 0 || (batches_interrupts_ && completed < setup_.size / kBatchesPerQueue)) {
    return false;
  }
  last_signalled_ = next_used_;
  if (!uses_event_index) {
    return (word(setup_.available_ring).load() & kNoInterrupt) == 0;
  }
  const uint16_t wanted =
      word(setup_.available_ring + kEntriesOffset + setup_.size * sizeof(uint16_t)).load();
  return static_cast<uint16_t>(next_used_ - wanted - 1) < completed;
}

std::atomic_ref<uint16_t> Virtqueue::word(uint64_t address) const {
  if (address % sizeof(uint16_t) != 0) {
    violation("a misaligned ring");
  }
  return std::atomic_ref(*reinterpret_cast<uint16_t*>(memory_->at(address, sizeof(uint16_t)).data()));
}

void Virtqueue::save(saved::Virtio::Queue::Builder state) const {
  state.setSize(setup_.size);
  state.setReady(setup_.ready);
  state.setDescriptorTable(setup_.descriptor_table);
  state.setAvailableRing(setup_.available_ring);
  state.setUsedRing(setup_.used_ring);
  state.setNextAvailable(next_available_);
  state.setNextUsed(next_used_);
}

void Virtqueue::restore(saved::Virtio::Queue::Reader state) {
  setup_ = {state.getSize(), state.getReady(), state.getDescriptorTable(), state.getAvailableRing(),
            state.getUsedRing()};
  next_available_ = state.getNextAvailable();
  last_signalled_ = next_used_ = state.getNextUsed();
}

}  // namespace ramet::vmm
