// The network that every guest sees, with the same addresses. The image's initramfs sets the same, and stored
// snapshots depend on them.
#pragma once

#include "ramet/schema/network/address.h"

namespace ramet::vmm::net {

using MacAddress = std::array<uint8_t, 6>;

constexpr MacAddress kGuestMac = {0x02, 0x52, 0x41, 0x4d, 0x45, 0x54};

// The largest that libslirp takes, rounded. Frames this large spare the guest most of its work for each byte.
constexpr uint16_t kMtu = 65520;

// IPv4 comes from the range for benchmarks, so that it hides no private address that an operator may allow.
struct Subnet {
  IpRange range;
  IpAddress gateway;
  IpAddress guest;
  std::vector<IpAddress> name_servers;  // These stand for the host's resolvers of the same family, in order.

  static const Subnet& of(const IpAddress& address) { return address.is_v6() ? v6() : v4(); }

  static const Subnet& v4() {
    static const Subnet subnet{IpRange::parse("198.19.255.0/29"),
                               IpAddress::parse("198.19.255.1"),
                               IpAddress::parse("198.19.255.2"),
                               {IpAddress::parse("198.19.255.53"), IpAddress::parse("198.19.255.54")}};
    return subnet;
  }

  static const Subnet& v6() {
    static const Subnet subnet{IpRange::parse("fd72:616d:6574::/64"),
                               IpAddress::parse("fd72:616d:6574::1"),
                               IpAddress::parse("fd72:616d:6574::2"),
                               {IpAddress::parse("fd72:616d:6574:1::53")}};
    return subnet;
  }
};

}  // namespace ramet::vmm::net
