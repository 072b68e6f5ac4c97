#include "ramet/actors/host/system/host_network.h"

#include <ifaddrs.h>
#include <kj/encoding.h>
#include <linux/ipv6_route.h>
#include <resolv.h>

#include <algorithm>
#include <bit>
#include <fstream>

#include "ramet/schema/error.h"
#include "ramet/schema/network/address.h"
#include "ramet/schema/network/node_ranges.h"

namespace ramet {
namespace {

// So a large fork looks once.
constexpr std::chrono::seconds kFreshFor{1};

void add_address(std::vector<std::string>& texts, const void* address) {
  const auto* v4 = static_cast<const sockaddr_in*>(address);
  const auto* v6 = static_cast<const sockaddr_in6*>(address);
  if (address != nullptr && v4->sin_family == AF_INET) {
    texts.push_back(IpAddress(object_bytes(v4->sin_addr)).text());
  } else if (address != nullptr && v6->sin6_family == AF_INET6) {
    texts.push_back(IpAddress(object_bytes(v6->sin6_addr)).text());
  }
}

std::vector<std::string> host_resolvers() {
  struct __res_state state{};
  check(::res_ninit(&state), "read /etc/resolv.conf");
  KJ_DEFER(::res_nclose(&state));
  std::vector<std::string> resolvers;
  for (int index = 0; index < state.nscount; ++index) {
    const sockaddr_in6* v6 = state._u._ext.nsaddrs[index];
    add_address(resolvers, v6 != nullptr ? static_cast<const void*>(v6) : &state.nsaddr_list[index]);
  }
  return resolvers;
}

// With a shorter prefix, a route without a gateway is a tunnel to the internet, and no neighbourhood.
bool is_neighbourhood(const IpRange& range) {
  return range.prefix_bits >= (range.first.is_v6() ? 32 : 8);
}

// The networks that the host reaches without a router. The kernel has a route for each, whether that came
// from an address's netmask, from a router's advertisement or from an operator. Routers count too.
std::vector<IpRange> networks_on_link() {
  std::vector<IpRange> networks;
  std::ifstream v4("/proc/net/route");
  for (std::string line; std::getline(v4, line);) {
    std::string ignored;
    uint32_t target = 0;
    uint32_t router = 0;
    uint32_t mask = 0;
    if (std::istringstream(line) >> ignored >> std::hex >> target >> router >> ignored >> ignored >>
        ignored >> ignored >> mask) {
      networks.push_back({IpAddress(object_bytes(router == 0 ? target : router)),
                          router == 0 ? static_cast<unsigned>(std::popcount(mask)) : 32});
    }
  }
  std::ifstream v6("/proc/net/ipv6_route");
  for (std::string line; std::getline(v6, line);) {
    std::string ignored;
    std::string target;
    std::string router;
    unsigned bits = 0;
    uint32_t flags = 0;
    std::istringstream(line) >> target >> std::hex >> bits >> ignored >> ignored >> router >> ignored >>
        ignored >> ignored >> flags;
    // Unlike the other, this file also has the routes to the host itself.
    if (!router.empty() && (flags & RTF_LOCAL) == 0) {
      const bool is_direct = router.find_first_not_of('0') == std::string::npos;
      const auto address = kj::decodeHex(kj::StringPtr(is_direct ? target : router).asArray());
      networks.push_back({IpAddress(bytes_of(address.asPtr())), is_direct ? bits : 128});
    }
  }
  return networks;
}

}  // namespace

std::vector<std::string> own_ranges(const NetworkSettings& settings) {
  ifaddrs* first = nullptr;
  check(::getifaddrs(&first), "list the host's addresses");
  KJ_DEFER(::freeifaddrs(first));
  std::vector<std::string> ranges;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    add_address(ranges, each->ifa_addr);
  }
  const NodeRanges public_internet{control::Network::Reader()};
  for (const IpRange& network : networks_on_link()) {
    const bool is_allowed = std::ranges::any_of(settings.allowed, [&](const std::string& text) {
      const IpRange allowed = IpRange::parse(text);
      return is_neighbourhood(allowed) && allowed.prefix_bits <= network.prefix_bits &&
             allowed.contains(network.first);
    });
    if (is_neighbourhood(network) && public_internet.allow(network.first) && !is_allowed) {
      ranges.push_back(concat(network.first.text(), "/", network.prefix_bits));
    }
  }
  return ranges;
}

void HostNetwork::refresh() {
  const auto now = std::chrono::steady_clock::now();
  if (now < stale_at_) {
    return;
  }
  // What listens on all of the host's addresses listens on its public ones too.
  std::vector<std::string> denied = own_ranges(settings_);
  denied.insert(denied.end(), settings_.denied.begin(), settings_.denied.end());
  const std::vector<std::string> resolvers = host_resolvers();
  const auto host = Message<control::Network>::build([&](auto root) {
    fill_texts(root.initAllowed(settings_.allowed.size()), settings_.allowed);
    fill_texts(root.initDenied(denied.size()), denied);
    fill_texts(root.initResolvers(resolvers.size()), resolvers);
    root.setMaxConnections(settings_.max_connections);
  });
  edition_ += view(host.bytes()) == view(host_.bytes()) ? 0 : 1;
  host_ = host;
  stale_at_ = now + kFreshFor;
}

Message<control::Network> HostNetwork::for_guest(api::Egress::Reader egress) {
  refresh();
  return host_.with([&](auto root) { root.setEgress(egress); });
}

uint64_t HostNetwork::edition() {
  refresh();
  return edition_;
}

}  // namespace ramet
