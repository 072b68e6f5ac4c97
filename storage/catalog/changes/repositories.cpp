#include "ramet/storage/catalog/changes/repositories.h"

#include "ramet/storage/catalog/changes/events.h"
#include "ramet/storage/catalog/changes/notices.h"
#include "ramet/storage/catalog/changes/tenants.h"
#include "ramet/storage/catalog/changes/tokens.h"
#include "ramet/storage/catalog/changes/usage.h"
#include "ramet/storage/catalog/git_refs.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using Kind = api::Event::Kind;

constexpr size_t kMaxChangesPerEvent = 100;

Message<api::Event> event_about(Kind kind, api::RepositoryInfo::Reader info) {
  return Message<api::Event>::build([&](auto root) {
    root.setUnixNanos(unix_nanos_now());
    root.setKind(kind);
    root.setSubject(info.getId());
    root.setName(info.getName());
    root.setTenant(info.getTenant());
  });
}

void put_repository(Transaction& transaction, const std::optional<RepositoryRecord>& before,
                    const RepositoryRecord& after) {
  const auto info = after->getInfo();
  charge_bytes(
      transaction, view(info.getTenant()), "",
      static_cast<int64_t>(info.getStoredBytes() - (before ? (*before)->getInfo().getStoredBytes() : 0)));
  transaction.batch().put(keys::repository(RepositoryId(info.getId())), encode(after));
  transaction.notes.changed.emplace(info.getId());
}

std::vector<Message<api::RefChange>> replace_refs(Transaction& transaction, const RepositoryId& id,
                                                  const Refs& after) {
  std::map<std::string, std::pair<std::string, std::string>> both;
  for (const auto& [name, object] : transaction.refs(id)) {
    both[name].first = object;
  }
  for (const auto& [name, object] : after) {
    both[name].second = object;
  }
  std::vector<Message<api::RefChange>> changes;
  for (const auto& entry : both) {
    const auto& [was, is] = entry.second;
    if (was == is) {
      continue;
    }
    if (is.empty()) {
      transaction.batch().erase(keys::refs(id) + entry.first);
    } else {
      transaction.batch().put(keys::refs(id) + entry.first, encode_reference(is));
    }
    if (entry.first.starts_with(kOwnRefs)) {
      continue;
    }
    changes.push_back(Message<api::RefChange>::build([&](auto root) {
      root.setName(entry.first);
      root.setBefore(entry.second.first);
      root.setAfter(entry.second.second);
    }));
  }
  return changes;
}

}  // namespace

void add_repository(Transaction& transaction, const RepositoryRecord& record, const Refs& refs) {
  const auto info = record->getInfo();
  const std::string_view tenant = view(info.getTenant());
  transaction.require_free_repository_name(tenant, view(info.getName()));
  if (transaction.count_owned(tenant, RepositoryKind::kPrefix) >= api::MAX_REPOSITORIES) {
    fail(ErrorCode::QUOTA_EXCEEDED, "tenant ", tenant, " has ", api::MAX_REPOSITORIES,
         " repositories, which is the limit");
  }
  insert_repository(transaction, record, refs);
  add_event(transaction, event_about(Kind::REPOSITORY_CREATED, info));
}

void insert_repository(Transaction& transaction, const RepositoryRecord& record, const Refs& refs) {
  const auto info = record->getInfo();
  const std::string_view tenant = view(info.getTenant());
  own(transaction, tenant, RepositoryKind::kPrefix, view(info.getId()));
  transaction.batch().put(keys::repository_name(tenant, view(info.getName())),
                          encode_reference(view(info.getId())));
  put_repository(transaction, std::nullopt, record);
  replace_refs(transaction, RepositoryId(info.getId()), refs);
  leave_notice(transaction, view(info.getId()), records::Notice::Change::PRESENT);
}

void update_repository(Transaction& transaction, const RepositoryRecord& record,
                       const std::optional<Refs>& refs) {
  const RepositoryId id(record->getInfo().getId());
  transaction.require_no_handover(id.str());
  put_repository(transaction, transaction.repository(id), record);
  auto changes = refs ? replace_refs(transaction, id, *refs) : std::vector<Message<api::RefChange>>();
  if (changes.empty()) {
    return;
  }
  add_event(transaction, event_about(Kind::REPOSITORY_PUSHED, record->getInfo()).with([&](auto root) {
    auto push = root.getDetails().initPush();
    push.setChangeCount(changes.size());
    changes.resize(std::min(changes.size(), kMaxChangesPerEvent));
    fill_structs(push.initChanges(changes.size()), changes);
  }));
}

void delete_repository(Transaction& transaction, const RepositoryId& id) {
  const RepositoryRecord record = transaction.repository(id);
  const auto info = record->getInfo();
  transaction.require_no_handover(id.str());
  remove_repository(transaction, record);
  delete_tokens(transaction, keys::tokens_for(id.str()));
  add_event(transaction, event_about(Kind::REPOSITORY_DELETED, info));
  leave_notice(transaction, id.str(), records::Notice::Change::DELETED, view(info.getTenant()),
               view(info.getName()));
}

void remove_repository(Transaction& transaction, const RepositoryRecord& record) {
  const auto info = record->getInfo();
  const RepositoryId id(info.getId());
  const std::string_view tenant = view(info.getTenant());
  disown(transaction, tenant, RepositoryKind::kPrefix, id.str());
  charge_bytes(transaction, tenant, "", -static_cast<int64_t>(info.getStoredBytes()));
  transaction.erase_all(keys::refs(id));
  transaction.batch().erase(keys::repository_name(tenant, view(info.getName())));
  transaction.batch().erase(keys::repository(id));
}

}  // namespace ramet::storage
