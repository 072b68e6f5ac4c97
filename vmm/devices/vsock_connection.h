// One stream between a host socket and a guest port, with vsock's credit-based flow control.
#pragma once

#include <linux/virtio_vsock.h>

#include "ramet/schema/size.h"
#include "ramet/vmm/devices/virtqueue.h"

namespace ramet::vmm {

using VsockHeader = virtio_vsock_hdr;

class VsockConnection {
 public:
  // What the guest may send before the host's side has taken any of it.
  static constexpr uint32_t kBufferBytes = 256 * kKiB;

  explicit VsockConnection(File socket) : socket_(std::move(socket)) {}

  void on_socket_events(uint32_t epoll_events);
  void on_packet(const VsockHeader& header, Buffers& payload);

  [[nodiscard]] bool has_packet() const;

  // Fills in all of the header but its addresses. Returns false if the socket had nothing after all.
  bool next_packet(VsockHeader& header, Buffers& payload);

  [[nodiscard]] bool finished() const { return state_ == State::kClosed && unsent_.empty(); }

 private:
  enum class State { kToRequest, kRequested, kOpen, kToReset, kClosed };

  void receive(uint32_t size, Buffers& payload);
  void flush();
  void abort();
  bool read_socket(VsockHeader& header, Buffers& payload);
  [[nodiscard]] uint32_t guest_credit() const;
  [[nodiscard]] bool can_read() const;

  File socket_;
  State state_ = State::kToRequest;

  // Towards the guest.
  bool socket_readable_ = true;
  bool socket_ended_ = false;
  bool socket_hung_up_ = false;
  uint32_t sent_bytes_ = 0;
  uint32_t guest_buffer_bytes_ = 0;
  uint32_t guest_forwarded_bytes_ = 0;

  // From the guest.
  std::vector<uint8_t> unsent_;
  uint32_t guest_shutdown_ = 0;
  uint32_t forwarded_bytes_ = 0;
  uint32_t announced_bytes_ = 0;
  bool credit_requested_ = false;
};

}  // namespace ramet::vmm
