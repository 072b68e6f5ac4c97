#include "ramet/schema/network/node_ranges.h"

#include <algorithm>

namespace ramet {
namespace {

constexpr std::array kNeverAllowed = {
    "0.0.0.0/8",       "127.0.0.0/8",
    "224.0.0.0/3",                             // This host, multicast and broadcast.
    "::/96",           "::ffff:0:0/96",        // The same, and IPv4 in disguise.
    "fe80::/10",       "ff00::/8",             //
    "198.19.254.0/23", "fd72:616d:6574::/47",  // The guest's network, and the emulated host's.
};

constexpr std::array kAllowedByDefault = {"0.0.0.0/0", "2000::/3"};

constexpr std::array kDeniedByDefault = {
    "10.0.0.0/8",         "172.16.0.0/12",      "192.168.0.0/16",   "100.64.0.0/10",  // Private.
    "169.254.0.0/16",                                                                 // Link-local.
    "192.0.0.0/24",       "192.88.99.0/24",     "198.18.0.0/15",    "2001::/23",      // Special purposes.
    "192.0.2.0/24",       "198.51.100.0/24",    "203.0.113.0/24",                     // Documentation.
    "2001:db8::/32",      "3fff::/20",                                                //
    "2002::/16",                                                                      // IPv4 in disguise.
    "169.254.169.254/32", "100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::254",  // Clouds' metadata.
};

template <typename Texts>
std::vector<IpRange> parse_ranges(const Texts& texts) {
  std::vector<IpRange> ranges;
  ranges.reserve(texts.size());
  for (const kj::StringPtr text : texts) {
    ranges.push_back(IpRange::parse(text.cStr()));
  }
  return ranges;
}

// -1 if none holds the address.
int longest_prefix(const std::vector<IpRange>& ranges, const IpAddress& address) {
  int longest = -1;
  for (const IpRange& range : ranges) {
    longest = range.contains(address) ? std::max<int>(longest, range.prefix_bits) : longest;
  }
  return longest;
}

}  // namespace

NodeRanges::NodeRanges(control::Network::Reader network)
    : allowed_(parse_ranges(network.getAllowed())), denied_(parse_ranges(network.getDenied())) {}

bool NodeRanges::allow(const IpAddress& address) const {
  static const auto never = parse_ranges(kNeverAllowed);
  static const auto usually = parse_ranges(kAllowedByDefault);
  static const auto usually_not = parse_ranges(kDeniedByDefault);
  if (longest_prefix(never, address) >= 0) {
    return false;
  }
  const int denied = longest_prefix(denied_, address);
  const int against = std::max(denied, longest_prefix(usually_not, address));
  const int allowed = longest_prefix(allowed_, address);
  return (allowed >= 0 && allowed >= against) || (against < 0 && longest_prefix(usually, address) >= 0);
}

}  // namespace ramet
