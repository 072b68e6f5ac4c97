#include "ramet/cluster/peers/mirror.h"

#include "ramet/actors/node/bucket_work.h"
#include "ramet/api/gateway/previews.h"
#include "ramet/cluster/peers/etcd_keys.h"
#include "ramet/schema/peer.capnp.h"
#include "ramet/storage/catalog/changes/notices.h"
#include "ramet/storage/catalog/changes/tenants.h"
#include "ramet/storage/catalog/changes/tokens.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet {
namespace {

namespace shared_keys = storage::shared_keys;
using storage::Transaction;
using Change = records::Notice::Change;

constexpr size_t kKeysPerRead = 2000;
constexpr auto kRetryPause = 250 * kj::MILLISECONDS;

// When etcd has lost its data, the other nodes have this long to bring theirs back.
constexpr auto kRefillTime = 60 * kj::SECONDS;

// Only the node that a key is about can put it back into etcd.
bool is_brought_by_its_node(const std::string& key) {
  return key.starts_with(shared_keys::kMembers) || key.starts_with(shared_keys::kNames) ||
         key.starts_with(shared_keys::kRepositories);
}

void mirror_tenant(Transaction& transaction, const Etcd::Entry& change) {
  const std::string name = change.key.substr(shared_keys::kTenants.size());
  if (transaction.find_notice(change.key)) {
    return;
  }
  if (change.value) {
    storage::put_tenant(transaction, storage::decode<api::TenantInfo>(change.key, *change.value));
  } else if (name != kDefaultTenant && transaction.find_tenant(name) && transaction.owns_nothing(name)) {
    storage::delete_tenant(transaction, name);
  }
}

void mirror_token(Transaction& transaction, const Etcd::Entry& change) {
  const TokenId id(change.key.substr(shared_keys::kTokens.size()));
  if (transaction.find_notice(id.str()) ||
      transaction.find_token(id).has_value() == change.value.has_value()) {
    return;
  }
  if (!change.value) {
    storage::delete_token(transaction, id);
  } else if (const auto token = storage::decode<records::Token>(change.key, *change.value);
             transaction.find_tenant(view(token->getInfo().getTenant()))) {
    storage::insert_token(transaction, token);
  }
}

// What turns the catalog's copy into this one. Tenants come before their tokens.
std::vector<Etcd::Entry> changes_to(const storage::CatalogReader& catalog,
                                    const std::map<std::string, std::string>& copy) {
  std::map<std::string, std::string> known = catalog.all_shared("");
  for (const auto& tenant : catalog.tenants("", SIZE_MAX)) {
    known[concat(shared_keys::kTenants, view(tenant->getName()))] = storage::encode(tenant);
  }
  for (const auto& token : catalog.tokens("", "", SIZE_MAX)) {
    known[concat(shared_keys::kTokens, view(token->getId()))];
  }
  std::vector<Etcd::Entry> changes;
  for (const auto& [key, value] : copy) {
    if (const auto old = known.extract(key);
        !old || (!key.starts_with(shared_keys::kTokens) && old.mapped() != value)) {
      changes.push_back({key, value});
    }
  }
  for (const auto& gone : known) {
    changes.push_back({gone.first, std::nullopt});
  }
  return changes;
}

template <typename Infos>
void require_free_names(const Infos& infos, std::string_view kind,
                        const std::map<std::string, std::string>& copy) {
  for (const auto& info : infos) {
    const auto taken = copy.find(shared_keys::name(kind, view(info->getTenant()), view(info->getName())));
    if (taken != copy.end() && taken->second != view(info->getId())) {
      fail(ErrorCode::ALREADY_EXISTS, "this node can't join: its ", view(info->getId()),
           " and the cluster's ", taken->second, " are both named '", view(info->getName()), "'; delete one");
    }
  }
}

// While a node was forgotten, one of its tenants may have been deleted, and its name given to another.
void require_same_tenants(const storage::CatalogReader& catalog,
                          const std::map<std::string, std::string>& copy) {
  for (const auto& own : catalog.tenants("", SIZE_MAX)) {
    const std::string_view name = view(own->getName());
    const auto theirs = copy.find(concat(shared_keys::kTenants, name));
    if (name != kDefaultTenant && theirs != copy.end() && !catalog.owns_nothing(name) &&
        storage::decode<api::TenantInfo>(theirs->first, theirs->second)->getCreatedUnixNanos() !=
            own->getCreatedUnixNanos()) {
      fail(ErrorCode::ALREADY_EXISTS, "this node can't join again: it has things of an earlier tenant named ",
           name, "; start it without [cluster], and delete them");
    }
  }
}

// Only the bucket remembers a node that has been forgotten. That one must end its copies before it joins
// again.
Async<void> require_not_forgotten(Runtime& runtime) {
  Services& services = runtime.services();
  if (services.bucket &&
      (services.catalog.is_in_cluster() || storage::attachment_of(services.catalog)->hasMarker())) {
    auto asking =
        runtime.executor().run(Queue::kParallel, [&services] { return services.bucket->check_fate(); });
    const storage::Fate fate = co_await kj::mv(asking);
    storage::require_active(fate);
  }
}

}  // namespace

Mirror::Mirror(Runtime& runtime, Etcd& etcd, std::string address)
    : runtime_(runtime),
      catalog_(runtime.services().catalog),
      etcd_(etcd),
      timer_(runtime.timer()),
      address_(std::move(address)) {}

Async<void> Mirror::run(Registration register_things) {
  for (;;) {
    try {
      co_await connect_and_follow(register_things);
    } catch (...) {
      last_failure_ = current_failure();
    }
    if (std::exchange(lease_, 0) != 0 || failures_ == 0) {
      runtime_.services().log->warn("no connection with etcd: {}", last_failure_.message);
    }
    ++failures_;
    changed_.notify();
    co_await timer_.afterDelay(kRetryPause);
  }
}

Async<void> Mirror::when_tried(size_t endpoints) {
  while (!is_connected() && failures_ < endpoints) {
    co_await changed_.wait();
  }
  if (!is_connected() &&
      (last_failure_.code == ErrorCode::ALREADY_EXISTS || !catalog_.shared(shared_keys::kSecret))) {
    fail(last_failure_.code, last_failure_.message);
  }
}

void Mirror::require_etcd() const {
  if (!is_connected()) {
    fail(ErrorCode::UNAVAILABLE, "this needs etcd; try again (", last_failure_.message, ")");
  }
}

int64_t Mirror::lease() const {
  require_etcd();
  return lease_;
}

bool Mirror::awaits(const std::string& node) const {
  return awaited_.contains(concat(shared_keys::kMembers, node));
}

Async<void> Mirror::catch_up(int64_t revision) {
  while (revision_ < revision) {
    require_etcd();
    co_await changed_.wait();
  }
}

Async<void> Mirror::connect_and_follow(const Registration& register_things) {
  Copy copy;
  int64_t revision = co_await read_all(copy);
  bool may_be_refilling = false;
  const bool has_to_join = !copy.contains(concat(shared_keys::kMembers, catalog_.node_id()));
  if (has_to_join) {
    const auto secret = copy.find(std::string(shared_keys::kSecret));
    may_be_refilling = secret == copy.end() || catalog_.shared(shared_keys::kSecret) == secret->second;
    co_await require_not_forgotten(runtime_);
    co_await join(copy);
    // A node that finds the secret takes etcd's tokens for all there are, so they must be there first.
    auto registering = register_things();
    co_await kj::mv(registering);
    copy.clear();
    revision = co_await read_all(copy);
  }
  const auto asked = std::chrono::steady_clock::now();
  const int64_t lease = co_await etcd_.grant_lease(runtime_.services().settings.deadlines.standing());
  co_await announce(lease, has_to_join);
  vouch(asked);
  std::vector<Etcd::Entry> differences = changes_to(catalog_, copy);
  awaited_.clear();
  for (const Etcd::Entry& difference : differences) {
    if (may_be_refilling && !difference.value && is_brought_by_its_node(difference.key)) {
      awaited_.insert(difference.key);
    }
  }
  std::erase_if(differences, [this](const Etcd::Entry& each) { return awaited_.contains(each.key); });
  auto applying = apply(std::move(differences), revision);
  co_await kj::mv(applying);

  // It counts as connected once its own announcement has come round.
  const std::string alive = concat(shared_keys::kAlive, catalog_.node_id());
  auto watching =
      etcd_.watch(std::string(etcd_keys::kShared), revision, [=, this](std::vector<Etcd::Entry> changes) {
        bool has_announced = false;
        for (Etcd::Entry& change : changes) {
          change.key.erase(0, etcd_keys::kShared.size());
          awaited_.erase(change.key);
          has_announced |= change.key == alive && change.value;
        }
        const int64_t last = changes.back().revision;
        return apply(std::move(changes), last).then([=, this] {
          if (has_announced && std::exchange(lease_, lease) == 0) {
            runtime_.services().log->info("connected with etcd");
            changed_.notify();
          }
        });
      });
  auto following =
      watching.exclusiveJoin(renew(lease)).exclusiveJoin(check_watch()).exclusiveJoin(give_up_awaited());
  co_await kj::mv(following);
}

Async<int64_t> Mirror::read_all(Copy& copy) {
  const std::string prefix(etcd_keys::kShared);
  Etcd::Answer page;
  int64_t revision = 0;
  do {
    auto reading = etcd_.range(prefix, copy.empty() ? "" : copy.rbegin()->first, kKeysPerRead, revision);
    page = co_await kj::mv(reading);
    revision = revision == 0 ? page.revision : revision;
    for (const Etcd::Entry& entry : page.entries) {
      copy.emplace(entry.key.substr(prefix.size()), entry.value.value_or(""));
    }
  } while (page.succeeded);
  co_return revision;
}

// A node that was removed from this cluster has only old copies of its tenants and tokens. Any other brings
// its own, which also fills an etcd that has lost its data.
Async<void> Mirror::join(const Copy& copy) {
  require_free_names(catalog_.vms("", "", SIZE_MAX), VmKind::kPrefix, copy);
  require_free_names(catalog_.published("", "", SIZE_MAX), SnapshotKind::kPrefix, copy);
  require_free_names(catalog_.repositories("", "", SIZE_MAX), RepositoryKind::kPrefix, copy);
  const auto secret = copy.find(std::string(shared_keys::kSecret));
  const bool is_known = secret != copy.end() && catalog_.shared(shared_keys::kSecret) == secret->second;
  if (is_known) {
    require_same_tenants(catalog_, copy);
  }
  auto enlisting = runtime_.commit([copy, is_known](Transaction& transaction) {
    storage::enlist_things(transaction);
    for (const auto& tenant : transaction.tenants("", SIZE_MAX)) {
      const std::string key = concat(shared_keys::kTenants, view(tenant->getName()));
      if (!copy.contains(key) && !(is_known && transaction.owns_nothing(view(tenant->getName())))) {
        storage::leave_notice(transaction, key, Change::PRESENT);
      }
    }
    for (const auto& token : transaction.tokens("", "", SIZE_MAX)) {
      if (!is_known) {
        storage::leave_notice(transaction, view(token->getId()), Change::PRESENT);
      }
    }
  });
  co_await kj::mv(enlisting);
}

void Mirror::vouch(std::chrono::steady_clock::time_point asked) const {
  if (const auto& bucket = runtime_.services().bucket) {
    bucket->standing().vouch(asked);
  }
}

Async<void> Mirror::announce(int64_t lease, bool has_joined) {
  const std::string& id = catalog_.node_id();
  const std::string key = etcd_keys::shared(shared_keys::kMembers, id);
  const std::optional<Etcd::Entry> before = co_await etcd_.get(key);
  const auto old =
      before ? storage::decode<peer::Member>(key, before->value.value_or("")) : Message<peer::Member>();
  const storage::Attachment attachment =
      runtime_.services().bucket ? storage::attachment_of(catalog_) : storage::Attachment();
  if (old->getIsBeingForgotten()) {
    storage::require_active(storage::Fate::kFenced);
  }
  // It was forgotten since it last found itself among the members.
  if (!before && !has_joined) {
    fail(ErrorCode::UNAVAILABLE, "this node's record in etcd was removed meanwhile");
  }
  const auto member = old.with([&](auto root) {
    root.setBucketWriter(attachment->getWriter());
    root.setStandingSeconds(runtime_.services().settings.deadlines.standing().count());
    root.setId(id);
    root.setAddress(address_);
  });
  const std::string secret = etcd_keys::shared(shared_keys::kSecret);
  Etcd::Transaction transaction;
  transaction.tests.push_back(Etcd::Test::revision_is(key, before ? before->revision : 0));
  transaction.then.push_back(Etcd::Operation::put(key, storage::encode(member)));
  transaction.then.push_back(Etcd::Operation::put(etcd_keys::shared(shared_keys::kAlive, id), "", lease));
  if (attachment->hasMarker()) {
    const std::string era =
        etcd_keys::shared(shared_keys::kBucketEras, view(attachment->getMarker().getEra()));
    transaction.then.push_back(Etcd::Operation::put(era, ""));
  }
  transaction.then.push_back(
      Etcd::Operation::put(secret, preview_key(runtime_.services())).only_if(Etcd::Test::absent(secret)));
  const Etcd::Answer answer = co_await etcd_.run(transaction);
  if (!answer.succeeded) {
    fail(ErrorCode::UNAVAILABLE, "this node's record in etcd was changed meanwhile");
  }
}

kj::Promise<void> Mirror::apply(std::vector<Etcd::Entry> changes, int64_t revision) {
  auto applied = runtime_.commit([changes = std::move(changes)](Transaction& transaction) {
    transaction.notes.is_mirroring = true;
    for (const Etcd::Entry& change : changes) {
      if (change.key.starts_with(shared_keys::kTenants)) {
        mirror_tenant(transaction, change);
      } else if (change.key.starts_with(shared_keys::kTokens)) {
        mirror_token(transaction, change);
      } else {
        storage::put_shared(transaction, change.key, change.value);
      }
    }
  });
  return applied.then([this, revision] {
    revision_ = revision;
    changed_.notify();
  });
}

Async<void> Mirror::give_up_awaited() {
  co_await timer_.afterDelay(kRefillTime);
  if (!awaited_.empty()) {
    auto dropping = runtime_.commit([keys = std::exchange(awaited_, {})](Transaction& transaction) {
      for (const std::string& key : keys) {
        storage::put_shared(transaction, key, std::nullopt);
      }
    });
    co_await kj::mv(dropping);
    changed_.notify();
  }
  auto never = kj::Promise<void>(kj::NEVER_DONE);
  co_await kj::mv(never);
}

Async<void> Mirror::check_watch() {
  const std::chrono::milliseconds patience = runtime_.services().settings.deadlines.peer;
  for (;;) {
    co_await timer_.afterDelay(to_kj(patience / 5));
    auto reading = etcd_.get(etcd_keys::shared(shared_keys::kTick));
    const std::optional<Etcd::Entry> tick = co_await kj::mv(reading);
    auto waiting =
        within<void>(timer_, patience, "its watch brought no news", when_copy_has(tick ? tick->revision : 0));
    co_await kj::mv(waiting);
  }
}

Async<void> Mirror::when_copy_has(int64_t revision) {
  while (revision_ < revision) {
    co_await changed_.wait();
  }
}

Async<void> Mirror::renew(int64_t lease) {
  for (;;) {
    co_await timer_.afterDelay(to_kj(runtime_.services().settings.deadlines.peer / 5));
    const auto asked = std::chrono::steady_clock::now();
    co_await etcd_.renew_lease(lease);
    vouch(asked);
  }
}

}  // namespace ramet
