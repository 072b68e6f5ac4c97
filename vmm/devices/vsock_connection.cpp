#include "ramet/vmm/devices/vsock_connection.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>

namespace ramet::vmm {

void VsockConnection::on_socket_events(uint32_t epoll_events) {
  socket_readable_ |= (epoll_events & (EPOLLIN | EPOLLHUP | EPOLLERR)) != 0;
  socket_hung_up_ |= (epoll_events & (EPOLLHUP | EPOLLERR)) != 0;
  // What a closed socket has left for the guest is delivered only to a guest that has accepted.
  if (socket_hung_up_ && (socket_ended_ || state_ != State::kOpen)) {
    abort();
  }
  flush();
}

void VsockConnection::on_packet(const VsockHeader& header, Buffers& payload) {
  guest_buffer_bytes_ = header.buf_alloc;
  guest_forwarded_bytes_ = header.fwd_cnt;
  if (header.op == VIRTIO_VSOCK_OP_RST) {
    state_ = State::kClosed;
  } else if (state_ == State::kRequested && header.op == VIRTIO_VSOCK_OP_RESPONSE) {
    state_ = State::kOpen;
  } else if (state_ != State::kOpen) {
    abort();
  } else if (header.op == VIRTIO_VSOCK_OP_RW) {
    receive(header.len, payload);
  } else if (header.op == VIRTIO_VSOCK_OP_SHUTDOWN) {
    guest_shutdown_ |= header.flags & (VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND);
    flush();
  } else if (header.op == VIRTIO_VSOCK_OP_CREDIT_REQUEST) {
    credit_requested_ = true;
  }
}

void VsockConnection::receive(uint32_t size, Buffers& payload) {
  if (size > payload.remaining() || size > kBufferBytes - unsent_.size()) {
    abort();
    return;
  }
  unsent_.resize(unsent_.size() + size);
  payload.read(MutableBytes(unsent_).last(size));
  flush();
}

void VsockConnection::flush() {
  if (!unsent_.empty()) {
    const ssize_t count = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) {
      abort();
    } else if (count > 0) {
      unsent_.erase(unsent_.begin(), unsent_.begin() + count);
      forwarded_bytes_ += count;
    }
  }
  if (state_ == State::kOpen && unsent_.empty() && (guest_shutdown_ & VIRTIO_VSOCK_SHUTDOWN_SEND) != 0) {
    ::shutdown(socket_.get(), SHUT_WR);
    if ((guest_shutdown_ & VIRTIO_VSOCK_SHUTDOWN_RCV) != 0) {
      state_ = State::kToReset;
    }
  }
}

void VsockConnection::abort() {
  unsent_.clear();
  const bool guest_knows = state_ != State::kToRequest && state_ != State::kClosed;
  state_ = guest_knows ? State::kToReset : State::kClosed;
}

uint32_t VsockConnection::guest_credit() const {
  const uint32_t in_flight = sent_bytes_ - guest_forwarded_bytes_;
  return in_flight < guest_buffer_bytes_ ? guest_buffer_bytes_ - in_flight : 0;
}

bool VsockConnection::can_read() const {
  return socket_readable_ && !socket_ended_ && guest_credit() > 0 &&
         (guest_shutdown_ & VIRTIO_VSOCK_SHUTDOWN_RCV) == 0;
}

bool VsockConnection::has_packet() const {
  if (state_ == State::kOpen) {
    return can_read() || credit_requested_ || forwarded_bytes_ - announced_bytes_ >= kBufferBytes / 4;
  }
  return state_ == State::kToRequest || state_ == State::kToReset;
}

bool VsockConnection::next_packet(VsockHeader& header, Buffers& payload) {
  if (state_ == State::kToRequest) {
    header.op = VIRTIO_VSOCK_OP_REQUEST;
    state_ = State::kRequested;
  } else if (state_ == State::kToReset) {
    header.op = VIRTIO_VSOCK_OP_RST;
    state_ = State::kClosed;
  } else if (!can_read()) {
    header.op = VIRTIO_VSOCK_OP_CREDIT_UPDATE;
  } else if (!read_socket(header, payload)) {
    return false;
  }
  header.buf_alloc = kBufferBytes;
  header.fwd_cnt = announced_bytes_ = forwarded_bytes_;
  credit_requested_ = false;
  return true;
}

bool VsockConnection::read_socket(VsockHeader& header, Buffers& payload) {
  const MutableBytes target = payload.take(std::min<uint32_t>(guest_credit(), 64 * kKiB));
  const ssize_t count = ::recv(socket_.get(), target.data(), target.size(), MSG_DONTWAIT);
  if (count < 0 && errno == EAGAIN) {
    socket_readable_ = false;
    return false;
  }
  if (count > 0) {
    header.op = VIRTIO_VSOCK_OP_RW;
    header.len = count;
    sent_bytes_ += count;
    return true;
  }
  header.op = VIRTIO_VSOCK_OP_SHUTDOWN;
  header.flags = VIRTIO_VSOCK_SHUTDOWN_SEND;
  socket_ended_ = true;
  if (count < 0 || socket_hung_up_) {
    abort();
  }
  return true;
}

}  // namespace ramet::vmm
