// The part of a transaction that keeps repositories, and a copy of their refs with which pushes become
// events.

#include "ramet/storage/catalog/changes/transaction.h"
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
    root.setTenant(info.getTenant());
  });
}

}  // namespace

void Transaction::add_repository(const RepositoryRecord& record, const Refs& refs) {
  const auto info = record->getInfo();
  const std::string_view tenant = view(info.getTenant());
  require_free_repository_name(tenant, view(info.getName()));
  if (count_owned(tenant, RepositoryKind::kPrefix) >= api::MAX_REPOSITORIES) {
    fail(ErrorCode::QUOTA_EXCEEDED, "tenant ", tenant, " has ", api::MAX_REPOSITORIES,
         " repositories, which is the limit");
  }
  insert_repository(record, refs);
  add_event(event_about(Kind::REPOSITORY_CREATED, info));
}

void Transaction::insert_repository(const RepositoryRecord& record, const Refs& refs) {
  const auto info = record->getInfo();
  const std::string_view tenant = view(info.getTenant());
  own(tenant, RepositoryKind::kPrefix, view(info.getId()));
  batch_.put(keys::repository_name(tenant, view(info.getName())), encode_reference(view(info.getId())));
  put_repository(std::nullopt, record);
  replace_refs(RepositoryId(info.getId()), refs);
  notify(view(info.getId()), records::Notice::Change::PRESENT);
}

void Transaction::update_repository(const RepositoryRecord& record, const std::optional<Refs>& refs) {
  const RepositoryId id(record->getInfo().getId());
  require_no_handover(id.str());
  put_repository(repository(id), record);
  auto changes = refs ? replace_refs(id, *refs) : std::vector<Message<api::RefChange>>();
  if (changes.empty()) {
    return;
  }
  add_event(event_about(Kind::REPOSITORY_PUSHED, record->getInfo()).with([&](auto root) {
    auto push = root.getDetails().initPush();
    push.setChangeCount(changes.size());
    changes.resize(std::min(changes.size(), kMaxChangesPerEvent));
    fill_structs(push.initChanges(changes.size()), changes);
  }));
}

void Transaction::delete_repository(const RepositoryId& id) {
  const RepositoryRecord record = repository(id);
  const auto info = record->getInfo();
  require_no_handover(id.str());
  remove_repository(record);
  delete_tokens(keys::tokens_for(id.str()));
  add_event(event_about(Kind::REPOSITORY_DELETED, info));
  notify(id.str(), records::Notice::Change::DELETED, view(info.getTenant()), view(info.getName()));
}

void Transaction::remove_repository(const RepositoryRecord& record) {
  const auto info = record->getInfo();
  const RepositoryId id(info.getId());
  const std::string_view tenant = view(info.getTenant());
  disown(tenant, RepositoryKind::kPrefix, id.str());
  charge_bytes(tenant, "", -static_cast<int64_t>(info.getStoredBytes()));
  erase_all(keys::refs(id));
  batch_.erase(keys::repository_name(tenant, view(info.getName())));
  batch_.erase(keys::repository(id));
}

void Transaction::put_repository(const std::optional<RepositoryRecord>& before,
                                 const RepositoryRecord& after) {
  const auto info = after->getInfo();
  charge_bytes(
      view(info.getTenant()), "",
      static_cast<int64_t>(info.getStoredBytes() - (before ? (*before)->getInfo().getStoredBytes() : 0)));
  batch_.put(keys::repository(RepositoryId(info.getId())), encode(after));
}

std::vector<Message<api::RefChange>> Transaction::replace_refs(const RepositoryId& id, const Refs& after) {
  std::map<std::string, std::pair<std::string, std::string>> both;
  for (const auto& [name, object] : refs(id)) {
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
      batch_.erase(keys::refs(id) + entry.first);
    } else {
      batch_.put(keys::refs(id) + entry.first, encode_reference(is));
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

}  // namespace ramet::storage
