#pragma once

#include <functional>

#include "ramet/actors/core/actor_counts.h"
#include "ramet/schema/api.capnp.h"
#include "ramet/storage/layers/file.h"

namespace caf {
class actor_system;
}  // namespace caf

namespace ramet {

// A node's place in the CAF cluster: an actor that is published to the other nodes, and exchanges heartbeats
// with theirs. Any one thread may use it.
class Member {
 public:
  using Heartbeat = Message<api::NodeInfo>;

  // `on_heartbeat` gets those of the other nodes, on any thread, until this is destroyed.
  Member(caf::actor_system& system, ActorCounts& actor_counts,
         std::function<void(const Heartbeat&)> on_heartbeat);
  Member(const Member&) = delete;
  ~Member();

  // Each takes one end of a stream that leads to another node, which has called the other of the two.
  void dial(File socket);
  void answer(File socket);

  // To all that were dialled. They answer with their own latest.
  void beat(const Heartbeat& own);

 private:
  struct Handles;

  std::unique_ptr<Handles> handles_;
};

}  // namespace ramet
