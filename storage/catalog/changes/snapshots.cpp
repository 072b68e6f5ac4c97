#include "ramet/storage/catalog/changes/snapshots.h"

#include "ramet/storage/catalog/changes/bucket.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/events.h"
#include "ramet/storage/catalog/changes/notices.h"
#include "ramet/storage/catalog/changes/tenants.h"
#include "ramet/storage/catalog/changes/usage.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using Kind = api::Event::Kind;

using Change = records::Notice::Change;

void replace_layer(Transaction& transaction, const LayerId& id, const std::optional<LayerRecord>& after) {
  const auto before = transaction.find_layer(id);
  transaction.replace_references(targets_of(before), targets_of(after));
  const auto bytes_in = [](const auto& record) { return record ? (*record)->getStoredBytes() : 0; };
  if (const auto& either = after ? after : before) {
    charge_bytes(transaction, view((*either)->getTenant()), view((*either)->getVm()),
                 static_cast<int64_t>(bytes_in(after) - bytes_in(before)));
  }
  const auto dropped_in = [&](const auto& record) {
    return record && is_dropped(**record) ? bytes_in(record) : 0;
  };
  transaction.add_to_count(keys::kDroppedBytes, static_cast<int64_t>(dropped_in(after) - dropped_in(before)));
  if (before && (*before)->getParent().size() > 0) {
    transaction.batch().erase(keys::child(LayerId((*before)->getParent()), id));
  }
  if (after && (*after)->getParent().size() > 0) {
    transaction.batch().put(keys::child(LayerId((*after)->getParent()), id), encode_reference(id.str()));
  }
  if (after) {
    transaction.batch().put(keys::layer(id), encode(*after));
  } else {
    transaction.batch().erase(keys::layer(id));
    drop_merge_hint(transaction, id);
  }
}

}  // namespace

void publish_snapshot(Transaction& transaction, const SnapshotInfo& info) {
  const std::string_view tenant = view(info->getTenant());
  const auto replaced =
      info->hasImage() ? transaction.find_image(tenant, view(info->getImage().getName())) : std::nullopt;
  if (replaced && !transaction.tenant_of(replaced->str()).empty()) {
    unpublish_snapshot(transaction, *replaced);
  } else {
    transaction.require_free_name(tenant, view(info->getName()));
  }
  insert_published(transaction, info);
  add_snapshot_event(transaction, info->hasImage() ? Kind::IMAGE_ADDED : Kind::SNAPSHOT_CREATED, *info);
}

void insert_published(Transaction& transaction, const SnapshotInfo& info) {
  const SnapshotId id(info->getId());
  const std::string_view tenant = view(info->getTenant());
  own(transaction, tenant, SnapshotKind::kPrefix, id.str());
  if (const std::string_view name = view(info->getName()); !name.empty()) {
    transaction.batch().put(keys::snapshot_name(tenant, name), encode_reference(id.str()));
  }
  transaction.replace_references({}, targets_of(*info));
  transaction.batch().put(keys::published(id), encode(info));
  transaction.batch().erase(keys::borrowed(id));
  leave_notice(transaction, id.str(), Change::PRESENT);
}

void unpublish_snapshot(Transaction& transaction, const SnapshotId& id) {
  const SnapshotInfo info = transaction.published(id);
  const std::string_view tenant = view(info->getTenant());
  transaction.require_no_handover(id.str());
  remove_published(transaction, info);
  if (info->hasImage()) {
    delete_templates_of_image(transaction, tenant, view(info->getName()));
  }
  add_snapshot_event(transaction, info->hasImage() ? Kind::IMAGE_DELETED : Kind::SNAPSHOT_DELETED, *info);
  leave_notice(transaction, id.str(), Change::DELETED, tenant, view(info->getName()));
}

void remove_published(Transaction& transaction, const SnapshotInfo& info) {
  const SnapshotId id(info->getId());
  disown(transaction, view(info->getTenant()), SnapshotKind::kPrefix, id.str());
  transaction.batch().erase(keys::snapshot_name(view(info->getTenant()), view(info->getName())));
  transaction.batch().erase(keys::published(id));
  transaction.replace_references(targets_of(*info), {});
}

void put_borrowed(Transaction& transaction, const SnapshotInfo& info) {
  const SnapshotId id(info->getId());
  std::ignore = transaction.snapshot(id);
  transaction.batch().put(keys::borrowed(id), encode(info));
}

void put_snapshot(Transaction& transaction, const Manifest& manifest) {
  const SnapshotId id(manifest->getId());
  transaction.replace_references(targets_of(transaction.find_snapshot(id)), targets_of(*manifest));
  transaction.batch().put(keys::snapshot(id), encode(manifest));
  if (manifest->getDurable() && manifest->getVm().size() > 0) {
    transaction.notes.changed.emplace(manifest->getVm());
  }
  transaction.notes.suspects.insert(id.str());
}

void put_machine(Transaction& transaction, const SnapshotId& id, const Message<saved::Machine>& machine) {
  transaction.batch().put(keys::machine(id), encode(machine));
}

void put_layer(Transaction& transaction, const LayerRecord& record) {
  const LayerId id(record->getId());
  if (const auto before = transaction.find_layer(id);
      record->getSealed() && !is_dropped(*record) && !(before && (*before)->getSealed())) {
    hint_merge(transaction, id);
  }
  replace_layer(transaction, id, record);
  transaction.notes.suspects.insert(id.str());
}

void hint_merge(Transaction& transaction, const LayerId& id) {
  transaction.batch().put(keys::merge_hint(id), encode_reference(id.str()));
  transaction.notes.has_merge_hints = true;
}

void drop_merge_hint(Transaction& transaction, const LayerId& id) {
  transaction.batch().erase(keys::merge_hint(id));
}

Garbage collect_garbage(Transaction& transaction) {
  Garbage garbage;
  // A list of work and not recursion: a chain may be of any length.
  while (!transaction.notes.suspects.empty()) {
    const std::string target =
        std::move(transaction.notes.suspects.extract(transaction.notes.suspects.begin()).value());
    const bool is_layer = is_id(LayerKind::kPrefix, target);
    if (transaction.reference_count(target) > 0) {
      if (const auto child = is_layer ? transaction.sole_child(LayerId(target)) : std::nullopt) {
        hint_merge(transaction, *child);
      }
    } else if (is_layer) {
      replace_layer(transaction, LayerId(target), std::nullopt);
    } else if (is_id(FileKind::kPrefix, target)) {
      garbage.files.emplace_back(target);
      transaction.batch().erase(keys::copy_of(target));
    } else if (is_id(kBlobPrefix, target)) {
      note_unneeded(transaction, target);
    } else {
      const SnapshotId& id = garbage.snapshots.emplace_back(target);
      transaction.replace_references(targets_of(transaction.find_snapshot(id)), {});
      transaction.batch().erase(keys::snapshot(id));
      transaction.batch().erase(keys::machine(id));
      transaction.batch().erase(keys::borrowed(id));
    }
  }
  return garbage;
}

}  // namespace ramet::storage
