// How the freestanding guest reaches its RAM, its ports and its devices. Addresses are identity-mapped.
#pragma once

#include <cstdint>

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kPageBytes = 4096;
constexpr uint16_t kSerial = 0x3f8;

// There is no standard library here.
template <typename Value, uint64_t Count>
using Array = Value[Count];  // NOLINT(modernize-avoid-c-arrays)

template <typename Word = uint64_t>
volatile Word& word_at(uint64_t address) {
  return *reinterpret_cast<volatile Word*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline void write_port(uint16_t port, uint8_t value) {
  asm volatile("outb %0, %1" : : "a"(value), "d"(port));
}

inline uint8_t read_port(uint16_t port) {
  uint8_t value = 0;
  asm volatile("inb %1, %0" : "=a"(value) : "d"(port));
  return value;
}

inline bool has_input() {
  return (read_port(kSerial + 5) & 1) != 0;
}

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t below(uint64_t limit) {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return (state_ >> 33) % limit;
  }

 private:
  uint64_t state_;
};
