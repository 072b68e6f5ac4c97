// libslirp, which turns the guest's frames into calls on the host's sockets. It checks no destination.
#pragma once

#include <functional>
#include <memory>
#include <set>

#include "ramet/vmm/devices/virtio_device.h"

struct Slirp;

namespace ramet::vmm::net {

class Stack {
 public:
  // Gets the frames for the guest, and must not throw.
  using Output = std::function<void(Bytes frame)>;

  explicit Stack(Output output);
  Stack(const Stack&) = delete;
  ~Stack();

  void input(Bytes frame);

  // Serves the sockets that are ready and the timers that are due, without waiting.
  void work();
  VirtioDevice::Interest interest();

  [[nodiscard]] size_t socket_count() const { return sockets_.size(); }

 private:
  struct Callbacks;

  Output output_;
  std::set<int> sockets_;
  Slirp* slirp_;
};

}  // namespace ramet::vmm::net
