// Makes an idempotency key good across the cluster. etcd names the node that last took each. A node that
// wants it asks that one for its result first, and waits while a request is under way there.
#pragma once

#include "ramet/cluster/routing/locator.h"

namespace ramet {

class KeyClaims final : public SharedKeys {
 public:
  KeyClaims(kj::Timer& timer, Peers& peers, Handovers& handovers, Locator& locator)
      : timer_(timer), peers_(peers), handovers_(handovers), locator_(locator) {}

 private:
  kj::Promise<Holder> try_claim(std::string tenant, std::string key, int64_t seen) override;
  kj::Promise<std::optional<IdempotentResult>> result_at(std::string node, std::string tenant,
                                                         std::string key) override;
  kj::Promise<void> when_settled(const std::string& subject) override {
    return handovers_.when_settled(subject);
  }
  kj::Promise<bool> is_gone(const std::string& tenant, const std::string& id) override;

  Async<int64_t> lease();

  kj::Timer& timer_;
  Peers& peers_;
  Handovers& handovers_;
  Locator& locator_;
  int64_t lease_ = 0;
  int64_t lease_session_ = 0;
  kj::TimePoint lease_granted_ = kj::origin<kj::TimePoint>();
};

}  // namespace ramet
