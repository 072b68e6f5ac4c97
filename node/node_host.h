// Runs a whole node, with its listeners, in the program that hosts it.
#pragma once

#include "ramet/node/node_log.h"

namespace caf {
class actor_system;
}  // namespace caf

namespace ramet {

// The program in which a node runs: `ramet node`, or one that embeds it.
struct NodeHost {
  caf::actor_system& system;
  Log log;

  // Called on an event loop when the node serves. The node ends when the promise resolves.
  std::function<kj::Promise<void>(kj::AsyncIoContext&)> until;
};

// Makes the home, and locks it. Throws if another node has.
File take_home(const fs::path& home);

// Runs a node and its listeners, on this host's KVM or around the emulated host, and returns when it has
// ended.
void host_node(Config config, const File& home_lock, const NodeHost& host);

// The part inside the emulated host, which ends with its connection to the outside.
void host_inner_node(const Config& config, caf::actor_system& system, const Log& log);

}  // namespace ramet
