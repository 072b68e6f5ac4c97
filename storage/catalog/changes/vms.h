// Changes to VMs' records, with their fork trees and indexes.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"

namespace ramet::storage {

// It also adds the VM to its fork tree.
void add_vm(Transaction& transaction, const VmRecord& record, std::chrono::nanoseconds parent_pause);

// It makes nothing new in the cluster.
void insert_vm(Transaction& transaction, const VmRecord& record, api::Event::Kind kind);

// It records an event only if the state changes.
void update_vm(Transaction& transaction, const VmRecord& record);

void replace_vm(Transaction& transaction, const VmRecord& record, api::Event::Kind kind,
                api::SnapshotInfo::Reader restored = {});
void delete_vm(Transaction& transaction, const VmId& id, api::Cause cause);

// It destroys nothing in the cluster.
void remove_vm(Transaction& transaction, const VmRecord& record);

void put_vm(Transaction& transaction, const VmId& id, const std::optional<VmRecord>& before,
            const std::optional<VmRecord>& after);
PreparedHandover with_sealed_passwords(const Transaction& transaction, const PreparedHandover& handover);

// For a store whose records have them in the clear.
void seal_passwords(Transaction& transaction);

void index_evictable(Transaction& transaction, std::string_view key, std::string_view tenant,
                     std::optional<std::string_view> target);

}  // namespace ramet::storage
