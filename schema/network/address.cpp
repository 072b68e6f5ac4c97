#include "ramet/schema/network/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

IpAddress masked(const IpAddress& address, unsigned prefix_bits) {
  std::array<uint8_t, sizeof(in6_addr)> bytes{};
  for (unsigned index = 0; index * 8 < prefix_bits; ++index) {
    bytes[index] = address.bytes()[index] & 0xff00 >> std::min(8U, prefix_bits - index * 8);
  }
  return IpAddress(Bytes(bytes).first(address.bytes().size()));
}

}  // namespace

IpAddress::IpAddress(Bytes bytes) : size_(bytes.size()) {
  if (bytes.size() != sizeof(in_addr) && bytes.size() != sizeof(in6_addr)) {
    fail(ErrorCode::INVALID_ARGUMENT, "no IP address has ", bytes.size(), " bytes");
  }
  std::ranges::copy(bytes, bytes_.begin());
}

IpAddress IpAddress::parse(std::string_view text) {
  const bool v6 = text.find(':') != std::string_view::npos;
  IpAddress address;
  address.size_ = v6 ? sizeof(in6_addr) : sizeof(in_addr);
  if (text.find('\0') != std::string_view::npos ||
      ::inet_pton(v6 ? AF_INET6 : AF_INET, std::string(text).c_str(), address.bytes_.data()) != 1) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text), "' is not an IP address");
  }
  return address;
}

std::string IpAddress::text() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  return ::inet_ntop(is_v6() ? AF_INET6 : AF_INET, bytes_.data(), buffer.data(), buffer.size());
}

IpRange IpRange::parse(std::string_view text) {
  const size_t slash = text.find('/');
  const IpAddress first = IpAddress::parse(text.substr(0, slash));
  const unsigned most = first.bytes().size() * 8;
  unsigned bits = most;
  if (slash != std::string_view::npos) {
    const auto parsed = std::from_chars(text.data() + slash + 1, text.data() + text.size(), bits);
    if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size() || bits > most) {
      fail(ErrorCode::INVALID_ARGUMENT, "the prefix of '", printable(text), "' must be from 0 to ", most);
    }
  }
  if (masked(first, bits) != first) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text), "' has bits beyond its prefix; the range is ",
         masked(first, bits).text(), "/", bits);
  }
  return {first, bits};
}

bool IpRange::contains(const IpAddress& address) const {
  return address.is_v6() == first.is_v6() && masked(address, prefix_bits) == first;
}

}  // namespace ramet
