// What a node's own work needs of the rest of its cluster. It is for the I/O thread.
#pragma once

#include <kj/async.h>

#include "ramet/schema/message.h"
#include "ramet/schema/messages.capnp.h"

namespace ramet {

class ClusterHooks {
 public:
  // The sum over the other nodes. For one that is unreachable, the last that it said.
  virtual kj::Promise<Message<msg::Holdings>> holdings(const std::string& tenant) = 0;

  // For a snapshot or a repository that is about to be recorded: `kind` is the prefix of its id. Fails with
  // `alreadyExists`.
  virtual kj::Promise<void> claim_name(std::string_view kind, const std::string& tenant,
                                       const std::string& name) = 0;

 protected:
  ~ClusterHooks() = default;
};

}  // namespace ramet
