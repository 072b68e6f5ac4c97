#include "ramet/vmm/devices/serial.h"

#include <linux/serial_reg.h>

#include "ramet/schema/error.h"

namespace ramet::vmm {

uint8_t Serial::read(uint16_t offset) {
  const std::lock_guard lock(mutex_);
  const uint8_t value = read_register(offset);
  update_interrupt();
  return value;
}

uint8_t Serial::read_register(uint16_t offset) {
  constexpr uint8_t kFifosEnabled = 0xc0;
  if (divisor_selected() && offset <= UART_DLM) {
    return object_bytes(divisor_)[offset];
  }
  switch (offset) {
    case UART_RX: {
      if (input_.empty()) {
        return 0;
      }
      const uint8_t value = input_.front();
      input_.pop_front();
      return value;
    }
    case UART_IER:
      return interrupt_enable_;
    case UART_IIR: {
      const uint8_t pending = pending_interrupt();
      transmit_interrupt_pending_ &= pending != UART_IIR_THRI;
      return pending | kFifosEnabled;
    }
    case UART_LCR:
      return line_control_;
    case UART_MCR:
      return modem_control_;
    case UART_LSR:
      return UART_LSR_TEMT | UART_LSR_THRE | (input_.empty() ? 0 : UART_LSR_DR);
    case UART_MSR:
      return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
    default:
      return scratch_;
  }
}

void Serial::write(uint16_t offset, uint8_t value) {
  const std::lock_guard lock(mutex_);
  if (divisor_selected() && offset <= UART_DLM) {
    writable_object_bytes(divisor_)[offset] = value;
    return;
  }
  switch (offset) {
    case UART_TX:
      transmit(value);
      break;
    case UART_IER:
      transmit_interrupt_pending_ |= (value & ~interrupt_enable_ & UART_IER_THRI) != 0;
      interrupt_enable_ = value & 0x0f;
      break;
    case UART_LCR:
      line_control_ = value;
      break;
    case UART_MCR:
      modem_control_ = value;
      break;
    case UART_SCR:
      scratch_ = value;
      break;
    default:
      break;
  }
  update_interrupt();
}

void Serial::transmit(uint8_t value) {
  if ((modem_control_ & UART_MCR_LOOP) == 0) {
    log_.append(object_bytes(value));
  } else if (input_.size() < kMaxInputBytes) {
    input_.push_back(value);
  }
  transmit_interrupt_pending_ = true;
}

void Serial::type(Bytes input) {
  const std::lock_guard lock(mutex_);
  if (input_.size() + input.size() > kMaxInputBytes) {
    fail(ErrorCode::UNAVAILABLE, "the serial port holds ", format_bytes(kMaxInputBytes),
         " of unread input at most");
  }
  input_.insert(input_.end(), input.begin(), input.end());
  update_interrupt();
}

uint8_t Serial::pending_interrupt() const {
  if ((interrupt_enable_ & UART_IER_RDI) != 0 && !input_.empty()) {
    return UART_IIR_RDI;
  }
  if ((interrupt_enable_ & UART_IER_THRI) != 0 && transmit_interrupt_pending_) {
    return UART_IIR_THRI;
  }
  return UART_IIR_NO_INT;
}

bool Serial::divisor_selected() const {
  return (line_control_ & UART_LCR_DLAB) != 0;
}

void Serial::update_interrupt() {
  const bool raised = pending_interrupt() != UART_IIR_NO_INT;
  if (raised != std::exchange(line_raised_, raised)) {
    interrupt_(raised);
  }
}

void Serial::save(saved::Serial::Builder state) const {
  const std::lock_guard lock(mutex_);
  state.setInterruptEnable(interrupt_enable_);
  state.setLineControl(line_control_);
  state.setModemControl(modem_control_);
  state.setScratch(scratch_);
  state.setDivisor(divisor_);
  state.setTransmitInterruptPending(transmit_interrupt_pending_);
  std::copy(input_.begin(), input_.end(), state.initInput(input_.size()).begin());
  state.setScrollback(data_of(log_.scrollback()));
}

void Serial::restore(saved::Serial::Reader state) {
  interrupt_enable_ = state.getInterruptEnable();
  line_control_ = state.getLineControl();
  modem_control_ = state.getModemControl();
  scratch_ = state.getScratch();
  divisor_ = state.getDivisor();
  transmit_interrupt_pending_ = state.getTransmitInterruptPending();
  type(bytes_of(state.getInput()));
}

}  // namespace ramet::vmm
