#include "ramet/storage/catalog_reader.h"

#include <algorithm>
#include <set>

#include "ramet/storage/keys.h"
#include "ramet/storage/record_codec.h"

namespace ramet::storage {
namespace {

template <typename Record, typename Kind>
Message<Record> required(std::optional<Message<Record>> record, const Id<Kind>& id) {
  if (!record) {
    fail(ErrorCode::NOT_FOUND, "there is no ", Kind::kNoun, " '", id, "'");
  }
  return *std::move(record);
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

std::vector<VmRecord> CatalogReader::vms(std::string_view after, size_t limit) const {
  return list_records<records::Vm>(source_, keys::kVms, after, limit);
}

void CatalogReader::for_each_vm(const std::function<void(const VmRecord&)>& visit) const {
  source_.scan(keys::kVms, "", [&](std::string_view key, std::string_view value) {
    visit(decode<records::Vm>(key, value));
    return true;
  });
}

std::optional<VmId> CatalogReader::next_to_evict() const {
  return first_reference<VmId>(keys::kEvictable);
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

SnapshotInfo CatalogReader::published(std::string_view id_or_name) const {
  const auto named = find_record<records::Reference>(source_, keys::snapshot_name(id_or_name));
  if (!named && !is_id(SnapshotKind::kPrefix, id_or_name)) {
    fail(ErrorCode::NOT_FOUND, "there is no snapshot '", printable(id_or_name), "'",
         is_id(VmKind::kPrefix, id_or_name) ? ": that is a VM's id" : ", and that is no VM's id");
  }
  const SnapshotId id(named ? view((*named)->getTarget()) : id_or_name);
  return required(find_record<api::SnapshotInfo>(source_, keys::published(id)), id);
}

std::vector<SnapshotInfo> CatalogReader::published(std::string_view after, size_t limit) const {
  return list_records<api::SnapshotInfo>(source_, keys::kPublished, after, limit);
}

void CatalogReader::require_free_name(std::string_view name) const {
  if (const auto named = find_record<records::Reference>(source_, keys::snapshot_name(name))) {
    fail(ErrorCode::ALREADY_EXISTS, "snapshot ", view((*named)->getTarget()), " has the name '",
         printable(name), "' already");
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
  return count_at(keys::kStoredBytes);
}

std::vector<Message<records::TreeMember>> CatalogReader::members(const TreeId& tree, std::string_view after,
                                                                 size_t limit) const {
  return list_records<records::TreeMember>(source_, keys::members(tree), after, limit);
}

std::optional<Message<records::Template>> CatalogReader::find_template(api::VmSize::Reader size) const {
  return find_record<records::Template>(source_, keys::template_for(size));
}

std::optional<Message<records::Receipt>> CatalogReader::find_receipt(std::string_view key) const {
  return find_record<records::Receipt>(source_, keys::receipt(key));
}

uint64_t CatalogReader::last_event() const {
  return count_at(keys::kLastEvent);
}

std::optional<Message<api::Event>> CatalogReader::find_event(uint64_t number) const {
  return find_record<api::Event>(source_, keys::event(number));
}

uint64_t CatalogReader::reference_count(std::string_view target) const {
  return count_at(keys::reference_count(target));
}

}  // namespace ramet::storage
