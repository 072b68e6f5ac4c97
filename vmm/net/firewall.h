// Stands between the guest and libslirp, and holds both directions to the policy. It has no socket, and
// changes frames in place.
#pragma once

#include <deque>
#include <map>

#include "ramet/schema/machine.capnp.h"
#include "ramet/vmm/net/packet.h"
#include "ramet/vmm/net/policy.h"

namespace ramet::vmm::net {

class Firewall {
 public:
  // Beyond this, the address that was resolved the longest ago is no longer allowed by its name.
  static constexpr size_t kMaxResolved = 4096;

  struct Resets {
    std::vector<Frame> to_guest;
    std::vector<Frame> to_host;
  };

  explicit Firewall(Policy policy) : policy_(std::move(policy)) {}

  [[nodiscard]] const Policy& policy() const { return policy_; }

  // These return whether the packet may pass.
  bool from_guest(Packet& packet);
  bool to_guest(Packet& packet);

  // Ends the connections that the new policy forbids.
  Resets set_policy(Policy policy);

  // Until then, a saved machine owes its guest the resets that this one has returned.
  void note_resets_delivered() { being_reset_.clear(); }

  void forget_connections() { connections_.clear(); }

  void save(saved::Net::Builder state) const;

  // The other ends of the guest's connections stayed with the machine that was saved. Returns their resets.
  std::vector<Frame> restore(saved::Net::Reader state);

 private:
  // As the guest sees it.
  using Ends = std::pair<Endpoint, uint16_t>;

  // Enough of a TCP connection to reset it in either direction.
  struct Connection {
    uint32_t guest_expects = 0;
    uint32_t host_expects = 0;
    bool guest_has_finished = false;
    bool host_has_finished = false;
  };

  struct Resolved {
    std::string name;
    IpAddress address;

    bool operator==(const Resolved&) const = default;
  };

  [[nodiscard]] bool allows(const IpAddress& address) const;
  [[nodiscard]] bool allows_tcp(const Endpoint& remote) const;
  [[nodiscard]] bool allows_query(const Packet& packet) const;
  [[nodiscard]] std::optional<IpAddress> resolver_behind(const Endpoint& remote) const;
  void learn(Bytes answer);
  void remember(const Resolved& resolved);
  void forget_oldest();

  enum class Sender { kGuest, kHost };
  void track(const Packet& packet, Sender sender);

  Policy policy_;
  std::map<Ends, Connection> connections_;
  std::map<Ends, Connection> being_reset_;
  std::deque<Resolved> resolved_;
  std::map<IpAddress, unsigned> name_counts_;  // Of `resolved_`.

  // For each port of the guest: whether its last query went to a name server, and not straight to a resolver.
  std::vector<bool> asked_name_server_;
};

}  // namespace ramet::vmm::net
