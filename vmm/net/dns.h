// Parses and builds the DNS messages that the firewall looks at.
#pragma once

#include "ramet/schema/network/address.h"

namespace ramet::vmm::net {

constexpr uint16_t kDnsPort = 53;

// A query or an answer with exactly one question.
struct DnsMessage {
  static std::optional<DnsMessage> parse(Bytes bytes);

  std::string name;                  // Of the question. Odd bytes are escaped with a backslash.
  std::vector<IpAddress> addresses;  // In the answer, behind any aliases.
};

}  // namespace ramet::vmm::net
