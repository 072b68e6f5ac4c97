#include "ramet/vmm/net/stack.h"

#include <glib.h>
#include <slirp/libslirp.h>

#include <chrono>

#include "ramet/vmm/net/addresses.h"

namespace ramet::vmm::net {
namespace {

using Descriptors = std::vector<pollfd>;

// libslirp asks to be called this often even when it has nothing to do.
constexpr uint32_t kIdleTimeoutMillis = 1000;

constexpr std::array<std::pair<int, short>, 5> kEvents = {{{SLIRP_POLL_IN, POLLIN},
                                                           {SLIRP_POLL_OUT, POLLOUT},
                                                           {SLIRP_POLL_PRI, POLLPRI},
                                                           {SLIRP_POLL_ERR, POLLERR},
                                                           {SLIRP_POLL_HUP, POLLHUP}}};

int add_descriptor(int descriptor, int slirp_events, void* list) {
  auto& descriptors = *static_cast<Descriptors*>(list);
  pollfd& added = descriptors.emplace_back(pollfd{descriptor, 0, 0});
  for (const auto& [theirs, ours] : kEvents) {
    added.events |= (slirp_events & theirs) != 0 ? ours : 0;
  }
  return static_cast<int>(descriptors.size() - 1);
}

int events_of(int index, void* list) {
  int slirp_events = 0;
  for (const auto& [theirs, ours] : kEvents) {
    slirp_events |= (static_cast<Descriptors*>(list)->at(index).revents & ours) != 0 ? theirs : 0;
  }
  return slirp_events;
}

template <typename Address>
Address to_c(const IpAddress& address) {
  Address converted{};
  std::memcpy(&converted, address.bytes().data(), sizeof converted);
  return converted;
}

SlirpConfig make_config() {
  SlirpConfig config{};
  config.version = 4;
  config.in_enabled = config.in6_enabled = true;
  config.vnetwork = to_c<in_addr>(Subnet::v4().range.first);
  config.vnetmask.s_addr = htonl(UINT32_MAX << (32 - Subnet::v4().range.prefix_bits));
  config.vhost = config.vnameserver = to_c<in_addr>(Subnet::v4().gateway);
  config.vprefix_addr6 = to_c<in6_addr>(Subnet::v6().range.first);
  config.vprefix_len = Subnet::v6().range.prefix_bits;
  config.vhost6 = config.vnameserver6 = to_c<in6_addr>(Subnet::v6().gateway);
  config.if_mtu = config.if_mru = kMtu;
  config.disable_host_loopback = config.disable_dns = config.disable_dhcp = true;
  return config;
}

}  // namespace

struct Stack::Callbacks : SlirpCb {
  Callbacks() : SlirpCb{} {
    send_packet = [](const void* frame, size_t size, void* stack) {
      static_cast<Stack*>(stack)->output_({static_cast<const uint8_t*>(frame), size});
      return static_cast<ssize_t>(size);
    };
    clock_get_ns = [](void* /*stack*/) -> int64_t {
      return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    };
    register_poll_fd = [](int socket, void* stack) { static_cast<Stack*>(stack)->sockets_.insert(socket); };
    unregister_poll_fd = [](int socket, void* stack) { static_cast<Stack*>(stack)->sockets_.erase(socket); };
    guest_error = [](const char* /*message*/, void* /*stack*/) {};
    notify = [](void* /*stack*/) {};

    // Its only timer is for router advertisements, which the guest doesn't need.
    timer_new_opaque = [](SlirpTimerId /*id*/, void* /*argument*/, void* stack) { return stack; };
    timer_mod = [](void* /*timer*/, int64_t /*time*/, void* /*stack*/) {};
    timer_free = [](void* /*timer*/, void* /*stack*/) {};

    // A guest could fill the file of last words with warnings.
    ::g_log_set_default_handler([](auto... /*message*/) {}, nullptr);
  }
};

Stack::Stack(Output output) : output_(std::move(output)) {
  static const Callbacks callbacks;
  const SlirpConfig config = make_config();
  slirp_ = ::slirp_new(&config, &callbacks, this);
}

Stack::~Stack() {
  ::slirp_cleanup(slirp_);
}

void Stack::input(Bytes frame) {
  ::slirp_input(slirp_, frame.data(), static_cast<int>(frame.size()));
}

void Stack::work() {
  Descriptors descriptors = interest().descriptors;
  const int result = ::poll(descriptors.data(), descriptors.size(), 0);
  ::slirp_pollfds_poll(slirp_, result < 0 ? 1 : 0, events_of, &descriptors);
}

VirtioDevice::Interest Stack::interest() {
  VirtioDevice::Interest interest;
  uint32_t timeout_millis = kIdleTimeoutMillis;
  ::slirp_pollfds_fill(slirp_, &timeout_millis, add_descriptor, &interest.descriptors);
  if (timeout_millis < kIdleTimeoutMillis || !sockets_.empty()) {
    interest.timeout_millis = static_cast<int>(timeout_millis);
  }
  return interest;
}

}  // namespace ramet::vmm::net
