// What a node's own work needs of the rest of its cluster. It is for the I/O thread.
#pragma once

#include <vector>

#include <kj/async.h>

#include "ramet/schema/message.h"
#include "ramet/schema/messages.capnp.h"

namespace ramet {

class ClusterHooks {
 public:
  // The sum over the other nodes. For one that is unreachable, the last that it said.
  virtual kj::Promise<Message<msg::Holdings>> holdings(const std::string& tenant) = 0;

  // For things that are about to be recorded: `kind` is the prefix of their ids. Fails with `alreadyExists`.
  virtual kj::Promise<void> claim_names(std::string_view kind, const std::string& tenant,
                                        const std::vector<std::string>& names) = 0;

  // If they are not recorded after all, this frees the names sooner than their claims would end.
  virtual kj::Promise<void> release_names(std::string_view kind, const std::string& tenant,
                                          const std::vector<std::string>& names) = 0;

 protected:
  ~ClusterHooks() = default;
};

}  // namespace ramet
