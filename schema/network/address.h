// IP addresses and ranges.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "ramet/schema/message.h"

namespace ramet {

// Of IPv4 or IPv6. An IPv4 address that is mapped into IPv6 counts as IPv6.
class IpAddress {
 public:
  IpAddress() = default;

  // These throw `invalidArgument`. The bytes are in network order.
  explicit IpAddress(Bytes bytes);
  static IpAddress parse(std::string_view text);

  [[nodiscard]] bool is_v6() const { return size_ == bytes_.size(); }
  [[nodiscard]] Bytes bytes() const { return Bytes(bytes_).first(size_); }
  [[nodiscard]] std::string text() const;

  auto operator<=>(const IpAddress&) const = default;

 private:
  uint8_t size_ = 4;
  std::array<uint8_t, 16> bytes_{};
};

struct IpRange {
  IpAddress first;
  unsigned prefix_bits = 0;

  // "10.0.0.0/8", or one address. Throws `invalidArgument`.
  static IpRange parse(std::string_view text);

  [[nodiscard]] bool contains(const IpAddress& address) const;
};

}  // namespace ramet
