// Keeps a command's streams whole while its VM moves. The node that the client talks to follows the command
// by its offsets, as it would after any broken connection. This is the VM's node, which passes calls on to
// the agent.
#pragma once

#include "ramet/api/rpc/backend.h"
#include "ramet/schema/peer.capnp.h"

namespace ramet {

class Relays {
 public:
  Relays(Backend& backend, BackgroundTasks& tasks) : backend_(backend), tasks_(tasks) {}
  Relays(const Relays&) = delete;
  ~Relays() = default;

  kj::Promise<void> serve(peer::Peer::RelayParams::Reader params,
                          const std::function<void(agent::Agent::Client)>& answer);

  [[nodiscard]] std::vector<CommandId> followed(const VmId& vm) const;

  // Before an arriving VM wakes, so that its agent keeps all output for the followers that are to come.
  void expect(const VmId& vm, capnp::List<capnp::Text>::Reader commands);

 private:
  class Relay;
  struct Follow;
  using Key = std::pair<VmId, CommandId>;

  std::shared_ptr<Follow> follow(const Key& key, const std::string& follower);
  void await_follower(const std::shared_ptr<Follow>& follow);

  Backend& backend_;
  BackgroundTasks& tasks_;
  std::map<Key, std::weak_ptr<Follow>> follows_;
};

}  // namespace ramet
