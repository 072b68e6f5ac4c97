#include "ramet/vmm/net/packet.h"

#include <net/ethernet.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include <algorithm>

namespace ramet::vmm::net {
namespace {

using Kind = Packet::Kind;

constexpr uint8_t kHopLimit = 64;
constexpr size_t kQuotedBytes = 512;  // Of the packet that an ICMP error is about.

// All zeros if the bytes are too few.
template <typename Header>
Header header_in(Bytes bytes) {
  Header header{};
  if (bytes.size() >= sizeof header) {
    std::memcpy(&header, bytes.data(), sizeof header);
  }
  return header;
}

uint8_t icmp_protocol(bool v6) {
  return v6 ? uint8_t{IPPROTO_ICMPV6} : uint8_t{IPPROTO_ICMP};
}

void append(Frame& frame, Bytes bytes) {
  frame.insert(frame.end(), bytes.begin(), bytes.end());
}

uint32_t sum_of_words(Bytes bytes) {
  uint32_t sum = 0;
  for (size_t index = 0; index < bytes.size(); ++index) {
    sum += bytes[index] << (index % 2 == 0 ? 8 : 0);
  }
  return sum;
}

// RFC 1071.
void write_checksum(MutableBytes covered, size_t offset, uint32_t sum) {
  covered[offset] = covered[offset + 1] = 0;
  for (sum += sum_of_words(covered); sum > UINT16_MAX;) {
    sum = (sum & UINT16_MAX) + (sum >> 16);
  }
  // To UDP, zero would mean that there is none.
  const uint16_t checksum = sum == UINT16_MAX ? sum : ~sum;
  covered[offset] = checksum >> 8;
  covered[offset + 1] = checksum;
}

void mend_checksums(const Packet& packet) {
  const bool v6 = packet.source.address.is_v6();
  const uint8_t protocol = packet.ip[v6 ? offsetof(ip6_hdr, ip6_nxt) : offsetof(iphdr, protocol)];
  const uint32_t pseudo_header = sum_of_words(packet.source.address.bytes()) +
                                 sum_of_words(packet.target.address.bytes()) + protocol +
                                 packet.transport.size();
  const size_t offset = protocol == IPPROTO_TCP   ? offsetof(tcphdr, th_sum)
                        : protocol == IPPROTO_UDP ? offsetof(udphdr, uh_sum)
                                                  : offsetof(icmphdr, checksum);
  write_checksum(packet.transport, offset, protocol == IPPROTO_ICMP ? 0 : pseudo_header);
  if (!v6) {
    write_checksum(packet.ip.first(sizeof(iphdr)), offsetof(iphdr, check), 0);
  }
}

// These two return the transport's protocol.
std::optional<uint8_t> parse_ipv4(MutableBytes bytes, Packet& packet) {
  const auto header = header_in<iphdr>(bytes);
  const size_t size = ntohs(header.tot_len);
  if (header.version != 4 || header.ihl * 4 != sizeof header || size < sizeof header || size > bytes.size() ||
      (ntohs(header.frag_off) & (IP_MF | IP_OFFMASK)) != 0) {
    return std::nullopt;
  }
  packet.source.address = IpAddress(object_bytes(header.saddr));
  packet.target.address = IpAddress(object_bytes(header.daddr));
  packet.ip = bytes.first(size);
  packet.transport = packet.ip.subspan(sizeof header);
  return header.protocol;
}

std::optional<uint8_t> parse_ipv6(MutableBytes bytes, Packet& packet) {
  const auto header = header_in<ip6_hdr>(bytes);
  const size_t size = sizeof header + ntohs(header.ip6_plen);
  if (header.ip6_vfc >> 4 != 6 || size > bytes.size()) {
    return std::nullopt;
  }
  packet.source.address = IpAddress(object_bytes(header.ip6_src));
  packet.target.address = IpAddress(object_bytes(header.ip6_dst));
  packet.ip = bytes.first(size);
  packet.transport = packet.ip.subspan(sizeof header);
  return header.ip6_nxt;
}

bool parse_tcp(Packet& packet) {
  const auto header = header_in<tcphdr>(packet.transport);
  const size_t header_bytes = size_t{header.th_off} * 4;
  if (header_bytes < sizeof header || header_bytes > packet.transport.size()) {
    return false;
  }
  packet.kind = Kind::kTcp;
  packet.source.port = ntohs(header.th_sport);
  packet.target.port = ntohs(header.th_dport);
  packet.tcp_flags = header.th_flags;
  packet.sequence = ntohl(header.th_seq);
  packet.acknowledged = ntohl(header.th_ack);
  packet.payload = packet.transport.subspan(header_bytes);
  return true;
}

bool parse_udp(Packet& packet) {
  const auto header = header_in<udphdr>(packet.transport);
  if (packet.transport.size() < sizeof header || ntohs(header.uh_ulen) != packet.transport.size()) {
    return false;
  }
  packet.kind = Kind::kUdp;
  packet.source.port = ntohs(header.uh_sport);
  packet.target.port = ntohs(header.uh_dport);
  packet.payload = packet.transport.subspan(sizeof header);
  return true;
}

bool parse_icmp(Packet& packet) {
  if (packet.transport.size() < sizeof(icmphdr)) {
    return false;
  }
  const bool v6 = packet.source.address.is_v6();
  const uint8_t type = packet.transport.front();
  if (!v6 || (type != ND_NEIGHBOR_SOLICIT && type != ND_NEIGHBOR_ADVERT)) {
    packet.kind = type == (v6 ? ICMP6_ECHO_REQUEST : ICMP_ECHO) ? Kind::kPing : Kind::kControl;
  }
  return true;
}

Frame make_frame(const IpAddress& source, const IpAddress& target, uint8_t protocol, Bytes header,
                 Bytes payload) {
  const size_t size = header.size() + payload.size();
  ether_header ethernet{};
  std::ranges::copy(kGuestMac, ethernet.ether_dhost);
  ethernet.ether_shost[0] = kGuestMac[0];
  ethernet.ether_type = htons(source.is_v6() ? ETHERTYPE_IPV6 : ETHERTYPE_IP);
  Frame frame;
  append(frame, object_bytes(ethernet));
  if (source.is_v6()) {
    ip6_hdr ip{};
    ip.ip6_vfc = 6 << 4;
    ip.ip6_plen = htons(size);
    ip.ip6_nxt = protocol;
    ip.ip6_hlim = kHopLimit;
    append(frame, object_bytes(ip).first(offsetof(ip6_hdr, ip6_src)));
  } else {
    iphdr ip{};
    ip.version = 4;
    ip.ihl = sizeof ip / 4;
    ip.tot_len = htons(sizeof ip + size);
    ip.ttl = kHopLimit;
    ip.protocol = protocol;
    append(frame, object_bytes(ip).first(offsetof(iphdr, saddr)));
  }
  for (const Bytes part : {source.bytes(), target.bytes(), header, payload}) {
    append(frame, part);
  }
  mend_checksums(Packet::parse(frame).value());
  return frame;
}

}  // namespace

std::optional<Packet> Packet::parse(MutableBytes frame) {
  const uint16_t type = ntohs(header_in<ether_header>(frame).ether_type);
  Packet packet;
  if (type != ETHERTYPE_IP && type != ETHERTYPE_IPV6) {
    return type == ETHERTYPE_ARP ? std::optional(packet) : std::nullopt;
  }
  const bool v6 = type == ETHERTYPE_IPV6;
  const auto protocol = (v6 ? parse_ipv6 : parse_ipv4)(frame.subspan(sizeof(ether_header)), packet);
  const bool parsed = (protocol == IPPROTO_TCP && parse_tcp(packet)) ||
                      (protocol == IPPROTO_UDP && parse_udp(packet)) ||
                      (protocol == icmp_protocol(v6) && parse_icmp(packet));
  return parsed ? std::optional(packet) : std::nullopt;
}

// The two addresses are the end of either header.
void Packet::set_source(const IpAddress& address) {
  source.address = address;
  std::ranges::copy(address.bytes(), transport.data() - 2 * address.bytes().size());
  mend_checksums(*this);
}

void Packet::set_target(const IpAddress& address) {
  target.address = address;
  std::ranges::copy(address.bytes(), transport.data() - address.bytes().size());
  mend_checksums(*this);
}

Frame make_tcp(const Endpoint& source, const Endpoint& target, uint8_t flags, uint32_t sequence,
               uint32_t acknowledged) {
  tcphdr header{};
  header.th_sport = htons(source.port);
  header.th_dport = htons(target.port);
  header.th_seq = htonl(sequence);
  header.th_ack = htonl(acknowledged);
  header.th_off = sizeof header / 4;
  header.th_flags = flags;
  return make_frame(source.address, target.address, IPPROTO_TCP, object_bytes(header), {});
}

Frame make_udp(const Endpoint& source, const Endpoint& target, Bytes payload) {
  udphdr header{};
  header.uh_sport = htons(source.port);
  header.uh_dport = htons(target.port);
  header.uh_ulen = htons(sizeof header + payload.size());
  return make_frame(source.address, target.address, IPPROTO_UDP, object_bytes(header), payload);
}

Frame make_refusal(const Packet& packet) {
  if (packet.kind == Kind::kTcp) {
    const uint32_t next = packet.sequence + packet.payload.size() + packet.has_flag(TH_SYN);
    return packet.has_flag(TH_ACK) ? make_tcp(packet.target, packet.source, TH_RST, packet.acknowledged, 0)
                                   : make_tcp(packet.target, packet.source, TH_RST | TH_ACK, 0, next);
  }
  const IpAddress& sender = packet.source.address;
  icmphdr header{};
  header.type = sender.is_v6() ? ICMP6_DST_UNREACH : ICMP_DEST_UNREACH;
  header.code = sender.is_v6() ? ICMP6_DST_UNREACH_ADMIN : ICMP_PKT_FILTERED;
  return make_frame(Subnet::of(sender).gateway, sender, icmp_protocol(sender.is_v6()), object_bytes(header),
                    packet.ip.first(std::min(packet.ip.size(), kQuotedBytes)));
}

}  // namespace ramet::vmm::net
