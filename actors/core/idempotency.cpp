#include "ramet/actors/core/idempotency.h"

#include "ramet/actors/rules/traits.h"
#include "ramet/storage/catalog/changes/caches.h"

namespace ramet {
namespace {

std::vector<std::string> things_of(records::IdempotentResult::Reader result) {
  std::vector<std::string> ids = {result.getSnapshot().getId(), result.getRepository().getId()};
  for (const auto vm : result.getVms()) {
    ids.emplace_back(vm.getId());
  }
  std::erase(ids, "");
  return ids;
}

}  // namespace

IdempotentResult blank_result(capnp::Text::Reader tenant, capnp::Text::Reader key,
                              const std::string& request) {
  require_valid_key(key);
  return IdempotentResult::build([&](auto result) {
    result.setTenant(tenant);
    result.setKey(key);
    result.setRequest(request);
  });
}

IdempotentResult blank_result(msg::Fork::Reader request) {
  std::string wishes = concat("fork ", view(request.getVm()), " ", request.getCount());
  if (request.getNames().size() + request.getLabels().size() > 0) {
    wishes += " " + fingerprint(Message<msg::Fork>::build([&](auto root) {
                root.setNames(request.getNames());
                Labels(request.getLabels()).write_to(root);
              }));
  }
  return blank_result(request.getTenant(), request.getIdempotencyKey(), wishes);
}

Async<Idempotency::Claim> Idempotency::take(IdempotentResult blank) {
  const std::string tenant = blank->getTenant();
  const std::string key(view(blank->getKey()));
  const std::string subject = storage::key_subject(tenant, key);
  Claim claim;
  for (int64_t seen = 0;;) {
    co_await when_free(subject);
    if (holds_->subjects.contains(subject)) {
      continue;
    }
    if (claim.earlier = services_.catalog.find_result(tenant, key); claim.earlier) {
      co_await require_repeatable(*claim.earlier, blank);
      break;
    }
    // The key is held before another node can see the claim, and not while this one waits for another.
    claim.hold = hold(subject);
    if (shared_ == nullptr) {
      break;
    }
    const SharedKeys::Holder holder = co_await shared_->try_claim(tenant, key, seen);
    if (holder.node.empty()) {
      break;
    }
    claim.hold.reset();
    seen = holder.revision;
    if (holder.node != services_.catalog.node_id()) {
      if (const auto theirs = co_await shared_->result_at(holder.node, tenant, key); theirs) {
        auto keeping = keep(std::vector(1, *theirs));
        co_await kj::mv(keeping);
      }
    }
  }
  co_return claim;
}

Async<std::optional<IdempotentResult>> Idempotency::result(std::string tenant, std::string key) {
  const std::string subject = storage::key_subject(tenant, key);
  co_await when_free(subject);
  co_return services_.catalog.find_result(tenant, key);
}

kj::Promise<void> Idempotency::keep(std::vector<IdempotentResult> results) {
  return services_.executor.run(
      Queue::kCommits, [&catalog = services_.catalog, results = std::move(results)] {
        catalog.commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
          for (const IdempotentResult& result : results) {
            const std::string_view tenant = view(result->getTenant());
            if (transaction.find_tenant(tenant) && !transaction.find_result(tenant, view(result->getKey()))) {
              storage::put_result(transaction, result, unix_nanos_now());
            }
          }
        });
      });
}

Async<void> Idempotency::when_free(std::string subject) {
  while (holds_->subjects.contains(subject)) {
    co_await holds_->released.wait();
  }
  if (shared_ != nullptr) {
    co_await shared_->when_settled(subject);
  }
}

std::shared_ptr<void> Idempotency::hold(const std::string& subject) {
  holds_->subjects.insert(subject);
  return {holds_.get(), [&thread = thread_, holds = std::weak_ptr(holds_), subject](void* /*holds*/) {
            thread.post([holds, subject](kj::AsyncIoContext& /*io*/) {
              if (const auto live = holds.lock()) {
                live->subjects.erase(subject);
                live->released.notify();
              }
            });
          }};
}

Async<void> Idempotency::require_repeatable(IdempotentResult earlier, IdempotentResult blank) {
  const std::string tenant = blank->getTenant();
  const std::string key = printable(view(blank->getKey()));
  if (earlier->getRequest() != blank->getRequest()) {
    fail(ErrorCode::INVALID_ARGUMENT, "the idempotency key '", key, "' was used for another request");
  }
  const std::vector<std::string> things = things_of(*earlier);
  for (const std::string& id : things) {
    // A node that runs without its cluster can't tell what the others have.
    bool is_gone = !services_.catalog.is_in_cluster() && services_.catalog.tenant_of(id).empty();
    if (shared_ != nullptr) {
      is_gone = co_await shared_->is_gone(tenant, id);
    }
    if (is_gone) {
      fail(ErrorCode::NOT_FOUND, "the request with the idempotency key '", key, "' made ", id,
           things.size() > 1 ? " among others" : "", ", and that is gone; use a new key to make another");
    }
  }
}

}  // namespace ramet
