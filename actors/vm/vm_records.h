// What each step of a VM's life does to the catalog.
#pragma once

#include "ramet/schema/fleet.capnp.h"
#include "ramet/schema/messages.capnp.h"
#include "ramet/storage/catalog/changes/transaction.h"
#include "ramet/storage/catalog/file_store.h"

namespace ramet {

// Throws `wrongState`, with the state, its reason, and what to do about it.
[[noreturn]] void fail_for_state(records::Vm::Reader record);

// Whether the node has suspended the VM for reasons of its own, whatever the guest was doing.
bool was_displaced(records::Vm::Reader record);

// Whether it runs or is suspended.
bool has_memory(records::Vm::Reader record);

bool has_expired(records::Vm::Reader record);

// CPUs and memory that can't change now become its next size.
storage::VmRecord resized(const storage::VmRecord& record, api::VmSize::Reader size);

// These three yield a changed record, and throw if vm_lifecycle.h doesn't allow the change.
storage::VmRecord in_state(const storage::VmRecord& record, api::VmState state, api::Cause cause,
                           const std::string& reason = "");
storage::VmRecord launched(const storage::VmRecord& record, msg::Launched::Reader vmm);
storage::VmRecord suspended(const storage::VmRecord& record, msg::Frozen::Reader frozen);

// The record of a running VM that is held for this reason, or else no longer. Nothing if it says so already.
std::optional<storage::VmRecord> with_hold(const storage::VmRecord& record,
                                           const std::optional<msg::HeldVms::Held::Reader>& held);

// Sets what a record says of its VMM.
void set_vmm(records::Vm::Builder record, msg::Launched::Reader vmm);

// The VM is off, for a request or else by itself. Returns its record.
storage::VmRecord record_exit(storage::Transaction& transaction, const storage::FileStore& files,
                              const VmId& vm, msg::Exited::Reader exit, bool requested);

// The VMM names its top layer. If that is the record's next one, the VM's disk has a new layer.
void record_top_layer(storage::Transaction& transaction, const storage::FileStore& files, const VmId& vm,
                      capnp::Text::Reader top_layer);

// A snapshot that a keeper holds, of which the VM is the first descendant.
storage::Manifest record_cut(storage::Transaction& transaction, const storage::FileStore& files,
                             const VmId& vm, const SnapshotId& snapshot, msg::Frozen::Reader frozen);

// A durable snapshot of a VM that has no VMM, and no unsalvaged layer.
storage::Manifest record_copy(storage::Transaction& transaction, const VmId& vm);

// Leaves the VM suspended or stopped.
void record_rollback(storage::Transaction& transaction, const VmId& vm, api::SnapshotInfo::Reader restored);

void record_update(storage::Transaction& transaction, const VmId& vm, fleet::Update::Reader request);

}  // namespace ramet
