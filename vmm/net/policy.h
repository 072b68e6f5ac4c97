// Where a guest may connect to: both its node and its own rules must agree.
#pragma once

#include "ramet/schema/network/egress.h"
#include "ramet/schema/network/node_ranges.h"

namespace ramet::vmm::net {

class Policy {
 public:
  explicit Policy(control::Network::Reader network);

  [[nodiscard]] bool node_allows(const IpAddress& address) const { return ranges_.allow(address); }
  [[nodiscard]] const EgressRules& rules() const { return rules_; }
  [[nodiscard]] size_t max_connections() const { return max_connections_; }

  // The host's resolver that one of the guest's name servers stands for, and back.
  [[nodiscard]] std::optional<IpAddress> resolver_behind(const IpAddress& name_server) const;
  [[nodiscard]] std::optional<IpAddress> name_server_for(const IpAddress& resolver) const;

 private:
  struct Resolver {
    IpAddress address;
    IpAddress name_server;
  };

  EgressRules rules_;
  NodeRanges ranges_;
  std::vector<Resolver> resolvers_;
  size_t max_connections_;
};

}  // namespace ramet::vmm::net
