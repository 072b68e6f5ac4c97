// virtio-net. Its cable leads through the firewall to libslirp.
#pragma once

#include <chrono>

#include "ramet/vmm/net/firewall.h"
#include "ramet/vmm/net/stack.h"

namespace ramet::vmm {

class Net final : public VirtioDevice {
 public:
  explicit Net(net::Policy policy) : firewall_(std::move(policy)) {}

  void set_policy(net::Policy policy);

  [[nodiscard]] Description describe() const override;
  bool work(std::span<Virtqueue> queues) override;
  [[nodiscard]] Interest interest() override;
  void reset() override;
  void save(saved::Virtio::Device::Builder state) const override;
  void restore(saved::Virtio::Device::Reader state) override;

  // What has passed the firewall so far, without headers. Any thread may ask.
  [[nodiscard]] uint64_t received_bytes() const { return received_bytes_; }
  [[nodiscard]] uint64_t sent_bytes() const { return sent_bytes_; }

 private:
  // These return whether they did anything.
  bool take_frame(Virtqueue& queue);
  bool give_frame(Virtqueue& queue);

  void send(MutableBytes frame);
  void receive(Bytes frame);
  void enqueue(net::Frame frame);
  [[nodiscard]] bool has_socket_for(const net::Packet& packet) const;
  void note_sender(const net::Endpoint& sender);
  [[nodiscard]] bool is_congested() const;

  net::Firewall firewall_;
  std::deque<net::Frame> waiting_;  // For the guest.
  size_t waiting_bytes_ = 0;
  net::Frame taken_;
  std::atomic<uint64_t> received_bytes_ = 0;
  std::atomic<uint64_t> sent_bytes_ = 0;

  // When each of the guest's UDP ports last sent.
  std::map<net::Endpoint, std::chrono::steady_clock::time_point> last_sent_;

  std::optional<net::Stack> stack_;  // From the first frame on: most forks never send one.
};

}  // namespace ramet::vmm
