#include "ramet/cluster/peers/registrar.h"

#include <algorithm>

#include "ramet/actors/rules/queries.h"
#include "ramet/cluster/peers/etcd_keys.h"
#include "ramet/storage/catalog/changes/notices.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet {
namespace {

namespace shared_keys = storage::shared_keys;
using Change = records::Notice::Change;
using Notice = Message<records::Notice>;
using Operations = std::vector<Etcd::Operation>;
using Test = Etcd::Test;

constexpr size_t kNoticesPerRead = 60;
constexpr size_t kMaxBatchBytes = 512 * kKiB;
constexpr auto kRetryPause = 250 * kj::MILLISECONDS;

template <typename Record>
Operations share(const std::string& key, const std::optional<Message<Record>>& record) {
  return {record ? Etcd::Operation::put(key, storage::encode(*record)) : Etcd::Operation::erase(key)};
}

std::string_view kind_of(std::string_view id) {
  return id.substr(0, id.find('-'));
}

// Only a hand-over changes an owner, so a write that is late can't undo one.
Operations enter(const Message<records::Listing>& listing, const std::string& id) {
  const std::string node = listing->getNode();
  const std::string_view tenant = view(listing->getTenant());
  Operations operations = {
      Etcd::Operation::put(etcd_keys::owner(id), node).only_if(Test::absent(etcd_keys::owner(id))),
      Etcd::Operation::put(etcd_keys::held(node, id), storage::encode(listing))};
  const std::string_view name = listing->isSnapshot()     ? view(listing->getSnapshot().getName())
                                : listing->isRepository() ? view(listing->getRepository().getName())
                                                          : view(listing->getVm().getName());
  if (!name.empty()) {
    const std::string key = etcd_keys::shared(shared_keys::name(kind_of(id), tenant, name));
    const bool replaces = listing->isSnapshot() && listing->getSnapshot().hasImage();
    operations.push_back(replaces ? Etcd::Operation::put(key, id)
                                  : Etcd::Operation::put(key, id).only_if(Test::absent(key)));
    operations.push_back(Etcd::Operation::erase(etcd_keys::name_claim(kind_of(id), tenant, name)));
  }
  if (listing->isRepository()) {
    operations.push_back(
        Etcd::Operation::put(etcd_keys::shared(shared_keys::repository(id)), concat(tenant, "/", name)));
  }
  return operations;
}

Operations strike(const std::string& node, const Notice& notice) {
  const std::string id = notice->getSubject();
  Operations operations = {Etcd::Operation::erase(etcd_keys::held(node, id))};
  if (notice->getChange() == Change::DEPARTED) {
    return operations;
  }
  operations.push_back(Etcd::Operation::erase(etcd_keys::owner(id)));
  if (const std::string_view name = view(notice->getName()); !name.empty()) {
    const std::string key =
        etcd_keys::shared(shared_keys::name(kind_of(id), view(notice->getTenant()), name));
    operations.push_back(Etcd::Operation::erase(key).only_if(Test::value_is(key, id)));
    operations.push_back(
        Etcd::Operation::erase(etcd_keys::name_claim(kind_of(id), view(notice->getTenant()), name)));
  }
  if (is_id(RepositoryKind::kPrefix, id)) {
    operations.push_back(Etcd::Operation::erase(etcd_keys::shared(shared_keys::repository(id))));
  }
  return operations;
}

// The image that has taken the name of a deleted one, if this node has it.
std::optional<SnapshotId> successor_of(const storage::Catalog& catalog, const Notice& notice) {
  const std::string_view name = view(notice->getName());
  if (notice->getChange() != Change::DELETED || !name.starts_with(storage::kImagePrefix)) {
    return std::nullopt;
  }
  const auto image = catalog.find_image(view(notice->getTenant()), name.substr(storage::kImagePrefix.size()));
  return image && !catalog.tenant_of(image->str()).empty() ? image : std::nullopt;
}

Operations operations_for(const storage::Catalog& catalog, const Notice& notice) {
  const std::string subject = notice->getSubject();
  if (subject.starts_with(shared_keys::kTenants)) {
    return share(etcd_keys::shared(subject),
                 catalog.find_tenant(subject.substr(shared_keys::kTenants.size())));
  }
  if (is_id(TokenKind::kPrefix, subject)) {
    return share(etcd_keys::shared(shared_keys::kTokens, subject), catalog.find_token(TokenId(subject)));
  }
  // The name passes from one image to the next in one step, so that no create finds it missing in between.
  if (const auto successor = successor_of(catalog, notice)) {
    Operations operations = strike(catalog.node_id(), notice.with([](auto root) { root.setName(""); }));
    std::ranges::move(enter(listing_of(catalog, successor->str()), successor->str()),
                      std::back_inserter(operations));
    return operations;
  }
  if (notice->getChange() != Change::PRESENT) {
    return strike(catalog.node_id(), notice);
  }
  // If it is gone by now, it has a later notice.
  return catalog.tenant_of(subject).empty() ? Operations() : enter(listing_of(catalog, subject), subject);
}

// As many notices as one transaction can hold. None may have a key twice.
class Batch {
 public:
  bool add(const Notice& notice, const Operations& operations) {
    const bool fits =
        transaction.then.size() + operations.size() < Etcd::kMaxOperations && bytes_ < kMaxBatchBytes &&
        std::ranges::none_of(operations, [&](const auto& each) { return keys_.contains(each.key); });
    if (fits) {
      notices.push_back(notice);
      for (const Etcd::Operation& operation : operations) {
        transaction.then.push_back(operation);
        keys_.insert(operation.key);
        bytes_ += operation.value.size();
        changes_shared |= operation.key.starts_with(etcd_keys::kShared);
      }
    }
    return fits;
  }

  std::vector<Notice> notices;
  Etcd::Transaction transaction;
  bool changes_shared = false;

 private:
  std::set<std::string> keys_;
  size_t bytes_ = 0;
};

Batch gather(const storage::Catalog& catalog, const std::string& after) {
  Batch batch;
  for (const Notice& notice : catalog.notices(after, kNoticesPerRead)) {
    if (!batch.add(notice, operations_for(catalog, notice))) {
      break;
    }
  }
  if (batch.changes_shared) {
    batch.transaction.then.push_back(Etcd::Operation::put(etcd_keys::shared(shared_keys::kTick), ""));
  }
  return batch;
}

}  // namespace

Message<records::Listing> listing_of(const storage::Catalog& catalog, const std::string& id) {
  return Message<records::Listing>::build([&](auto root) {
    root.setNode(catalog.node_id());
    root.setTenant(catalog.tenant_of(id));
    if (is_id(VmKind::kPrefix, id)) {
      root.setVm(*describe_vm(*catalog.vm(VmId(id)), catalog.node_id()));
    } else if (is_id(SnapshotKind::kPrefix, id)) {
      root.setSnapshot(*catalog.published(SnapshotId(id)));
    } else {
      root.setRepository(catalog.repository(RepositoryId(id))->getInfo());
    }
  });
}

Async<void> Registrar::run() {
  kj::Timer& timer = runtime_.timer();
  for (;;) {
    auto news = runtime_.when_new_notices();
    is_wanted_ = false;
    const uint64_t pass = ++begun_;
    try {
      co_await send_all(Connection::kNeeded);
      finished_ = pass;
    } catch (...) {
      failure_ = current_failure();
      failed_ = pass;
    }
    passed_.notify();
    if (!is_wanted_) {
      auto waiting =
          wanted_.wait().exclusiveJoin(failed_ == pass ? timer.afterDelay(kRetryPause) : kj::mv(news));
      co_await kj::mv(waiting);
    }
  }
}

Async<int64_t> Registrar::publish() {
  // A pass that is under way may be past the latest notice.
  const uint64_t pass = begun_ + 1;
  is_wanted_ = true;
  wanted_.notify();
  while (finished_ < pass) {
    if (failed_ >= pass) {
      fail(ErrorCode::UNAVAILABLE, failure_.message);
    }
    co_await passed_.wait();
  }
  co_return shared_revision_;
}

Async<void> Registrar::send_all(Connection connection) {
  for (std::string after;;) {
    const Batch batch = gather(runtime_.services().catalog, after);
    if (batch.notices.empty()) {
      co_return;
    }
    if (connection == Connection::kNeeded) {
      mirror_.require_etcd();
    }
    const Etcd::Answer answer = co_await etcd_.run(batch.transaction);
    shared_revision_ = batch.changes_shared ? answer.revision : shared_revision_;
    after = batch.notices.back()->getSubject();
    auto dropping = runtime_.commit(
        [notices = batch.notices](storage::Transaction& transaction) {
          for (const Notice& notice : notices) {
            storage::drop_notice(transaction, *notice);
          }
        },
        storage::Durability::kDeferred);
    co_await kj::mv(dropping);
  }
}

}  // namespace ramet
