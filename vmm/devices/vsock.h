// virtio-vsock. Only the host opens connections; the guest's attempts are refused.
#pragma once

#include <deque>
#include <map>

#include "ramet/vmm/devices/virtio_device.h"
#include "ramet/vmm/devices/vsock_connection.h"

namespace ramet::vmm {

class Vsock final : public VirtioDevice {
 public:
  static constexpr size_t kMaxConnections = 1024;
  static constexpr uint64_t kHostAddress = 2;
  static constexpr uint64_t kGuestAddress = 3;

  Vsock();

  // Joins a stream socket to a port of the guest. If the guest refuses, the socket is closed.
  void connect(uint32_t guest_port, File socket);

  [[nodiscard]] Description describe() const override;
  bool work(std::span<Virtqueue> queues) override;
  [[nodiscard]] Interest interest() override { return {{{epoll_.get(), POLLIN, 0}}}; }
  void reset() override;
  void save(saved::Virtio::Device::Builder state) const override;

  // The other ends of the guest's connections stayed with the machine that was saved, so all are reset.
  void restore(saved::Virtio::Device::Reader state) override;

 private:
  struct Ports {
    uint32_t host;
    uint32_t guest;

    bool operator<(const Ports& other) const {
      return std::pair(host, guest) < std::pair(other.host, other.guest);
    }
  };

  void poll_sockets();

  // These return whether they did anything.
  bool take_packet(Virtqueue& queue);
  bool give_packets(Virtqueue& queue);
  static bool give_packet(Virtqueue& queue, Ports ports, VsockConnection* connection);

  File epoll_;
  std::map<Ports, VsockConnection> connections_;
  std::deque<Ports> resets_;  // For connections that we don't know.
  uint32_t next_host_port_ = 1;
  uint64_t unannounced_bytes_ = 0;  // What the guest has sent since it was last interrupted for that.
};

}  // namespace ramet::vmm
