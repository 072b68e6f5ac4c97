// A 16550 UART whose transmitter is never busy.
#pragma once

#include <deque>
#include <mutex>

#include "ramet/vmm/devices/console_log.h"
#include "ramet/vmm/kvm/vm.h"

namespace ramet::vmm {

class Serial {
 public:
  static constexpr size_t kMaxInputBytes = 4 * kKiB;

  Serial(ConsoleLog& log, InterruptLine interrupt) : log_(log), interrupt_(std::move(interrupt)) {}

  uint8_t read(uint16_t offset);
  void write(uint16_t offset, uint8_t value);

  // Queues all of it, or throws `unavailable`.
  void type(Bytes input);

  void save(saved::Serial::Builder state) const;
  void restore(saved::Serial::Reader state);

 private:
  uint8_t read_register(uint16_t offset);
  void transmit(uint8_t value);
  [[nodiscard]] uint8_t pending_interrupt() const;
  [[nodiscard]] bool divisor_selected() const;
  void update_interrupt();

  ConsoleLog& log_;
  InterruptLine interrupt_;
  mutable std::mutex mutex_;
  std::deque<uint8_t> input_;
  uint16_t divisor_ = 1;
  uint8_t interrupt_enable_ = 0;
  uint8_t line_control_ = 0;
  uint8_t modem_control_ = 0;
  uint8_t scratch_ = 0;
  bool transmit_interrupt_pending_ = false;
  bool line_raised_ = false;
};

}  // namespace ramet::vmm
