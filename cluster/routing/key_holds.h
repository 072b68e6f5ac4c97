#pragma once

#include "ramet/actors/rules/idempotency_keys.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/schema/rpc/condition.h"

namespace ramet {

class Cluster;

// Makes an idempotency key good across the cluster. etcd names the node that last took each. A node that
// wants it asks that one for its result first, and waits while a request is under way there.
class KeyHolds {
 public:
  explicit KeyHolds(Cluster& cluster) : cluster_(cluster) {}

  // These three do what peer.capnp says. The hold lasts as long as the first one's result.
  Async<std::shared_ptr<void>> hold(std::string tenant, std::string key);
  Async<std::optional<IdempotentResult>> result(std::string tenant, std::string key);
  kj::Promise<void> keep(std::vector<IdempotentResult> results);

 private:
  std::shared_ptr<void> count_hold(const std::string& subject);
  Async<int64_t> lease();
  Async<std::optional<IdempotentResult>> fetch(std::string node, std::string tenant, std::string key);

  Cluster& cluster_;
  std::map<std::string, size_t> held_;
  Condition released_;
  int64_t lease_ = 0;
  int64_t lease_session_ = 0;
  kj::TimePoint lease_granted_ = kj::origin<kj::TimePoint>();
};

}  // namespace ramet
