#include "ramet/storage/catalog/catalog_reader.h"

#include <algorithm>
#include <set>

#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

template <typename Record, typename Kind>
Message<Record> required(std::optional<Message<Record>> record, const Id<Kind>& id) {
  if (!record) {
    fail(ErrorCode::NOT_FOUND, "there is no ", Kind::kNoun, " '", id, "'");
  }
  return *std::move(record);
}

template <typename Info, typename Record>
std::vector<Message<Info>> infos_of(const std::vector<Message<Record>>& records) {
  std::vector<Message<Info>> infos;
  infos.reserve(records.size());
  for (const auto& record : records) {
    infos.emplace_back(record->getInfo());
  }
  return infos;
}

// Follows the records' parents, newest first.
template <typename Id, typename Fetch>
auto ancestry(const Id& newest, const Fetch& fetch) {
  std::vector found = {fetch(newest)};
  for (std::set<Id> seen = {newest}; found.back()->getParent().size() > 0;) {
    const Id parent(found.back()->getParent());
    if (!seen.insert(parent).second) {
      fail(ErrorCode::CORRUPT, "the catalog has ", parent, " as an ancestor of itself");
    }
    found.push_back(fetch(parent));
  }
  return found;
}

}  // namespace

template <typename Id>
std::optional<Id> CatalogReader::first_reference(std::string_view prefix) const {
  const auto found = list_records<records::Reference>(source_, prefix, "", 1);
  return found.empty() ? std::nullopt : std::optional(Id(found.front()->getTarget()));
}

template <typename Record, typename Kind>
std::vector<Message<Record>> CatalogReader::list_owned(std::string_view prefix, std::string_view tenant,
                                                       std::string_view after, size_t limit) const {
  if (tenant.empty()) {
    return list_records<Record>(source_, prefix, after, limit);
  }
  std::vector<Message<Record>> found;
  const std::string index = keys::owned(tenant, Kind::kPrefix);
  source_.scan(index, after, [&](std::string_view key, std::string_view /*value*/) {
    // It may have been deleted since the scan began.
    if (auto record = find_record<Record>(source_, concat(prefix, key.substr(index.size())))) {
      found.push_back(*std::move(record));
    }
    return found.size() < limit;
  });
  return found;
}

uint64_t CatalogReader::count_at(std::string_view key) const {
  const auto stored = find_record<records::Count>(source_, key);
  return stored ? (*stored)->getCount() : 0;
}

std::optional<VmRecord> CatalogReader::find_vm(const VmId& id) const {
  return find_record<records::Vm>(source_, keys::vm(id));
}

VmRecord CatalogReader::vm(const VmId& id) const {
  return required(find_vm(id), id);
}

VmRecord CatalogReader::vm(std::string_view tenant, const VmId& id) const {
  const auto record = find_vm(id);
  return required(
      record && (tenant.empty() || view((*record)->getTenant()) == tenant) ? record : std::nullopt, id);
}

std::vector<VmRecord> CatalogReader::vms(std::string_view tenant, std::string_view after,
                                         size_t limit) const {
  return list_owned<records::Vm, VmKind>(keys::kVms, tenant, after, limit);
}

void CatalogReader::for_each_vm(const std::function<void(const VmRecord&)>& visit) const {
  source_.scan(keys::kVms, "", [&](std::string_view key, std::string_view value) {
    visit(decode<records::Vm>(key, value));
    return true;
  });
}

std::optional<std::string> CatalogReader::find_named_vm(std::string_view tenant,
                                                        std::string_view name) const {
  return name.empty() || is_id(VmKind::kPrefix, name)
             ? std::nullopt
             : find_named(keys::vm_name(tenant, name), VmKind::kPrefix, tenant, name);
}

VmId CatalogReader::vm_id(std::string_view tenant, std::string_view id_or_name) const {
  return VmId(find_named_vm(tenant, id_or_name).value_or(std::string(id_or_name)));
}

void CatalogReader::require_free_vm_name(std::string_view tenant, std::string_view name,
                                         std::string_view id) const {
  if (const auto named = find_named_vm(tenant, name); named && *named != id) {
    fail(ErrorCode::ALREADY_EXISTS, "VM ", *named, " has the name '", printable(name), "' already");
  }
}

std::vector<std::pair<int64_t, VmId>> CatalogReader::first_lifetime_ends(size_t limit) const {
  std::vector<std::pair<int64_t, VmId>> ends;
  source_.scan(keys::kLifetimes, "", [&](std::string_view key, std::string_view value) {
    ends.emplace_back(std::stoll(std::string(key.substr(keys::kLifetimes.size()))),
                      VmId(decode<records::Reference>(key, value)->getTarget()));
    return ends.size() < limit;
  });
  return ends;
}

std::optional<Message<records::Reference>> CatalogReader::next_to_evict(std::string_view tenant) const {
  const std::string prefix = concat(tenant.empty() ? "" : keys::of(tenant), keys::kEvictable);
  constexpr size_t kMaxSpared = 1000;
  size_t spared = 0;
  const auto is_in_bucket = [this](std::string_view target) {
    const auto record = is_id(VmKind::kPrefix, target) ? find_vm(VmId(target)) : std::nullopt;
    const std::string_view disk = record ? view((*record)->getDisk()) : "";
    const auto top = disk.empty() ? std::nullopt : find_layer(LayerId(disk));
    return top && (*top)->getCopies().size() > 0;
  };
  std::optional<Message<records::Reference>> found;
  source_.scan(prefix, "", [&](std::string_view key, std::string_view value) {
    const auto reference = decode<records::Reference>(key, value);
    if (!tenant.empty() || !is_in_bucket(view(reference->getTarget()))) {
      found = reference;
    }
    return !found && ++spared < kMaxSpared;
  });
  return found;
}

std::optional<Manifest> CatalogReader::find_snapshot(const SnapshotId& id) const {
  return find_record<records::Snapshot>(source_, keys::snapshot(id));
}

Manifest CatalogReader::snapshot(const SnapshotId& id) const {
  return required(find_snapshot(id), id);
}

Message<saved::Machine> CatalogReader::machine(const SnapshotId& id) const {
  return required(find_record<saved::Machine>(source_, keys::machine(id)), id);
}

std::string CatalogReader::base_memory(const SnapshotId& id) const {
  return ancestry(id, [this](const SnapshotId& each) { return snapshot(each); }).back()->getMemory();
}

SnapshotInfo CatalogReader::published(const SnapshotId& id) const {
  return required(find_record<api::SnapshotInfo>(source_, keys::published(id)), id);
}

std::optional<std::string> CatalogReader::find_named(std::string_view key, std::string_view kind,
                                                     std::string_view tenant, std::string_view name) const {
  const auto own = find_record<records::Reference>(source_, key);
  return own ? std::string((*own)->getTarget()) : shared(shared_keys::name(kind, tenant, name));
}

SnapshotId CatalogReader::snapshot_id(std::string_view tenant, std::string_view id_or_name) const {
  const auto named =
      find_named(keys::snapshot_name(tenant, id_or_name), SnapshotKind::kPrefix, tenant, id_or_name);
  if (!named && !is_id(SnapshotKind::kPrefix, id_or_name)) {
    fail(ErrorCode::NOT_FOUND, "there is no snapshot '", printable(id_or_name), "'",
         is_id(VmKind::kPrefix, id_or_name) ? ": that is a VM's id" : "");
  }
  return SnapshotId(named ? *named : id_or_name);
}

SnapshotInfo CatalogReader::published(std::string_view tenant, std::string_view id_or_name) const {
  const SnapshotId id = snapshot_id(tenant, id_or_name);
  auto info = find_record<api::SnapshotInfo>(source_, keys::published(id));
  info = info ? info : find_record<api::SnapshotInfo>(source_, keys::borrowed(id));
  return required(info && view((*info)->getTenant()) == tenant && !(*info)->hasImage() ? info : std::nullopt,
                  id);
}

std::optional<SnapshotId> CatalogReader::find_image(std::string_view tenant, std::string_view name) const {
  const std::string stored = stored_image_name(name);
  const auto named = find_named(keys::snapshot_name(tenant, stored), SnapshotKind::kPrefix, tenant, stored);
  return named ? std::optional(SnapshotId(*named)) : std::nullopt;
}

SnapshotInfo CatalogReader::image(const SnapshotId& id) const {
  auto info = find_record<api::SnapshotInfo>(source_, keys::published(id));
  info = info ? info : find_record<api::SnapshotInfo>(source_, keys::borrowed(id));
  if (!info) {
    fail(ErrorCode::UNAVAILABLE, "the image was replaced or moved meanwhile; try again");
  }
  return *info;
}

std::vector<SnapshotInfo> CatalogReader::published(std::string_view tenant, std::string_view after,
                                                   size_t limit) const {
  return list_owned<api::SnapshotInfo, SnapshotKind>(keys::kPublished, tenant, after, limit);
}

void CatalogReader::require_free_name(std::string_view tenant, std::string_view name,
                                      std::string_view id) const {
  if (const auto named = find_named(keys::snapshot_name(tenant, name), SnapshotKind::kPrefix, tenant, name);
      named && *named != id) {
    fail(ErrorCode::ALREADY_EXISTS, "snapshot ", *named, " has the name '", printable(name), "' already");
  }
}

std::optional<LayerRecord> CatalogReader::find_layer(const LayerId& id) const {
  return find_record<records::Layer>(source_, keys::layer(id));
}

LayerRecord CatalogReader::layer(const LayerId& id) const {
  return required(find_layer(id), id);
}

std::vector<LayerRecord> CatalogReader::chain(std::string_view top) const {
  if (top.empty()) {
    return {};
  }
  auto layers = ancestry(LayerId(top), [this](const LayerId& each) { return layer(each); });
  std::reverse(layers.begin(), layers.end());
  return layers;
}

std::optional<LayerId> CatalogReader::sole_child(const LayerId& id) const {
  return reference_count(id.str()) == 1 ? first_reference<LayerId>(keys::children(id)) : std::nullopt;
}

std::optional<LayerId> CatalogReader::next_merge_hint() const {
  return first_reference<LayerId>(keys::kMergeHints);
}

uint64_t CatalogReader::stored_bytes() const {
  const uint64_t all = count_at(keys::kStoredBytes);
  return all - std::min(all, dropped_bytes());
}

uint64_t CatalogReader::dropped_bytes() const {
  return count_at(keys::kDroppedBytes);
}

uint64_t CatalogReader::stored_bytes(std::string_view tenant) const {
  return tenant.empty() ? stored_bytes() : count_at(keys::stored_by(tenant));
}

uint64_t CatalogReader::stored_bytes(const VmId& id) const {
  return count_at(keys::stored_by(id));
}

bool CatalogReader::has_member(const TreeId& tree, const VmId& id) const {
  return find_record<records::TreeMember>(source_, keys::member(tree, id)).has_value();
}

std::vector<Message<records::TreeMember>> CatalogReader::members(const TreeId& tree, std::string_view after,
                                                                 size_t limit) const {
  return list_records<records::TreeMember>(source_, keys::members(tree), after, limit);
}

std::optional<Message<records::Template>> CatalogReader::find_template(std::string_view tenant,
                                                                       api::VmSize::Reader size,
                                                                       std::string_view image) const {
  return find_record<records::Template>(source_, keys::template_for(tenant, size, image));
}

bool CatalogReader::has_templates(std::string_view tenant) const {
  return !list_records<records::Template>(source_, keys::templates_of(tenant), "", 1).empty();
}

std::optional<Message<records::IdempotentResult>> CatalogReader::find_result(std::string_view tenant,
                                                                             std::string_view key) const {
  return find_record<records::IdempotentResult>(source_, keys::result(tenant, key));
}

std::optional<CachedStep> CatalogReader::find_cached_step(std::string_view tenant,
                                                          std::string_view hash) const {
  return find_record<records::CachedStep>(source_, keys::cached_step(tenant, hash));
}

std::optional<Message<api::TenantInfo>> CatalogReader::find_tenant(std::string_view name) const {
  return find_record<api::TenantInfo>(source_, keys::tenant(name));
}

Message<api::TenantInfo> CatalogReader::tenant(std::string_view name) const {
  auto info = find_tenant(name);
  if (!info) {
    fail(ErrorCode::NOT_FOUND, "there is no tenant '", printable(name), "'");
  }
  return *std::move(info);
}

std::vector<Message<api::TenantInfo>> CatalogReader::tenants(std::string_view after, size_t limit) const {
  return list_records<api::TenantInfo>(source_, keys::kTenants, after, limit);
}

uint64_t CatalogReader::count_owned(std::string_view tenant, std::string_view kind) const {
  return count_at(keys::owned_count(tenant, kind));
}

bool CatalogReader::owns_nothing(std::string_view tenant) const {
  return count_owned(tenant, VmKind::kPrefix) + count_owned(tenant, SnapshotKind::kPrefix) +
             count_owned(tenant, RepositoryKind::kPrefix) ==
         0;
}

uint64_t CatalogReader::count_cached_steps(std::string_view tenant) const {
  return count_owned(tenant, keys::kCachedKind);
}

Message<records::Meter> CatalogReader::meter(records::Vm::Reader vm, int64_t now_unix_nanos) const {
  return settled_meter(VmId(vm.getId())).with([&](auto root) {
    // The clock may have been set back.
    if (const int64_t since = root.getRunningSinceUnixNanos(); since > 0 && now_unix_nanos > since) {
      const double seconds = static_cast<double>(now_unix_nanos - since) / 1e9;
      root.setCpuSeconds(root.getCpuSeconds() + seconds * vm.getSize().getCpus());
      root.setMemoryByteSeconds(root.getMemoryByteSeconds() +
                                seconds * static_cast<double>(vm.getSize().getMemoryBytes()));
    }
  });
}

Message<records::Meter> CatalogReader::meter(std::string_view tenant) const {
  return find_record<records::Meter>(source_, keys::meter(tenant)).value_or(Message<records::Meter>());
}

Message<records::Meter> CatalogReader::settled_meter(const VmId& id) const {
  return find_record<records::Meter>(source_, keys::meter(id)).value_or(Message<records::Meter>());
}

int64_t CatalogReader::last_alive_unix_nanos() const {
  return static_cast<int64_t>(count_at(keys::kAlive));
}

std::optional<Message<records::Token>> CatalogReader::find_token(const TokenId& id) const {
  return find_record<records::Token>(source_, keys::token(id));
}

std::vector<Message<api::TokenInfo>> CatalogReader::tokens(std::string_view tenant, std::string_view after,
                                                           size_t limit) const {
  return infos_of<api::TokenInfo>(list_owned<records::Token, TokenKind>(keys::kTokens, tenant, after, limit));
}

std::optional<RepositoryRecord> CatalogReader::find_repository(const RepositoryId& id) const {
  return find_record<records::Repository>(source_, keys::repository(id));
}

std::optional<RepositoryRecord> CatalogReader::find_repository(std::string_view tenant,
                                                               std::string_view id_or_name) const {
  const auto named =
      find_named(keys::repository_name(tenant, id_or_name), RepositoryKind::kPrefix, tenant, id_or_name);
  if (!named && !is_id(RepositoryKind::kPrefix, id_or_name)) {
    return std::nullopt;
  }
  auto record = find_repository_anywhere(RepositoryId(named ? *named : id_or_name));
  return record && view((*record)->getInfo().getTenant()) == tenant ? record : std::nullopt;
}

RepositoryRecord CatalogReader::repository(const RepositoryId& id) const {
  return required(find_repository(id), id);
}

RepositoryRecord CatalogReader::repository(std::string_view tenant, std::string_view id_or_name) const {
  auto record = find_repository(tenant, id_or_name);
  if (!record) {
    fail(ErrorCode::NOT_FOUND, "there is no repository '", printable(id_or_name), "'");
  }
  return *std::move(record);
}

std::vector<Message<api::RepositoryInfo>> CatalogReader::repositories(std::string_view tenant,
                                                                      std::string_view after,
                                                                      size_t limit) const {
  return infos_of<api::RepositoryInfo>(
      list_owned<records::Repository, RepositoryKind>(keys::kRepositories, tenant, after, limit));
}

void CatalogReader::require_free_repository_name(std::string_view tenant, std::string_view name,
                                                 std::string_view id) const {
  if (const auto named = find_repository(tenant, name); named && view((*named)->getInfo().getId()) != id) {
    fail(ErrorCode::ALREADY_EXISTS, "there is a repository '", name, "' already");
  }
}

void CatalogReader::for_each_repository(const std::function<void(const RepositoryRecord&)>& visit) const {
  source_.scan(keys::kRepositories, "", [&](std::string_view key, std::string_view value) {
    visit(decode<records::Repository>(key, value));
    return true;
  });
}

Refs CatalogReader::refs(const RepositoryId& id, std::string_view prefix, std::string_view after,
                         size_t limit) const {
  Refs found;
  const std::string start = concat(keys::refs(id), prefix);
  source_.scan(start, after, [&](std::string_view key, std::string_view value) {
    found.emplace(key.substr(start.size()), view(decode<records::Reference>(key, value)->getTarget()));
    return found.size() < limit;
  });
  return found;
}

uint64_t CatalogReader::last_event() const {
  return count_at(keys::kLastEvent);
}

std::optional<Message<api::Event>> CatalogReader::find_event(uint64_t number) const {
  return find_record<api::Event>(source_, keys::event(number));
}

uint64_t CatalogReader::last_lost_event(std::string_view tenant) const {
  if (tenant.empty()) {
    return std::max(last_event(), kKeptEvents) - kKeptEvents;
  }
  const auto node = find_record<records::Node>(source_, keys::kNode);
  const uint64_t first = node ? std::max<uint64_t>((*node)->getFirstTailEvent(), 1) : 1;
  return std::max(first - 1, count_at(keys::last_lost_event(tenant)));
}

std::map<uint64_t, Message<api::Event>> CatalogReader::tail(std::string_view tenant, uint64_t after,
                                                            size_t limit) const {
  std::map<uint64_t, Message<api::Event>> events;
  const std::string prefix = keys::tail(tenant);
  source_.scan(prefix, keys::sortable(after), [&](std::string_view key, std::string_view value) {
    events.emplace(std::stoull(std::string(key.substr(prefix.size()))), decode<api::Event>(key, value));
    return events.size() < limit;
  });
  return events;
}

uint64_t CatalogReader::reference_count(std::string_view target) const {
  return count_at(keys::reference_count(target));
}

}  // namespace ramet::storage
