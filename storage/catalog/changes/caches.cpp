#include "ramet/storage/catalog/changes/caches.h"

#include <algorithm>

#include "ramet/storage/catalog/changes/tenants.h"
#include "ramet/storage/catalog/changes/vms.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

constexpr size_t kResultsForgottenAtOnce = 16;

void delete_templates(Transaction& transaction, std::string_view prefix,
                      const std::function<bool(records::Template::Reader)>& is_doomed) {
  std::map<std::string, Message<records::Template>> doomed;
  transaction.batch().scan(prefix, "", [&](std::string_view key, std::string_view value) {
    if (const auto record = decode<records::Template>(key, value); is_doomed(*record)) {
      doomed.emplace(key, record);
    }
    return true;
  });
  for (const auto& [key, record] : doomed) {
    transaction.batch().erase(key);
    transaction.replace_references(targets_of(*record), {});
  }
}

}  // namespace

void put_template(Transaction& transaction, const Message<records::Template>& record) {
  const std::string_view owner = view(record->getTenant());
  const std::string key = keys::template_for(owner, record->getSize(), view(record->getImage()));
  std::ignore = transaction.tenant(owner);
  transaction.replace_references(targets_of(find_record<records::Template>(transaction.batch(), key)),
                                 targets_of(*record));
  transaction.batch().put(key, encode(record));

  const auto all = list_records<records::Template>(transaction.batch(), keys::templates_of(owner));
  if (all.size() > kMaxTemplates) {
    const auto oldest =
        std::ranges::min(all, {}, [](const auto& each) { return each->getCreatedUnixNanos(); });
    delete_templates(transaction, keys::templates_of(owner),
                     [&](auto each) { return each.getSnapshot() == oldest->getSnapshot(); });
  }
}

void delete_templates_if(Transaction& transaction,
                         const std::function<bool(records::Template::Reader)>& is_doomed) {
  delete_templates(transaction, keys::kTemplates, is_doomed);
}

void delete_templates_of_image(Transaction& transaction, std::string_view tenant,
                               std::string_view stored_name) {
  delete_templates(transaction, keys::templates_of(tenant),
                   [&](auto each) { return view(each.getImage()) == stored_name; });
}

void delete_templates_of(Transaction& transaction, std::string_view tenant) {
  delete_templates(transaction, keys::templates_of(tenant), [](auto /*each*/) { return true; });
}

void put_cached_step(Transaction& transaction, const CachedStep& step) {
  const std::string_view tenant = view(step->getTenant());
  const std::string_view hash = view(step->getHash());
  transaction.replace_references({}, targets_of(*step));
  delete_cached_step(transaction, tenant, hash);
  if (const auto oldest = transaction.count_cached_steps(tenant) >= api::MAX_CACHED_STEPS
                              ? transaction.next_to_evict(tenant)
                              : std::nullopt) {
    delete_cached_step(transaction, tenant, view((*oldest)->getTarget()));
  }
  own(transaction, tenant, keys::kCachedKind, hash);
  transaction.batch().put(keys::cached_step(tenant, hash), encode(step));
  index_evictable(transaction, keys::evictable(step->getLastUsedUnixNanos(), view(step->getSnapshot())),
                  tenant, hash);
}

void delete_cached_step(Transaction& transaction, std::string_view tenant, std::string_view hash) {
  if (const auto step = transaction.find_cached_step(tenant, hash)) {
    transaction.replace_references(targets_of(**step), {});
    disown(transaction, tenant, keys::kCachedKind, hash);
    transaction.batch().erase(keys::cached_step(tenant, hash));
    index_evictable(transaction,
                    keys::evictable((*step)->getLastUsedUnixNanos(), view((*step)->getSnapshot())), tenant,
                    std::nullopt);
  }
}

void delete_cached_steps(Transaction& transaction, std::string_view tenant) {
  for (const auto& step :
       list_records<records::CachedStep>(transaction.batch(), keys::cached_step(tenant, ""))) {
    delete_cached_step(transaction, tenant, view(step->getHash()));
  }
}

void put_result(Transaction& transaction, const Message<records::IdempotentResult>& result,
                int64_t now_unix_nanos) {
  if (result->getKey().size() == 0) {
    return;
  }
  std::vector<std::string> expired;
  transaction.batch().scan(keys::kExpiries, "", [&](std::string_view key, std::string_view value) {
    if (key >= keys::expiry(now_unix_nanos, "")) {
      return false;
    }
    expired.emplace_back(key);
    const auto old = decode<records::Reference>(key, value);
    expired.push_back(keys::result(view(old->getTenant()), view(old->getTarget())));
    return expired.size() < 2 * kResultsForgottenAtOnce;
  });
  for (const std::string& key : expired) {
    transaction.batch().erase(key);
  }

  const std::string_view tenant = view(result->getTenant());
  const std::string key = keys::result(tenant, view(result->getKey()));
  const int64_t expiry = now_unix_nanos + std::chrono::nanoseconds(kResultLifetime).count();
  transaction.batch().put(key, encode(result));
  transaction.batch().put(keys::expiry(expiry, key), encode_reference(view(result->getKey()), tenant));
}

}  // namespace ramet::storage
