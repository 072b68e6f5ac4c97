#include "ramet/vmm/devices/vsock.h"

#include <linux/virtio_ids.h>
#include <sys/epoll.h>

#include <array>
#include <bit>

#include "ramet/schema/error.h"

namespace ramet::vmm {
namespace {

constexpr size_t kReceiveQueue = 0;
constexpr size_t kTransmitQueue = 1;
constexpr size_t kQueueCount = 3;  // The third is for events, of which we send none.

constexpr size_t kMaxPendingResets = 2 * Vsock::kMaxConnections;
constexpr unsigned kRoundsPerTurn = 64;

// A packet is charged to its socket until the driver has freed it. Linux wakes no writer while that is more
// than half of the socket's buffer of 208 KiB, even if credit has come.
constexpr uint64_t kMaxUnannouncedBytes = 16 * kKiB;

}  // namespace

Vsock::Vsock() : epoll_(check(::epoll_create1(EPOLL_CLOEXEC), "make an epoll instance")) {}

VirtioDevice::Description Vsock::describe() const {
  const Bytes config = object_bytes(kGuestAddress);
  return {VIRTIO_ID_VSOCK, 0, kQueueCount, {config.begin(), config.end()}};
}

void Vsock::connect(uint32_t guest_port, File socket) {
  if (connections_.size() >= kMaxConnections) {
    fail(ErrorCode::NO_CAPACITY, "the VM has ", kMaxConnections, " vsock connections, which is the limit");
  }
  Ports ports{0, guest_port};
  do {
    ports.host = next_host_port_++;
  } while (ports.host == UINT32_MAX || connections_.contains(ports));  // The last number means "any port".

  // Edge-triggered, since a socket may stay readable for as long as the guest has no room.
  epoll_event interest{};
  interest.events = EPOLLIN | EPOLLOUT | EPOLLET;
  interest.data.u64 = std::bit_cast<uint64_t>(ports);
  check(::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &interest), "watch a vsock connection");
  connections_.emplace(ports, std::move(socket));
}

bool Vsock::work(std::span<Virtqueue> queues) {
  poll_sockets();
  bool progress = true;
  for (unsigned round = 0; progress && round < kRoundsPerTurn; ++round) {
    progress = take_packet(queues[kTransmitQueue]);
    progress |= give_packets(queues[kReceiveQueue]);
  }
  // The driver only frees what it has sent, and does that at any interrupt.
  queues[kTransmitQueue].batch_interrupts(unannounced_bytes_ < kMaxUnannouncedBytes);
  std::erase_if(connections_, [](const auto& entry) { return entry.second.finished(); });
  return progress;
}

void Vsock::poll_sockets() {
  std::array<epoll_event, 64> events{};
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (int index = 0; index < count; ++index) {
    const uint64_t key = events[index].data.u64;
    if (const auto found = connections_.find(std::bit_cast<Ports>(key)); found != connections_.end()) {
      found->second.on_socket_events(events[index].events);
    }
  }
}

bool Vsock::take_packet(Virtqueue& queue) {
  // A guest that doesn't take our answers is not heard either.
  auto chain = resets_.size() < kMaxPendingResets ? queue.pop() : std::nullopt;
  if (!chain) {
    return false;
  }
  VsockHeader header{};
  chain->readable.read(writable_object_bytes(header));
  const Ports ports{header.dst_port, header.src_port};
  const auto found = connections_.find(ports);
  if (found != connections_.end() && header.type == VIRTIO_VSOCK_TYPE_STREAM &&
      header.dst_cid == kHostAddress) {
    found->second.on_packet(header, chain->readable);
  } else if (header.op != VIRTIO_VSOCK_OP_RST && found == connections_.end()) {
    resets_.push_back(ports);
  }
  unannounced_bytes_ = (queue.owes_interrupt() ? unannounced_bytes_ : 0) + header.len;
  queue.complete(*chain, 0);
  return true;
}

bool Vsock::give_packets(Virtqueue& queue) {
  bool progress = false;
  if (!resets_.empty() && give_packet(queue, resets_.front(), nullptr)) {
    resets_.pop_front();
    progress = true;
  }
  for (auto& [ports, connection] : connections_) {
    progress |= connection.has_packet() && give_packet(queue, ports, &connection);
  }
  return progress;
}

bool Vsock::give_packet(Virtqueue& queue, Ports ports, VsockConnection* connection) {
  auto chain = queue.pop();
  if (!chain) {
    return false;
  }
  VsockHeader header{};
  Buffers payload = chain->writable;
  payload.write(object_bytes(header));
  header.src_cid = kHostAddress;
  header.dst_cid = kGuestAddress;
  header.src_port = ports.host;
  header.dst_port = ports.guest;
  header.type = VIRTIO_VSOCK_TYPE_STREAM;
  header.op = VIRTIO_VSOCK_OP_RST;
  if (connection != nullptr && !connection->next_packet(header, payload)) {
    queue.unpop();
    return true;
  }
  chain->writable.write(object_bytes(header));
  queue.complete(*chain, sizeof header + header.len);
  return true;
}

void Vsock::reset() {
  connections_.clear();
  resets_.clear();
}

void Vsock::save(saved::Virtio::Device::Builder state) const {
  std::vector<Ports> open(resets_.begin(), resets_.end());
  for (const auto& entry : connections_) {
    open.push_back(entry.first);
  }
  auto vsock = state.initVsock();
  vsock.setNextHostPort(next_host_port_);
  auto list = vsock.initConnections(open.size());
  for (unsigned index = 0; index < open.size(); ++index) {
    list[index].setHost(open[index].host);
    list[index].setGuest(open[index].guest);
  }
}

void Vsock::restore(saved::Virtio::Device::Reader state) {
  if (!state.isVsock()) {
    fail(ErrorCode::CORRUPT, "the saved machine's vsock device has no state");
  }
  next_host_port_ = state.getVsock().getNextHostPort();
  for (const auto ports : state.getVsock().getConnections()) {
    resets_.push_back({ports.getHost(), ports.getGuest()});
  }
}

}  // namespace ramet::vmm
