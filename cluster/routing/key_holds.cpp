#include "ramet/cluster/routing/key_holds.h"

#include "ramet/actors/rules/traits.h"
#include "ramet/cluster/cluster.h"
#include "ramet/cluster/peers/etcd_keys.h"

namespace ramet {
namespace {

// An hour's claims share a lease, which outlasts their results.
constexpr std::chrono::hours kLeaseInterval{1};
constexpr auto kLeaseLifetime = storage::Transaction::kResultLifetime + 2 * kLeaseInterval;

}  // namespace

Async<std::shared_ptr<void>> KeyHolds::hold(std::string tenant, std::string key) {
  require_valid_key(capnp::Text::Reader(key.data(), key.size()));
  const std::string subject = storage::key_subject(tenant, key);
  const std::string claim = etcd_keys::key_claim(tenant, key);
  co_await cluster_.handovers.when_settled(subject);
  for (int64_t seen = 0; !cluster_.catalog.find_result(tenant, key);) {
    const int64_t lease_id = co_await lease();
    Etcd::Transaction transaction;
    transaction.tests.push_back(Etcd::Test::revision_is(claim, seen));
    transaction.then.push_back(Etcd::Operation::put(claim, cluster_.self(), lease_id));
    transaction.otherwise.push_back(Etcd::Operation::get(claim));
    // It is held before another node can see the claim, and not while this one waits for another.
    std::shared_ptr<void> held = count_hold(subject);
    const Etcd::Answer answer = co_await cluster_.etcd.run(transaction);
    if (answer.succeeded) {
      co_return held;
    }
    held.reset();
    seen = answer.entries.empty() ? 0 : answer.entries.front().revision;
    const std::string holder = seen == 0 ? cluster_.self() : answer.entries.front().value.value_or("");
    if (holder != cluster_.self()) {
      if (const std::optional<IdempotentResult> theirs = co_await fetch(holder, tenant, key); theirs) {
        auto keeping = keep(std::vector(1, *theirs));
        co_await kj::mv(keeping);
      }
    }
  }
  co_return nullptr;
}

std::shared_ptr<void> KeyHolds::count_hold(const std::string& subject) {
  ++held_[subject];
  return {nullptr, [this, subject](void* /*nothing*/) {
            if (--held_[subject] == 0) {
              held_.erase(subject);
              released_.notify();
            }
          }};
}

Async<int64_t> KeyHolds::lease() {
  // After a new connection, etcd may be another.
  const int64_t session = cluster_.mirror.lease();
  if (session != lease_session_ || cluster_.timer.now() - lease_granted_ > to_kj(kLeaseInterval)) {
    lease_ = co_await cluster_.etcd.grant_lease(kLeaseLifetime);
    lease_session_ = session;
    lease_granted_ = cluster_.timer.now();
  }
  co_return lease_;
}

Async<std::optional<IdempotentResult>> KeyHolds::fetch(std::string node, std::string tenant,
                                                       std::string key) {
  // One that was drained has given its results to another.
  const bool is_gone = cluster_.members.is_drained(node) && !cluster_.members.is_reachable(node);
  const std::vector<std::string> nodes = is_gone ? cluster_.members.reachable() : std::vector(1, node);
  for (const std::string& each : nodes) {
    auto request = cluster_.members.peer(each).resultRequest();
    request.setTenant(tenant);
    request.setKey(key);
    const auto response = co_await request.send();
    if (response.hasResult()) {
      co_return IdempotentResult(response.getResult());
    }
  }
  co_return std::nullopt;
}

Async<std::optional<IdempotentResult>> KeyHolds::result(std::string tenant, std::string key) {
  const std::string subject = storage::key_subject(tenant, key);
  while (held_.contains(subject)) {
    co_await released_.wait();
  }
  // Both of these go on if their caller has left.
  const auto request = Message<msg::AwaitKey>::build([&](auto root) {
    root.setTenant(tenant);
    root.setIdempotencyKey(key);
  });
  co_await cluster_.runtime.ask<msg::Done>(request);
  co_await cluster_.handovers.when_settled(subject);
  co_return cluster_.catalog.find_result(tenant, key);
}

kj::Promise<void> KeyHolds::keep(std::vector<IdempotentResult> results) {
  return cluster_.runtime.commit([results = std::move(results)](storage::Transaction& transaction) {
    for (const IdempotentResult& result : results) {
      const std::string_view tenant = view(result->getTenant());
      if (transaction.find_tenant(tenant) && !transaction.find_result(tenant, view(result->getKey()))) {
        transaction.put_result(result, unix_nanos_now());
      }
    }
  });
}

}  // namespace ramet
