// Follows commands for this node's clients, through the relay of whichever node has the VM at the time.
#pragma once

#include <list>

#include "ramet/cluster/routing/locator.h"

namespace ramet {

class CommandFollowers {
 public:
  CommandFollowers(Backend& backend, Members& members, Locator& locator)
      : backend_(backend), members_(members), locator_(locator) {}

  // A link for one command.
  kj::Own<AgentLink> link_to(const std::shared_ptr<Locator::LastSeen>& vm, const CommandId& command);

  void close();

 private:
  class Dialler;

  Backend& backend_;
  Members& members_;
  Locator& locator_;
  std::list<kj::Own<AgentLink>> links_;  // Each may have a farewell to send after its command's end.
  size_t next_sweep_ = 0;
};

}  // namespace ramet
