#include "ramet/vmm/devices/net.h"

#include <linux/virtio_ids.h>
#include <net/ethernet.h>
#include <netinet/tcp.h>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::vmm {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = net::Packet::Kind;

// <linux/virtio_net.h> is not valid C++.
struct Config {
  net::MacAddress mac;
  uint16_t status;
  uint16_t max_queue_pairs;
  uint16_t mtu;
};

struct Header {
  static constexpr uint8_t kChecksumIsValid = 2;

  uint8_t flags;
  std::array<uint8_t, 9> offloads;
  uint16_t buffer_count;
};

constexpr uint64_t kGuestChecksums = 1 << 1;
constexpr uint64_t kHasMtu = 1 << 3;
constexpr uint64_t kHasMac = 1 << 5;
constexpr uint64_t kMergesBuffers = 1 << 15;

constexpr size_t kReceiveQueue = 0;
constexpr size_t kTransmitQueue = 1;
constexpr size_t kQueueCount = 2;

constexpr unsigned kFramesPerTurn = 64;
constexpr size_t kMaxFrameBytes = sizeof(ether_header) + net::kMtu;

// While this much waits for the guest, neither it nor the sockets are heard. Beyond the limit, frames are
// lost.
constexpr size_t kCongestedBytes = kMiB;
constexpr size_t kMaxWaitingBytes = 16 * kMiB;

// libslirp keeps an unused UDP socket for longer than this.
bool is_recent(Clock::time_point time) {
  return Clock::now() - time < std::chrono::seconds(9);
}

}  // namespace

VirtioDevice::Description Net::describe() const {
  const Config config{net::kGuestMac, 0, 0, net::kMtu};
  const Bytes bytes = object_bytes(config);
  return {VIRTIO_ID_NET,
          kGuestChecksums | kHasMtu | kHasMac | kMergesBuffers,
          kQueueCount,
          {bytes.begin(), bytes.end()}};
}

bool Net::work(std::span<Virtqueue> queues) {
  unsigned taken = 0;
  while (taken < kFramesPerTurn && !is_congested() && take_frame(queues[kTransmitQueue])) {
    ++taken;
  }
  const bool was_congested = is_congested();
  if (stack_ && !was_congested) {
    stack_->work();
  }
  unsigned given = 0;
  while (given < kFramesPerTurn && give_frame(queues[kReceiveQueue])) {
    ++given;
  }
  return taken == kFramesPerTurn || given == kFramesPerTurn || (was_congested && given > 0);
}

VirtioDevice::Interest Net::interest() {
  return stack_ && !is_congested() ? stack_->interest() : Interest();
}

bool Net::is_congested() const {
  return waiting_bytes_ >= kCongestedBytes;
}

bool Net::take_frame(Virtqueue& queue) {
  auto chain = queue.pop();
  if (!chain) {
    return false;
  }
  Header header{};
  chain->readable.read(writable_object_bytes(header));
  if (const size_t size = chain->readable.remaining(); size <= kMaxFrameBytes) {
    // The copy is what gets checked, and the guest can't change it.
    taken_.resize(std::max(taken_.size(), size));
    const MutableBytes frame = MutableBytes(taken_).first(size);
    chain->readable.read(frame);
    send(frame);
  }
  queue.complete(*chain, 0);
  return true;
}

void Net::send(MutableBytes frame) {
  auto packet = net::Packet::parse(frame);
  if (!packet) {
    return;
  }
  // The firewall comes last, since it may change a frame that it passes.
  if (!has_socket_for(*packet) || !firewall_.from_guest(*packet)) {
    if (packet->kind != Kind::kControl && !packet->has_flag(TH_RST)) {
      enqueue(net::make_refusal(*packet));
    }
    return;
  }
  if (packet->kind == Kind::kUdp) {
    note_sender(packet->source);
  }
  if (!stack_) {
    stack_.emplace([this](Bytes received) { receive(received); });
  }
  sent_bytes_ += packet->payload.size();
  stack_->input(frame);
}

bool Net::has_socket_for(const net::Packet& packet) const {
  if ((stack_ ? stack_->socket_count() : 0) < firewall_.policy().max_connections()) {
    return true;
  }
  if (packet.kind != Kind::kUdp) {
    return packet.kind != Kind::kPing && !packet.has_flag(TH_SYN);
  }
  const auto found = last_sent_.find(packet.source);
  return found != last_sent_.end() && is_recent(found->second);
}

void Net::note_sender(const net::Endpoint& sender) {
  last_sent_[sender] = Clock::now();
  if (last_sent_.size() > 2 * firewall_.policy().max_connections()) {
    std::erase_if(last_sent_, [](const auto& entry) { return !is_recent(entry.second); });
  }
}

void Net::receive(Bytes frame) {
  net::Frame copy(frame.begin(), frame.end());
  if (auto packet = net::Packet::parse(copy); packet && firewall_.to_guest(*packet)) {
    received_bytes_ += packet->payload.size();
    enqueue(std::move(copy));
  }
}

void Net::enqueue(net::Frame frame) {
  if (waiting_bytes_ < kMaxWaitingBytes) {
    waiting_bytes_ += frame.size();
    waiting_.push_back(std::move(frame));
  }
}

bool Net::give_frame(Virtqueue& queue) {
  if (waiting_.empty()) {
    return false;
  }
  const size_t size = sizeof(Header) + waiting_.front().size();
  std::vector<Chain> chains;
  for (size_t room = 0; room < size; room += chains.back().writable.remaining()) {
    auto chain = chains.size() < Virtqueue::kMaxSize ? queue.pop() : std::nullopt;
    if (!chain) {
      std::ranges::for_each(chains, [&](const Chain& /*unused*/) { queue.unpop(); });
      return false;
    }
    chains.push_back(std::move(*chain));
  }
  const Header header{Header::kChecksumIsValid, {}, static_cast<uint16_t>(chains.size())};
  Bytes rest = waiting_.front();
  for (Chain& chain : chains) {
    const uint64_t room = chain.writable.remaining();
    if (&chain == &chains.front()) {
      chain.writable.write(object_bytes(header));
    }
    const Bytes part = rest.first(std::min(rest.size(), chain.writable.remaining()));
    chain.writable.write(part);
    rest = rest.subspan(part.size());
    queue.stage(chain, room - chain.writable.remaining());
  }
  queue.publish();
  waiting_bytes_ -= waiting_.front().size();
  waiting_.pop_front();
  if (waiting_.empty()) {
    firewall_.note_resets_delivered();
  }
  return true;
}

void Net::set_policy(net::Policy policy) {
  auto resets = firewall_.set_policy(std::move(policy));
  for (net::Frame& reset : resets.to_guest) {
    enqueue(std::move(reset));
  }
  for (const net::Frame& reset : resets.to_host) {
    if (stack_) {
      stack_->input(reset);
    }
  }
}

void Net::reset() {
  stack_.reset();
  firewall_.forget_connections();
  last_sent_.clear();
  waiting_.clear();
  waiting_bytes_ = 0;
}

void Net::save(saved::Virtio::Device::Builder state) const {
  firewall_.save(state.initNet());
}

void Net::restore(saved::Virtio::Device::Reader state) {
  if (!state.isNet()) {
    fail(ErrorCode::CORRUPT, "the saved machine's network device has no state");
  }
  for (net::Frame& reset : firewall_.restore(state.getNet())) {
    enqueue(std::move(reset));
  }
}

}  // namespace ramet::vmm
