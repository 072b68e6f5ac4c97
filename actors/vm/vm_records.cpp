#include "ramet/actors/vm/vm_records.h"

#include "ramet/actors/rules/grants.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/actors/vm/vm_lifecycle.h"
#include "ramet/schema/error.h"
#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/storage/catalog/changes/vms.h"

namespace ramet {
namespace {

using api::Cause;
using api::VmState;
using storage::Manifest;
using storage::Transaction;
using storage::VmRecord;

void clear_vmm(records::Vm::Builder record) {
  record.setTopLayer("");
  record.setNextLayer("");
  record.setUnsalvagedBytes(0);
  record.setHeld(false);
  record.setVmmPid(0);
}

Manifest manifest_of(records::Vm::Reader record, const SnapshotId& id) {
  return Manifest::build([&](auto root) {
    root.setId(id.str());
    root.setSize(record.getSize());
    root.setGuest(record.getGuest());
    root.setCreatedUnixNanos(unix_nanos_now());
    root.setVm(record.getId());
    root.setTenant(record.getTenant());
    root.setIdentity(record.getIdentity());
    root.setDisk(record.getDisk());
  });
}

VmRecord switched_off(const VmRecord& record, msg::Exited::Reader exit, bool requested) {
  switch (exit.which()) {
    case msg::Exited::FAILURE:
      return in_state(record, VmState::FAILED, Cause::FAULT, parse_failure(view(exit.getFailure())).message);
    case msg::Exited::HOST_CRASHED:
      return in_state(record, VmState::STOPPED, Cause::FAULT, "its host went down while it ran");
    case msg::Exited::POWER_CUT:
      return in_state(record, VmState::STOPPED, Cause::REQUEST,
                      "its power was cut before the guest had shut down");
    default:
      return in_state(record, VmState::STOPPED, requested ? Cause::REQUEST : Cause::GUEST);
  }
}

}  // namespace

void fail_for_state(records::Vm::Reader record) {
  const bool is_off = record.getState() == VmState::STOPPED || record.getState() == VmState::FAILED;
  fail(ErrorCode::WRONG_STATE, "VM ", view(record.getId()), " is ", enum_name(record.getState()),
       record.getReason().size() > 0 ? ": " : "", view(record.getReason()),
       is_off ? "; `start` boots it" : "");
}

bool was_displaced(records::Vm::Reader record) {
  return record.getState() == VmState::SUSPENDED &&
         (record.getCause() == Cause::MEMORY_PRESSURE || record.getCause() == Cause::NODE_SHUT_DOWN);
}

bool has_memory(records::Vm::Reader record) {
  return storage::has_vmm(record) || record.getState() == VmState::SUSPENDED;
}

bool has_expired(records::Vm::Reader record) {
  return record.getExpiresUnixNanos() != 0 && record.getExpiresUnixNanos() <= unix_nanos_now();
}

VmRecord resized(const VmRecord& record, api::VmSize::Reader size) {
  const bool must_wait = has_memory(*record) && (size.getCpus() != record->getSize().getCpus() ||
                                                 size.getMemoryBytes() != record->getSize().getMemoryBytes());
  return record.with([&](auto root) {
    if (must_wait) {
      root.getSize().setDiskBytes(size.getDiskBytes());
      root.setNextSize(size);
    } else {
      root.setSize(size);
      root.disownNextSize();
    }
  });
}

VmRecord in_state(const VmRecord& record, VmState state, Cause cause, const std::string& reason) {
  if (!can_become(record->getState(), state)) {
    fail_for_state(*record);
  }
  return record.with([&](auto root) {
    root.setState(state);
    root.setCause(cause);
    root.setReason(reason);
    root.setHeld(false);
  });
}

std::optional<VmRecord> with_hold(const VmRecord& record,
                                  const std::optional<msg::HeldVms::Held::Reader>& held) {
  const bool is_so = held ? record->getHeld() && record->getCause() == held->getCause() : !record->getHeld();
  if (is_so || record->getState() != VmState::RUNNING) {
    return std::nullopt;
  }
  return record.with([&](auto root) {
    root.setHeld(held.has_value());
    root.setCause(held ? held->getCause() : Cause::REQUEST);
    root.setReason(held ? held->getReason() : "");
  });
}

void set_vmm(records::Vm::Builder record, msg::Launched::Reader vmm) {
  record.setIdentity(vmm.getVm());
  record.setTopLayer(vmm.getTopLayer());
  record.setVmmPid(vmm.getVmmPid());
  record.setHostBoot(storage::host_boot());
}

VmRecord launched(const VmRecord& record, msg::Launched::Reader vmm) {
  return in_state(record, VmState::RUNNING, Cause::REQUEST).with([&](auto root) {
    set_vmm(root, vmm);
    if (root.getExpiresUnixNanos() == 0) {
      begin_lifetime(root);
    }
  });
}

VmRecord suspended(const VmRecord& record, msg::Frozen::Reader frozen) {
  return in_state(record, VmState::SUSPENDED, record->getCause()).with([&](auto root) {
    clear_vmm(root);
    root.setLastUsedUnixNanos(unix_nanos_now() - static_cast<int64_t>(frozen.getIdleNanos()));
    root.setWork(*add_work(record->getWork(), frozen.getWork()));
  });
}

VmRecord record_exit(Transaction& transaction, const storage::FileStore& files, const VmId& vm,
                     msg::Exited::Reader exit, bool requested) {
  VmRecord record = switched_off(transaction.vm(vm), exit, requested).with([&](auto root) {
    for (const auto file : {root.asReader().getTopLayer(), root.asReader().getNextLayer()}) {
      root.setUnsalvagedBytes(root.getUnsalvagedBytes() +
                              (file.size() > 0 ? files.allocated_bytes(FileId(file)) : 0));
    }
    root.setSnapshot("");
    root.setVmmPid(0);
    root.setLastUsedUnixNanos(unix_nanos_now());
    root.disownWork();
  });
  if (record->hasNextSize()) {
    record = resized(record, record->getNextSize());
  }
  storage::update_vm(transaction, record);
  return record;
}

void record_top_layer(Transaction& transaction, const storage::FileStore& files, const VmId& vm,
                      capnp::Text::Reader top_layer) {
  const VmRecord record = transaction.vm(vm);
  if (top_layer == record->getNextLayer()) {
    storage::update_vm(transaction, storage::shift_layers(transaction, files, record));
  } else if (top_layer != record->getTopLayer()) {
    fail(ErrorCode::CORRUPT, "the VMM of ", vm, " writes to ", printable(view(top_layer)),
         ", which its record doesn't name");
  }
}

Manifest record_cut(Transaction& transaction, const storage::FileStore& files, const VmId& vm,
                    const SnapshotId& snapshot, msg::Frozen::Reader frozen) {
  record_top_layer(transaction, files, vm, frozen.getTopLayer());
  const VmRecord record = transaction.vm(vm);
  auto manifest =
      manifest_of(*record, snapshot).with([&](auto root) { root.setParent(record->getSnapshot()); });
  storage::put_snapshot(transaction, manifest);
  storage::put_machine(transaction, snapshot, Message<saved::Machine>::parse(bytes_of(frozen.getMachine())));
  storage::update_vm(transaction, record.with([&](auto root) { root.setSnapshot(snapshot.str()); }));
  return manifest;
}

Manifest record_copy(Transaction& transaction, const VmId& vm) {
  const VmRecord record = transaction.vm(vm);
  const SnapshotId copy = SnapshotId::generate();
  auto manifest = manifest_of(*record, copy).with([&](auto root) {
    root.setDurable(true);
    if (record->getState() == VmState::SUSPENDED) {
      const SnapshotId original(record->getSnapshot());
      root.setMemory(transaction.snapshot(original)->getMemory());
      storage::put_machine(transaction, copy, transaction.machine(original));
    }
  });
  storage::put_snapshot(transaction, manifest);
  storage::update_vm(transaction,
                     record.with([](auto root) { root.setLastUsedUnixNanos(unix_nanos_now()); }));
  return manifest;
}

void record_rollback(Transaction& transaction, const VmId& vm, api::SnapshotInfo::Reader restored) {
  const SnapshotId snapshot(restored.getId());
  const Manifest manifest = transaction.snapshot(snapshot);
  const bool resumes = manifest->getMemory().size() > 0;
  const VmRecord record = transaction.vm(vm).with([&](auto root) {
    root.setState(resumes ? VmState::SUSPENDED : VmState::STOPPED);
    root.setCause(Cause::REQUEST);
    root.setReason("");
    root.setSize(manifest->getSize());
    root.disownNextSize();
    root.disownWork();
    root.setGuest(manifest->getGuest());
    root.setIdentity(manifest->getIdentity());
    root.setSnapshot(resumes ? snapshot.str() : "");
    root.setDisk(manifest->getDisk());
    root.setLastUsedUnixNanos(unix_nanos_now());
    clear_vmm(root);
  });
  storage::replace_vm(transaction, record, api::Event::Kind::VM_ROLLED_BACK, restored);
}

void record_update(Transaction& transaction, const VmId& vm, fleet::Update::Reader request) {
  const VmRecord record = transaction.vm(vm);
  Labels labels(record->getLabels());
  labels.remove(request.getRemoveLabels());
  labels.set(request.getSetLabels());
  Grants grants(transaction, *record);
  for (const auto source : request.getRevoke()) {
    grants.revoke(source);
  }
  for (const auto grant : request.getGrant()) {
    grants.give(grant);
  }
  for (const auto name : request.getRevokeServices()) {
    grants.revoke_service(name);
  }
  for (const auto grant : request.getGrantServices()) {
    grants.give(grant);
  }
  const VmRecord updated = record.with([&](auto root) {
    apply_policy_change(root.getPolicy(), request.getPolicy());
    if (request.getPolicy().getLifetime().isMillis()) {
      begin_lifetime(root);
    }
    labels.write_to(root);
    grants.write_to(root);
  });
  storage::replace_vm(transaction, updated, api::Event::Kind::VM_UPDATED);
}

}  // namespace ramet
