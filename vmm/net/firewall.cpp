#include "ramet/vmm/net/firewall.h"

#include <netinet/tcp.h>

#include <algorithm>
#include <utility>

#include "ramet/schema/error.h"
#include "ramet/vmm/net/dns.h"

namespace ramet::vmm::net {
namespace {

using Kind = Packet::Kind;

// libslirp gives some connections up without a word, so there may be more of them here than it has sockets.
constexpr size_t kTrackedPerSocket = 2;

Endpoint guest_end(const std::pair<Endpoint, uint16_t>& ends) {
  return {Subnet::of(ends.first.address).guest, ends.second};
}

}  // namespace

bool Firewall::from_guest(Packet& packet) {
  if (packet.kind == Kind::kNeighbourly) {
    return true;
  }
  const Subnet& subnet = Subnet::of(packet.target.address);
  if (packet.source.address != subnet.guest || packet.kind == Kind::kControl) {
    return false;
  }
  if (packet.kind == Kind::kPing) {
    return packet.target.address == subnet.gateway || allows(packet.target.address);
  }
  const auto resolver = resolver_behind(packet.target);
  const bool allowed = packet.kind == Kind::kTcp ? allows_tcp(packet.target)
                       : resolver                ? allows_query(packet)
                                                 : allows(packet.target.address);
  if (!allowed) {
    return false;
  }
  track(packet, Sender::kGuest);
  if (packet.target.port == kDnsPort) {
    asked_name_server_.resize(size_t{UINT16_MAX} + 1);
    asked_name_server_[packet.source.port] = resolver.has_value();
  }
  if (resolver) {
    packet.set_target(*resolver);
  }
  return true;
}

bool Firewall::to_guest(Packet& packet) {
  if (packet.kind != Kind::kTcp && packet.kind != Kind::kUdp) {
    return true;
  }
  const bool is_answer =
      packet.source.port == kDnsPort && !asked_name_server_.empty() && asked_name_server_[packet.target.port];
  const auto name_server = is_answer ? policy_.name_server_for(packet.source.address) : std::nullopt;
  if (name_server) {
    packet.set_source(*name_server);
  }
  if (name_server && packet.kind == Kind::kUdp) {
    learn(packet.payload);
    return true;
  }
  // Anyone who finds the host's port of a UDP socket can send to it.
  const bool allowed = packet.kind == Kind::kTcp ? allows_tcp(packet.source) : allows(packet.source.address);
  if (allowed) {
    track(packet, Sender::kHost);
  }
  return allowed;
}

bool Firewall::allows(const IpAddress& address) const {
  return (policy_.rules().allows(address) || name_counts_.contains(address)) && policy_.node_allows(address);
}

// Over TCP we can't see which names are asked for.
bool Firewall::allows_tcp(const Endpoint& remote) const {
  return resolver_behind(remote) ? policy_.rules().resolves_all_names() : allows(remote.address);
}

// A query for any other name could carry data to its owner.
bool Firewall::allows_query(const Packet& packet) const {
  if (policy_.rules().resolves_all_names()) {
    return true;
  }
  const auto query = DnsMessage::parse(packet.payload);
  return query && policy_.rules().allows_name(query->name);
}

std::optional<IpAddress> Firewall::resolver_behind(const Endpoint& remote) const {
  return remote.port == kDnsPort ? policy_.resolver_behind(remote.address) : std::nullopt;
}

// Under an open policy too, so that a stricter one spares the connections to the names that it allows.
void Firewall::learn(Bytes answer) {
  if (const auto message = DnsMessage::parse(answer)) {
    for (const IpAddress& address : message->addresses) {
      remember({message->name, address});
    }
  }
}

void Firewall::remember(const Resolved& resolved) {
  if (!policy_.rules().allows_name(resolved.name)) {
    return;
  }
  unsigned& names = name_counts_[resolved.address];
  names += 1 - (names > 0 ? std::erase(resolved_, resolved) : 0);
  resolved_.push_back(resolved);
  if (resolved_.size() > kMaxResolved) {
    forget_oldest();
  }
}

void Firewall::forget_oldest() {
  if (const IpAddress address = resolved_.front().address; --name_counts_[address] == 0) {
    name_counts_.erase(address);
  }
  resolved_.pop_front();
}

void Firewall::track(const Packet& packet, Sender sender) {
  if (packet.kind != Kind::kTcp) {
    return;
  }
  const bool by_guest = sender == Sender::kGuest;
  const Ends ends =
      by_guest ? Ends(packet.target, packet.source.port) : Ends(packet.source, packet.target.port);
  if (!by_guest && packet.has_flag(TH_SYN)) {
    if (connections_.size() > kTrackedPerSocket * policy_.max_connections()) {
      connections_.erase(connections_.begin());
    }
    connections_[ends] = {packet.sequence + 1};
  }
  const auto found = connections_.find(ends);
  if (found == connections_.end()) {
    return;
  }
  Connection& connection = found->second;
  if (packet.has_flag(TH_ACK)) {
    (by_guest ? connection.guest_expects : connection.host_expects) = packet.acknowledged;
  }
  (by_guest ? connection.guest_has_finished : connection.host_has_finished) |= packet.has_flag(TH_FIN);
  if (packet.has_flag(TH_RST) || (connection.guest_has_finished && connection.host_has_finished)) {
    connections_.erase(found);
  }
}

Firewall::Resets Firewall::set_policy(Policy policy) {
  const Policy before = std::exchange(policy_, std::move(policy));
  name_counts_.clear();
  for (const Resolved& resolved : std::exchange(resolved_, {})) {
    remember(resolved);
  }
  Resets resets;
  std::erase_if(connections_, [&](const auto& entry) {
    const auto& [ends, connection] = entry;
    const Endpoint& remote = ends.first;
    if (allows_tcp(remote)) {
      return false;
    }
    const Endpoint real{before.resolver_behind(remote.address).value_or(remote.address), remote.port};
    resets.to_guest.push_back(make_tcp(remote, guest_end(ends), TH_RST, connection.guest_expects, 0));
    resets.to_host.push_back(make_tcp(guest_end(ends), real, TH_RST, connection.host_expects, 0));
    being_reset_.insert(entry);
    return true;
  });
  return resets;
}

void Firewall::save(saved::Net::Builder state) const {
  auto open = connections_;
  open.insert(being_reset_.begin(), being_reset_.end());
  auto connections = state.initConnections(open.size());
  unsigned index = 0;
  for (const auto& [ends, connection] : open) {
    auto saved = connections[index++];
    saved.setAddress(data_of(ends.first.address.bytes()));
    saved.setPort(ends.first.port);
    saved.setGuestPort(ends.second);
    saved.setGuestExpects(connection.guest_expects);
  }
  auto resolved = state.initResolved(resolved_.size());
  for (index = 0; index < resolved.size(); ++index) {
    resolved[index].setName(resolved_[index].name);
    resolved[index].setAddress(data_of(resolved_[index].address.bytes()));
  }
}

std::vector<Frame> Firewall::restore(saved::Net::Reader state) {
  if (state.getResolved().size() > kMaxResolved) {
    fail(ErrorCode::CORRUPT, "the saved machine has resolved more than ", kMaxResolved, " addresses");
  }
  for (const auto resolved : state.getResolved()) {
    remember({resolved.getName(), IpAddress(bytes_of(resolved.getAddress()))});
  }
  // A guest that expects a later number has an acknowledgement to send, which libslirp answers with a reset.
  std::vector<Frame> resets;
  for (const auto saved : state.getConnections()) {
    const Ends ends{{IpAddress(bytes_of(saved.getAddress())), saved.getPort()}, saved.getGuestPort()};
    resets.push_back(make_tcp(ends.first, guest_end(ends), TH_RST, saved.getGuestExpects(), 0));
    being_reset_[ends] = {saved.getGuestExpects()};
  }
  return resets;
}

}  // namespace ramet::vmm::net
