// Waits until etcd has what a node has changed, and the other nodes have their copies. Those that can't be
// told now catch up when they reach etcd again.
#pragma once

#include "ramet/cluster/peers/members.h"

namespace ramet {

class Publisher {
 public:
  explicit Publisher(Members& members) : members_(members) {}

  Async<void> publish(std::string node);

  // After a change that stands whether or not etcd hears of it now.
  kj::Promise<void> try_to_publish(const std::string& node) { return done(failure_in(publish(node))); }

  // Yields the nodes that could not be told.
  Async<std::vector<std::string>> publish_and_count(std::string node);

  // For a change that etcd has already.
  Async<void> share(int64_t revision);

 private:
  // Yields the nodes that have not caught up.
  Async<std::vector<std::string>> have_all_catch_up(int64_t revision);

  Members& members_;
  int64_t shared_revision_ = 0;
};

}  // namespace ramet
