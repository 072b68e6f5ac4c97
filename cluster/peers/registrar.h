// Tells etcd what this node has made, changed or deleted. Each change leaves a notice in its own commit, so
// neither a crash nor etcd's absence loses one.
#pragma once

#include "ramet/cluster/peers/mirror.h"

namespace ramet {

class Registrar {
 public:
  Registrar(Runtime& runtime, Etcd& etcd, Mirror& mirror) : runtime_(runtime), etcd_(etcd), mirror_(mirror) {}

  // Never ends.
  Async<void> run();

  // Resolves when etcd has all the changes so far, with the revision of the last to a shared key.
  Async<int64_t> publish();

  // For a node that joins, and so doesn't count as connected yet.
  Async<void> send_before_connecting() { return send_all(Connection::kNotNeeded); }

 private:
  enum class Connection { kNeeded, kNotNeeded };
  Async<void> send_all(Connection connection);

  Runtime& runtime_;
  Etcd& etcd_;
  Mirror& mirror_;
  uint64_t begun_ = 0;  // Passes over the notices.
  uint64_t finished_ = 0;
  uint64_t failed_ = 0;
  bool is_wanted_ = false;
  Failure failure_;
  int64_t shared_revision_ = 0;
  Condition wanted_;
  Condition passed_;
};

// For etcd. Throws `notFound` unless this node has the thing.
Message<records::Listing> listing_of(const storage::Catalog& catalog, const std::string& id);

}  // namespace ramet
