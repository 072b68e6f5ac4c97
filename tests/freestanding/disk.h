// A virtio-blk driver that makes one request at a time, and polls for its end. Addresses are identity-mapped.
#pragma once

#include <cstdint>

class Disk {
 public:
  static constexpr uint32_t kRead = 0;
  static constexpr uint32_t kWrite = 1;
  static constexpr uint32_t kFlush = 4;

  // Returns the device's status, which is 0 for success.
  uint8_t request(uint32_t type, uint64_t offset, uint64_t buffer, uint32_t size) {
    if (!started_) {
      start();
    }
    header_ = {type, 0, offset / 512};
    descriptors_[0] = {address_of(header_), sizeof header_, kNext, static_cast<uint16_t>(size == 0 ? 2 : 1)};
    descriptors_[1] = {buffer, size, static_cast<uint16_t>(type == kRead ? kNext | kWritable : kNext), 2};
    descriptors_[2] = {address_of(status_), 1, kWritable, 0};
    __atomic_add_fetch(&available_.index, 1, __ATOMIC_SEQ_CST);
    set(0x50, 0);
    while (__atomic_load_n(&used_.index, __ATOMIC_SEQ_CST) != available_.index) {
    }
    return status_;
  }

 private:
  static constexpr uint16_t kNext = 1;
  static constexpr uint16_t kWritable = 2;
  static constexpr uint32_t kQueueSize = 4;

  struct Header {
    uint32_t type;
    uint32_t priority;
    uint64_t sector;
  };

  struct Descriptor {
    uint64_t address;
    uint32_t length;
    uint16_t flags;
    uint16_t next;
  };

  // Every request begins with descriptor 0, so the entries are never looked at.
  struct Ring {
    uint16_t flags = 1;  // No interrupts.
    uint16_t index = 0;
    uint64_t
        entries[kQueueSize + 1]{};  // NOLINT(modernize-avoid-c-arrays): there is no standard library here.
  } __attribute__((packed, aligned(4)));

  template <typename Value>
  static uint64_t address_of(const Value& value) {
    return reinterpret_cast<uint64_t>(&value);
  }

  static void set(uint64_t offset, uint32_t value) {
    *reinterpret_cast<volatile uint32_t*>(0xd0000000 + offset) = value;  // NOLINT(performance-no-int-to-ptr)
  }

  void start() {
    set(0x24, 1);  // The upper features:
    set(0x20, 1);  // version 1.
    set(0x38, kQueueSize);
    set(0x80, address_of(descriptors_));
    set(0x90, address_of(available_));
    set(0xa0, address_of(used_));
    set(0x44, 1);     // The queue is ready,
    set(0x70, 0x0f);  // and so is the driver.
    started_ = true;
  }

  Descriptor descriptors_[kQueueSize]{};  // NOLINT(modernize-avoid-c-arrays)
  Ring available_;
  Ring used_;
  Header header_{};
  uint8_t status_ = 0;
  bool started_ = false;
};
