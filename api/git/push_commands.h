// Reads what a push asks for, before git acts on it.
#pragma once

#include <kj/async-io.h>

#include <vector>

#include "ramet/schema/rpc/async.h"

namespace ramet {

// What a push asks for one ref. An empty object stands for none.
struct RefCommand {
  std::string name;
  std::string before;
  std::string after;
};

// The beginning of a request to `git receive-pack`, as gitprotocol-pack(5) describes it. The pack follows.
struct PushCommands {
  std::vector<RefCommand> commands;
  std::string bytes;  // As they came.
};

// Refuses whatever it doesn't understand, so that git carries out no command that the node hasn't seen.
Async<PushCommands> read_push_commands(kj::AsyncInputStream& body);

}  // namespace ramet
