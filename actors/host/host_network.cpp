#include "ramet/actors/host/host_network.h"

#include <ifaddrs.h>
#include <resolv.h>

#include "ramet/schema/address.h"
#include "ramet/schema/error.h"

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

}  // namespace

std::vector<std::string> own_addresses() {
  ifaddrs* first = nullptr;
  check(::getifaddrs(&first), "list the host's addresses");
  KJ_DEFER(::freeifaddrs(first));
  std::vector<std::string> addresses;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    add_address(addresses, each->ifa_addr);
  }
  return addresses;
}

Message<control::Network> HostNetwork::for_guest(api::Egress::Reader egress) {
  if (const auto now = std::chrono::steady_clock::now(); now >= stale_at_) {
    // What listens on all of the host's addresses listens on its public ones too.
    std::vector<std::string> denied = own_addresses();
    denied.insert(denied.end(), settings_.denied.begin(), settings_.denied.end());
    const std::vector<std::string> resolvers = host_resolvers();
    host_ = Message<control::Network>::build([&](auto root) {
      fill_texts(root.initAllowed(settings_.allowed.size()), settings_.allowed);
      fill_texts(root.initDenied(denied.size()), denied);
      fill_texts(root.initResolvers(resolvers.size()), resolvers);
      root.setMaxConnections(settings_.max_connections);
    });
    stale_at_ = now + kFreshFor;
  }
  return host_.with([&](auto root) { root.setEgress(egress); });
}

}  // namespace ramet
