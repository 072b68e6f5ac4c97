#include "ramet/storage/catalog/changes/vms.h"

#include "ramet/storage/catalog/changes/events.h"
#include "ramet/storage/catalog/changes/notices.h"
#include "ramet/storage/catalog/changes/tenants.h"
#include "ramet/storage/catalog/changes/tokens.h"
#include "ramet/storage/catalog/changes/usage.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using Kind = api::Event::Kind;

using Change = records::Notice::Change;

std::string evictable_key(records::Vm::Reader record) {
  return keys::evictable(record.getPolicy().getPriority(), record.getLastUsedUnixNanos(),
                         VmId(record.getId()));
}

// The keys by which a record is found, besides its id.
std::vector<std::string> index_keys(const std::optional<VmRecord>& record) {
  std::vector<std::string> found;
  if (record && (*record)->getName().size() > 0) {
    found.push_back(keys::vm_name(view((*record)->getTenant()), view((*record)->getName())));
  }
  if (record && (*record)->getExpiresUnixNanos() != 0) {
    found.push_back(keys::lifetime((*record)->getExpiresUnixNanos(), view((*record)->getId())));
  }
  return found;
}

void reindex(Transaction& transaction, const VmId& id, const std::vector<std::string>& before,
             const std::vector<std::string>& after) {
  if (before == after) {
    return;
  }
  for (const std::string& key : before) {
    transaction.batch().erase(key);
  }
  for (const std::string& key : after) {
    transaction.batch().put(key, encode_reference(id.str()));
  }
}

std::optional<Message<records::TreeMember>> add_to_children(Transaction& transaction, const TreeId& tree,
                                                            std::string_view member, int change) {
  if (member.empty()) {
    return std::nullopt;
  }
  const std::string key = keys::member(tree, VmId(member));
  auto record = find_record<records::TreeMember>(transaction.batch(), key);
  if (record) {
    record = record->with([&](auto root) { root.setChildren(root.getChildren() + change); });
    transaction.batch().put(key, encode(*record));
  }
  return record;
}

void prune_member(Transaction& transaction, const TreeId& tree, const VmId& id) {
  auto member = find_record<records::TreeMember>(transaction.batch(), keys::member(tree, id));
  while (member && (*member)->getChildren() == 0 && !transaction.find_vm(VmId((*member)->getId()))) {
    transaction.batch().erase(keys::member(tree, VmId((*member)->getId())));
    member = add_to_children(transaction, tree, view((*member)->getParent()), -1);
  }
}

}  // namespace

void add_vm(Transaction& transaction, const VmRecord& record, std::chrono::nanoseconds parent_pause) {
  transaction.require_free_vm_name(view(record->getTenant()), view(record->getName()));
  const TreeId tree(record->getTree());
  // The parent may have been deleted since the cut. Then it comes back as a member, without a past.
  if (record->hasParent() && !add_to_children(transaction, tree, view(record->getParent()), +1)) {
    transaction.batch().put(keys::member(tree, VmId(record->getParent())),
                            encode(Message<records::TreeMember>::build([&](auto member) {
                              member.setId(record->getParent());
                              member.setChildren(1);
                            })));
  }
  transaction.batch().put(keys::member(tree, VmId(record->getId())),
                          encode(Message<records::TreeMember>::build([&](auto member) {
                            member.setId(record->getId());
                            member.setParent(record->getParent());
                            member.setPauseNanos(parent_pause.count());
                          })));
  insert_vm(transaction, record, Kind::VM_CREATED);
}

void insert_vm(Transaction& transaction, const VmRecord& record, Kind kind) {
  own(transaction, view(record->getTenant()), VmKind::kPrefix, view(record->getId()));
  put_vm(transaction, VmId(record->getId()), std::nullopt, record);
  add_vm_event(transaction, kind, *record, record->getCause());
  leave_notice(transaction, view(record->getId()), Change::PRESENT);
}

void update_vm(Transaction& transaction, const VmRecord& record) {
  const VmId id(record->getId());
  const VmRecord before = transaction.vm(id);
  put_vm(transaction, id, before, record);
  if (shown_state(*before) != shown_state(*record)) {
    add_vm_event(transaction, Kind::VM_CHANGED_STATE, *record, record->getCause());
  }
}

void replace_vm(Transaction& transaction, const VmRecord& record, Kind kind,
                api::SnapshotInfo::Reader restored) {
  const VmId id(record->getId());
  put_vm(transaction, id, transaction.vm(id), record);
  add_vm_event(transaction, kind, *record, api::Cause::REQUEST, restored);
  leave_notice(transaction, id.str(), Change::PRESENT);
}

void delete_vm(Transaction& transaction, const VmId& id, api::Cause cause) {
  const VmRecord record = transaction.vm(id);
  transaction.require_no_handover(id.str());
  remove_vm(transaction, record);
  add_vm_event(transaction, cause == api::Cause::STORAGE_QUOTA ? Kind::VM_EVICTED : Kind::VM_DELETED, *record,
               cause);
  delete_tokens(transaction, keys::tokens_for(id.str()));
  transaction.batch().erase(keys::meter(id));
  leave_notice(transaction, id.str(), Change::DELETED, view(record->getTenant()), view(record->getName()));
}

void remove_vm(Transaction& transaction, const VmRecord& record) {
  const VmId id(record->getId());
  put_vm(transaction, id, record, std::nullopt);
  prune_member(transaction, TreeId(record->getTree()), id);
  disown(transaction, view(record->getTenant()), VmKind::kPrefix, id.str());
}

void put_vm(Transaction& transaction, const VmId& id, const std::optional<VmRecord>& before,
            const std::optional<VmRecord>& after) {
  transaction.replace_references(targets_of(before), targets_of(after));
  transaction.notes.changed.insert(id.str());
  reindex(transaction, id, index_keys(before), index_keys(after));
  if (before && is_evictable(**before)) {
    index_evictable(transaction, evictable_key(**before), view((*before)->getTenant()), std::nullopt);
  }
  if (after && is_evictable(**after)) {
    index_evictable(transaction, evictable_key(**after), view((*after)->getTenant()), id.str());
  }
  // A VM's CPUs and memory change only while it has no VMM.
  if (const bool runs = after && has_vmm(**after); runs != (before && has_vmm(**before))) {
    settle_meter(transaction, runs ? **after : **before, unix_nanos_now(), runs);
  }
  const auto unsalvaged_in = [](const auto& record) { return record ? (*record)->getUnsalvagedBytes() : 0; };
  if (const auto& either = after ? after : before) {
    charge_bytes(transaction, view((*either)->getTenant()), id.str(),
                 static_cast<int64_t>(unsalvaged_in(after) - unsalvaged_in(before)));
  }
  if (!after) {
    transaction.batch().erase(keys::vm(id));
  } else if (Vault::has_plain_password(**after)) {
    transaction.batch().put(keys::vm(id),
                            encode(after->with([&](auto root) { transaction.vault().seal(root); })));
  } else {
    transaction.batch().put(keys::vm(id), encode(*after));
  }
}

PreparedHandover with_sealed_passwords(const Transaction& transaction, const PreparedHandover& handover) {
  return handover.with([&](auto root) {
    for (auto arrival : root.getVms()) {
      transaction.vault().seal(arrival.getRecord());
    }
  });
}

void seal_passwords(Transaction& transaction) {
  std::vector<VmRecord> plain;
  transaction.for_each_vm([&](const VmRecord& record) {
    if (Vault::has_plain_password(*record)) {
      plain.push_back(record);
    }
  });
  for (const VmRecord& record : plain) {
    put_vm(transaction, VmId(record->getId()), record, record);
  }
  for (const PreparedHandover& handover : transaction.handovers()) {
    transaction.batch().put(keys::handover(view(handover->getId())),
                            encode(with_sealed_passwords(transaction, handover)));
  }
}

void index_evictable(Transaction& transaction, std::string_view key, std::string_view tenant,
                     std::optional<std::string_view> target) {
  for (const std::string& each : {std::string(key), concat(keys::of(tenant), key)}) {
    if (target) {
      transaction.batch().put(each, encode_reference(*target, tenant));
    } else {
      transaction.batch().erase(each);
    }
  }
}

}  // namespace ramet::storage
