// Changes to snapshots and their layers, and the collection of those that nothing refers to.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"

namespace ramet::storage {

// An image replaces its namesake on this node.
void publish_snapshot(Transaction& transaction, const SnapshotInfo& info);
void insert_published(Transaction& transaction, const SnapshotInfo& info);
void unpublish_snapshot(Transaction& transaction, const SnapshotId& id);
void remove_published(Transaction& transaction, const SnapshotInfo& info);
void put_borrowed(Transaction& transaction, const SnapshotInfo& info);
void put_snapshot(Transaction& transaction, const Manifest& manifest);
void put_machine(Transaction& transaction, const SnapshotId& id, const Message<saved::Machine>& machine);
void put_layer(Transaction& transaction, const LayerRecord& record);
void hint_merge(Transaction& transaction, const LayerId& id);
void drop_merge_hint(Transaction& transaction, const LayerId& id);

// For the catalog, at the end of a transaction.
Garbage collect_garbage(Transaction& transaction);

}  // namespace ramet::storage
