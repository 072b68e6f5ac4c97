#include "ramet/storage/catalog.h"

#include <algorithm>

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

}  // namespace

std::optional<VmRecord> CatalogReader::find_vm(const VmId& id) const {
  return find_record<records::Vm>(source_, keys::vm(id));
}

VmRecord CatalogReader::vm(const VmId& id) const {
  return required(find_vm(id), id);
}

std::vector<VmRecord> CatalogReader::vms(std::string_view after, size_t limit) const {
  return list_records<records::Vm>(source_, keys::kVms, after, limit);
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

std::vector<FileId> CatalogReader::disk_layers(const SnapshotId& id) const {
  std::vector<FileId> layers;
  walk_up(id, [&](const Manifest& manifest) {
    const auto added = manifest->getDiskLayers();
    for (unsigned index = added.size(); index > 0; --index) {
      layers.emplace_back(added[index - 1]);
    }
    return true;
  });
  std::reverse(layers.begin(), layers.end());
  return layers;
}

std::vector<FileId> CatalogReader::durable_memory_layers(const SnapshotId& id) const {
  std::vector<FileId> layers;
  walk_up(id, [&](const Manifest& manifest) {
    for (const auto layer : manifest->getMemoryLayers()) {
      layers.emplace_back(layer);
    }
    return layers.empty();
  });
  return layers;
}

void CatalogReader::walk_up(const SnapshotId& id, const std::function<bool(const Manifest&)>& visit) const {
  Manifest manifest = snapshot(id);
  while (visit(manifest) && manifest->hasParent()) {
    manifest = snapshot(SnapshotId(manifest->getParent()));
  }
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

bool CatalogReader::is_referenced(const FileId& id) const {
  return source_.get(keys::reference_count(id.str())).has_value();
}

Catalog::Catalog(const fs::path& directory, FileStore files)
    : Catalog(std::make_unique<Database>(directory), std::move(files)) {}

Catalog::Catalog(std::unique_ptr<Database> database, FileStore files)
    : CatalogReader(*database), database_(std::move(database)), files_(std::move(files)) {
  // Reading this record also refuses a catalog that a later release has migrated.
  if (const auto node = find_record<records::Node>(*database_, keys::kNode)) {
    node_id_ = view((*node)->getId());
    return;
  }
  node_id_ = generate_id("node");
  Database::Batch batch(*database_);
  batch.put(keys::kNode, encode(Message<records::Node>::build([&](auto node) { node.setId(node_id_); })));
  batch.commit(Durability::kSynced);
}

Garbage Catalog::commit(Durability durability, const std::function<void(Transaction&)>& changes) {
  std::unique_lock lock(writer_);
  Database::Batch batch(*database_);
  Transaction transaction(batch);
  changes(transaction);
  const Garbage& garbage = transaction.garbage();
  batch.commit(garbage.files.empty() ? durability : Durability::kSynced);
  lock.unlock();

  for (const FileId& file : garbage.files) {
    files_.remove(file);
  }
  return garbage;
}

void Catalog::remove_unreferenced_files() {
  for (const FileId& file : files_.list()) {
    if (!is_referenced(file)) {
      files_.remove(file);
    }
  }
}

}  // namespace ramet::storage
