// Adds to the log of events, in the same commit as the change that each tells of.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"

namespace ramet::storage {

// `restored` is the snapshot of a rollback.
void add_vm_event(Transaction& transaction, api::Event::Kind kind, records::Vm::Reader record,
                  api::Cause cause, api::SnapshotInfo::Reader restored = {});
void add_snapshot_event(Transaction& transaction, api::Event::Kind kind, api::SnapshotInfo::Reader info);
void add_event(Transaction& transaction, const Message<api::Event>& event);

}  // namespace ramet::storage
