// A node's place in the CAF cluster. Its actor is published to the other nodes, exchanges heartbeats with
// theirs, and takes their requests for the actors of this node. Any one thread may use it.
#pragma once

#include "ramet/actors/node/runtime.h"

namespace ramet {

class Member {
 public:
  using Heartbeat = Message<api::NodeInfo>;

  // Another node's member actor. Each connection with that node has a new one.
  using Address = std::shared_ptr<void>;

  // It gets the heartbeats of the other nodes, on any thread, until this is destroyed.
  using Listener = std::function<void(const Heartbeat&, const Address&)>;

  Member(Runtime& runtime, Listener on_heartbeat);
  Member(const Member&) = delete;
  ~Member();

  // Each takes one end of a stream that leads to another node, which has called the other of the two.
  void dial(File socket);
  void answer(File socket);

  // To all that were dialled. They answer with their own latest.
  void beat(const Heartbeat& own);

  // CAF never answers a request whose connection is lost, so the caller must drop the promise then.
  kj::Promise<Envelope> send(const Address& node, const Envelope& request);

 private:
  struct Handles;

  std::unique_ptr<Handles> handles_;
};

}  // namespace ramet
