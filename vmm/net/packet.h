// Ethernet frames, as far as the firewall reads and makes them.
#pragma once

#include "ramet/vmm/net/addresses.h"

namespace ramet::vmm::net {

using Frame = std::vector<uint8_t>;

struct Endpoint {
  IpAddress address;
  uint16_t port = 0;

  auto operator<=>(const Endpoint&) const = default;
};

// A view of a frame.
struct Packet {
  enum class Kind {
    kTcp,
    kUdp,
    kPing,         // An echo request.
    kControl,      // Any other ICMP message.
    kNeighbourly,  // ARP, or its like in IPv6. It has no addresses here.
  };

  // Gives nothing for a frame that is malformed, or that libslirp might read otherwise than we do: a
  // fragment, or a packet with options or extension headers.
  static std::optional<Packet> parse(MutableBytes frame);

  [[nodiscard]] bool has_flag(uint8_t tcp_flag) const { return (tcp_flags & tcp_flag) != 0; }

  // These two mend the checksums.
  void set_source(const IpAddress& address);
  void set_target(const IpAddress& address);

  Kind kind = Kind::kNeighbourly;
  Endpoint source{};
  Endpoint target{};
  uint8_t tcp_flags = 0;
  uint32_t sequence = 0;
  uint32_t acknowledged = 0;
  MutableBytes ip{};         // With its header.
  MutableBytes transport{};  // With its header.
  Bytes payload{};
};

// These frames are addressed to the guest's card. libslirp takes them as well.
Frame make_tcp(const Endpoint& source, const Endpoint& target, uint8_t flags, uint32_t sequence,
               uint32_t acknowledged);
Frame make_udp(const Endpoint& source, const Endpoint& target, Bytes payload);

// What makes the sender give up at once: a reset for TCP, and else "administratively prohibited".
Frame make_refusal(const Packet& packet);

}  // namespace ramet::vmm::net
