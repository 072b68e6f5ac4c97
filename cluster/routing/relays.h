#pragma once

#include <list>

#include "ramet/actors/guest/agent_link.h"
#include "ramet/cluster/routing/locator.h"
#include "ramet/schema/peer.capnp.h"

namespace ramet {

// Keeps a command's streams whole while its VM moves. The node that the client talks to follows the command
// by its offsets, as it would after any broken connection, and the VM's node only passes calls on to the
// agent.
class Relays {
 public:
  explicit Relays(Cluster& cluster);
  Relays(const Relays&) = delete;
  ~Relays();

  // On the client's node: a link for one command, which finds the VM wherever it is.
  kj::Own<AgentLink> link_to(const std::shared_ptr<Locator::LastSeen>& vm, const CommandId& command);

  // The rest is for the VM's node.
  kj::Promise<void> serve(peer::Peer::RelayParams::Reader params,
                          const std::function<void(agent::Agent::Client)>& answer);
  [[nodiscard]] std::vector<CommandId> followed(const VmId& vm) const;

  // Before an arriving VM wakes, so that its agent keeps all output for the followers that are to come.
  void expect(const VmId& vm, capnp::List<capnp::Text>::Reader commands);

  void close();

 private:
  class Dialler;
  class Relay;
  struct Follow;
  using Key = std::pair<VmId, CommandId>;

  std::shared_ptr<Follow> follow(const Key& key, const std::string& follower);
  void await_follower(const std::shared_ptr<Follow>& follow);

  Cluster& cluster_;
  std::list<kj::Own<AgentLink>> links_;  // Each may have a farewell to send after its command's end.
  size_t next_sweep_ = 0;
  std::map<Key, std::weak_ptr<Follow>> follows_;
};

}  // namespace ramet
