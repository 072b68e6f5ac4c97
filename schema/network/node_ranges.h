// Where a node lets its guests connect to, and where it connects to for a tenant.
#pragma once

#include "ramet/schema/control.capnp.h"
#include "ramet/schema/network/address.h"

namespace ramet {

class NodeRanges {
 public:
  explicit NodeRanges(control::Network::Reader network);

  // The longest of the node's and the built-in ranges that holds the address decides. Of two equal ones, the
  // one that the node allows wins. It can't allow what would lead back into the host.
  [[nodiscard]] bool allow(const IpAddress& address) const;

 private:
  std::vector<IpRange> allowed_;
  std::vector<IpRange> denied_;
};

}  // namespace ramet
