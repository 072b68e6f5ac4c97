// A virtio-blk driver that polls. It has one slot for each request in flight, and all vCPUs may use it at
// once.
#pragma once

#include "machine.h"

class Disk {
 public:
  static constexpr uint32_t kRead = 0;
  static constexpr uint32_t kWrite = 1;
  static constexpr uint32_t kFlush = 4;
  static constexpr uint32_t kSlots = 64;

  // Returns the device's status, which is 0 for success.
  uint8_t request(uint32_t type, uint64_t offset, uint64_t buffer, uint32_t size) {
    submit(0, type, offset, buffer, size);
    while (is_busy(0)) {
    }
    return status(0);
  }

  void submit(uint32_t slot, uint32_t type, uint64_t offset, uint64_t buffer, uint32_t size) {
    lock();
    if (base_ == 0) {
      start();
    }
    const auto head = static_cast<uint16_t>(3 * slot);
    const auto data = static_cast<uint16_t>(head + 1);
    const auto last = static_cast<uint16_t>(head + 2);
    slots_[slot] = {{type, 0, offset / 512}, 0xff, true};
    descriptors_[head] = {address_of(slots_[slot].header), sizeof(Header), kNext, size == 0 ? last : data};
    descriptors_[data] = {buffer, size, static_cast<uint16_t>(type == kRead ? kNext | kWritable : kNext),
                          last};
    descriptors_[last] = {address_of(slots_[slot].status), 1, kWritable, 0};
    const uint16_t position = available_.index;
    available_.heads[position % kQueueSize] = head;
    __atomic_add_fetch(&available_.index, 1, __ATOMIC_SEQ_CST);
    const bool wants_doorbell = __atomic_load_n(&used_.doorbell_at, __ATOMIC_SEQ_CST) == position;
    unlock();
    if (wants_doorbell) {
      set(0x50, 0);
    }
  }

  bool is_busy(uint32_t slot) {
    if (__atomic_load_n(&seen_, __ATOMIC_SEQ_CST) != __atomic_load_n(&used_.index, __ATOMIC_SEQ_CST)) {
      take_answers();
    }
    return __atomic_load_n(&slots_[slot].is_busy, __ATOMIC_SEQ_CST);
  }

  [[nodiscard]] uint8_t status(uint32_t slot) const { return slots_[slot].status; }

 private:
  static constexpr uint16_t kNext = 1;
  static constexpr uint16_t kWritable = 2;
  static constexpr uint32_t kQueueSize = 256;

  struct Header {
    uint32_t type;
    uint32_t priority;
    uint64_t sector;
  };

  struct Slot {
    Header header;
    uint8_t status;
    bool is_busy;
  };

  struct alignas(16) Descriptor {
    uint64_t address;
    uint32_t length;
    uint16_t flags;
    uint16_t next;
  };

  struct alignas(64) Available {
    uint16_t flags;
    uint16_t index;
    Array<uint16_t, kQueueSize> heads;
    uint16_t interrupt_at;  // It stays 0, so the device raises its line seldom, and that is masked.
  };

  struct alignas(64) Used {
    struct Entry {
      uint32_t head;
      uint32_t written_bytes;
    };

    uint16_t flags;
    uint16_t index;
    Array<Entry, kQueueSize> entries;
    uint16_t doorbell_at;
  };

  template <typename Value>
  static uint64_t address_of(const Value& value) {
    return reinterpret_cast<uint64_t>(&value);
  }

  void lock() {
    while (__atomic_exchange_n(&is_locked_, true, __ATOMIC_ACQUIRE)) {
    }
  }
  void unlock() { __atomic_store_n(&is_locked_, false, __ATOMIC_RELEASE); }

  void take_answers() {
    lock();
    for (; seen_ != __atomic_load_n(&used_.index, __ATOMIC_SEQ_CST);
         __atomic_add_fetch(&seen_, 1, __ATOMIC_SEQ_CST)) {
      Slot& answered = slots_[used_.entries[seen_ % kQueueSize].head / 3];
      // A second answer to one request counts as a failure.
      answered.status = answered.is_busy ? answered.status : 0xfe;
      __atomic_store_n(&answered.is_busy, false, __ATOMIC_SEQ_CST);
    }
    unlock();
  }

  void set(uint64_t offset, uint32_t value) const { word_at<uint32_t>(base_ + offset) = value; }

  // Ramet's disk is its first device. QEMU's microvm has a row of places for one.
  void find() {
    constexpr uint32_t kBlockDevice = 2;
    base_ = 0xd0000000;
    for (uint64_t next = 0xfeb00000; word_at<uint32_t>(base_ + 8) != kBlockDevice; next += 0x200) {
      base_ = next;
    }
  }

  void start() {
    find();
    set(0x70, 0x03);
    set(0x24, 0);                 // The lower features:
    set(0x20, 1 << 29 | 1 << 9);  // event indices, and flushes.
    set(0x24, 1);                 // The upper features:
    set(0x20, 1);                 // version 1.
    set(0x70, 0x0b);
    set(0x38, kQueueSize);
    set(0x80, address_of(descriptors_));
    set(0x90, address_of(available_));
    set(0xa0, address_of(used_));
    set(0x44, 1);     // The queue is ready,
    set(0x70, 0x0f);  // and so is the driver.
  }

  Array<Descriptor, kQueueSize> descriptors_{};
  Available available_{};
  Used used_{};
  Array<Slot, kSlots> slots_{};
  uint64_t base_ = 0;
  uint16_t seen_ = 0;
  bool is_locked_ = false;
};

extern Disk disk;
