#include "ramet/cluster/routing/key_claims.h"

#include "ramet/cluster/peers/etcd_keys.h"
#include "ramet/storage/catalog/changes/caches.h"

namespace ramet {
namespace {

using Found = std::optional<IdempotentResult>;

// An hour's claims share a lease, which outlasts their results.
constexpr std::chrono::hours kLeaseInterval{1};
constexpr auto kLeaseLifetime = storage::kResultLifetime + 2 * kLeaseInterval;

Async<Found> first_result(Members& members, std::vector<std::string> nodes, std::string tenant,
                          std::string key) {
  for (const std::string& node : nodes) {
    auto request = members.peer(node).resultRequest();
    request.setTenant(tenant);
    request.setKey(key);
    const auto response = co_await request.send();
    if (response.hasResult()) {
      co_return IdempotentResult(response.getResult());
    }
  }
  co_return std::nullopt;
}

}  // namespace

kj::Promise<SharedKeys::Holder> KeyClaims::try_claim(std::string tenant, std::string key, int64_t seen) {
  return lease()
      .then([this, seen,
             claim = etcd_keys::key_claim(tenant, key)](int64_t lease_id) -> kj::Promise<Etcd::Answer> {
        return peers_.etcd.run({{Etcd::Test::revision_is(claim, seen)},
                                {Etcd::Operation::put(claim, peers_.self(), lease_id)},
                                {Etcd::Operation::get(claim)}});
      })
      .then([this](const Etcd::Answer& answer) {
        if (answer.succeeded) {
          return Holder();
        }
        // A claim that has expired has no holder to ask.
        return answer.entries.empty() ? Holder{peers_.self(), 0}
                                      : Holder{answer.entries.front().value.value_or(peers_.self()),
                                               answer.entries.front().revision};
      });
}

kj::Promise<Found> KeyClaims::result_at(std::string node, std::string tenant, std::string key) {
  // One that was drained has given its results to another.
  Members& members = peers_.members;
  const bool is_gone = members.is_drained(node) && !members.is_reachable(node);
  return first_result(members, is_gone ? members.reachable() : std::vector(1, node), std::move(tenant),
                      std::move(key));
}

kj::Promise<bool> KeyClaims::is_gone(const std::string& tenant, const std::string& id) {
  return failure_in(done<Locator::Location>(locator_.locate(id, tenant)))
      .then([](const std::optional<Failure>& failure) {
        return failure && failure->code == ErrorCode::NOT_FOUND;
      });
}

Async<int64_t> KeyClaims::lease() {
  // After a new connection, etcd may be another.
  const int64_t session = peers_.mirror.lease();
  if (session != lease_session_ || timer_.now() - lease_granted_ > to_kj(kLeaseInterval)) {
    lease_ = co_await peers_.etcd.grant_lease(kLeaseLifetime);
    lease_session_ = session;
    lease_granted_ = timer_.now();
  }
  co_return lease_;
}

}  // namespace ramet
