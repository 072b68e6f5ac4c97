#include "ramet/vmm/net/policy.h"

#include <algorithm>

#include "ramet/vmm/net/addresses.h"

namespace ramet::vmm::net {

Policy::Policy(control::Network::Reader network)
    : rules_(network.getEgress()), ranges_(network), max_connections_(network.getMaxConnections()) {
  for (const auto text : network.getResolvers()) {
    const IpAddress address = IpAddress::parse(view(text));
    for (const IpAddress& name_server : Subnet::of(address).name_servers) {
      if (!name_server_for(address) && !resolver_behind(name_server)) {
        resolvers_.push_back({address, name_server});
      }
    }
  }
}

std::optional<IpAddress> Policy::resolver_behind(const IpAddress& name_server) const {
  const auto found = std::ranges::find(resolvers_, name_server, &Resolver::name_server);
  return found == resolvers_.end() ? std::nullopt : std::optional(found->address);
}

std::optional<IpAddress> Policy::name_server_for(const IpAddress& resolver) const {
  const auto found = std::ranges::find(resolvers_, resolver, &Resolver::address);
  return found == resolvers_.end() ? std::nullopt : std::optional(found->name_server);
}

}  // namespace ramet::vmm::net
