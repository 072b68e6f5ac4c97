#include "ramet/storage/catalog/changes/transaction.h"

#include <algorithm>

#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using Kind = api::Event::Kind;
using Change = records::Notice::Change;

constexpr size_t kResultsForgottenAtOnce = 16;

std::string evictable_key(records::Vm::Reader record) {
  return keys::evictable(record.getPolicy().getPriority(), record.getLastUsedUnixNanos(),
                         VmId(record.getId()));
}

}  // namespace

void Transaction::add_vm(const VmRecord& record, std::chrono::nanoseconds parent_pause) {
  const TreeId tree(record->getTree());
  // The parent may have been deleted since the cut. Then it comes back as a member, without a past.
  if (record->hasParent() && !add_to_children(tree, view(record->getParent()), +1)) {
    batch_.put(keys::member(tree, VmId(record->getParent())),
               encode(Message<records::TreeMember>::build([&](auto member) {
                 member.setId(record->getParent());
                 member.setChildren(1);
               })));
  }
  batch_.put(keys::member(tree, VmId(record->getId())),
             encode(Message<records::TreeMember>::build([&](auto member) {
               member.setId(record->getId());
               member.setParent(record->getParent());
               member.setPauseNanos(parent_pause.count());
             })));
  insert_vm(record, Kind::VM_CREATED);
}

void Transaction::insert_vm(const VmRecord& record, Kind kind) {
  own(view(record->getTenant()), VmKind::kPrefix, view(record->getId()));
  put_vm(VmId(record->getId()), std::nullopt, record);
  add_vm_event(kind, *record, record->getCause());
  notify(view(record->getId()), Change::PRESENT);
}

void Transaction::update_vm(const VmRecord& record) {
  const VmId id(record->getId());
  const VmRecord before = vm(id);
  put_vm(id, before, record);
  if (shown_state(*before) != shown_state(*record)) {
    add_vm_event(Kind::VM_CHANGED_STATE, *record, record->getCause());
  }
}

void Transaction::replace_vm(const VmRecord& record, Kind kind) {
  const VmId id(record->getId());
  put_vm(id, vm(id), record);
  add_vm_event(kind, *record, api::Cause::REQUEST);
  notify(id.str(), Change::PRESENT);
}

void Transaction::delete_vm(const VmId& id, api::Cause cause) {
  const VmRecord record = vm(id);
  require_no_handover(id.str());
  remove_vm(record);
  add_vm_event(cause == api::Cause::STORAGE_QUOTA ? Kind::VM_EVICTED : Kind::VM_DELETED, *record, cause);
  delete_tokens(keys::tokens_for(id.str()));
  batch_.erase(keys::meter(id));
  notify(id.str(), Change::DELETED);
}

void Transaction::remove_vm(const VmRecord& record) {
  const VmId id(record->getId());
  put_vm(id, record, std::nullopt);
  prune_member(TreeId(record->getTree()), id);
  disown(view(record->getTenant()), VmKind::kPrefix, id.str());
}

void Transaction::put_vm(const VmId& id, const std::optional<VmRecord>& before,
                         const std::optional<VmRecord>& after) {
  replace_references(targets_of(before), targets_of(after));
  if (before && is_evictable(**before)) {
    index_evictable(evictable_key(**before), view((*before)->getTenant()), std::nullopt);
  }
  if (after && is_evictable(**after)) {
    index_evictable(evictable_key(**after), view((*after)->getTenant()), id.str());
  }
  // A VM's size changes only while it has no VMM.
  if (const bool runs = after && has_vmm(**after); runs != (before && has_vmm(**before))) {
    settle_meter(runs ? **after : **before, unix_nanos_now(), runs);
  }
  const auto unsalvaged_in = [](const auto& record) { return record ? (*record)->getUnsalvagedBytes() : 0; };
  if (const auto& either = after ? after : before) {
    charge_bytes(view((*either)->getTenant()), id.str(),
                 static_cast<int64_t>(unsalvaged_in(after) - unsalvaged_in(before)));
  }
  if (!after) {
    batch_.erase(keys::vm(id));
  } else if (Vault::has_plain_password(**after)) {
    batch_.put(keys::vm(id), encode(after->with([this](auto root) { vault_.seal(root); })));
  } else {
    batch_.put(keys::vm(id), encode(*after));
  }
}

PreparedHandover Transaction::sealed(const PreparedHandover& handover) const {
  return handover.with([this](auto root) {
    for (auto arrival : root.getVms()) {
      vault_.seal(arrival.getRecord());
    }
  });
}

void Transaction::seal_passwords() {
  std::vector<VmRecord> plain;
  for_each_vm([&](const VmRecord& record) {
    if (Vault::has_plain_password(*record)) {
      plain.push_back(record);
    }
  });
  for (const VmRecord& record : plain) {
    put_vm(VmId(record->getId()), record, record);
  }
  for (const PreparedHandover& handover : handovers()) {
    batch_.put(keys::handover(view(handover->getId())), encode(sealed(handover)));
  }
}

void Transaction::index_evictable(std::string_view key, std::string_view tenant,
                                  std::optional<std::string_view> target) {
  for (const std::string& each : {std::string(key), concat(keys::of(tenant), key)}) {
    if (target) {
      batch_.put(each, encode_reference(*target, tenant));
    } else {
      batch_.erase(each);
    }
  }
}

void Transaction::prune_member(const TreeId& tree, const VmId& id) {
  auto member = find_record<records::TreeMember>(batch_, keys::member(tree, id));
  while (member && (*member)->getChildren() == 0 && !find_vm(VmId((*member)->getId()))) {
    batch_.erase(keys::member(tree, VmId((*member)->getId())));
    member = add_to_children(tree, view((*member)->getParent()), -1);
  }
}

std::optional<Message<records::TreeMember>> Transaction::add_to_children(const TreeId& tree,
                                                                         std::string_view member,
                                                                         int change) {
  if (member.empty()) {
    return std::nullopt;
  }
  const std::string key = keys::member(tree, VmId(member));
  auto record = find_record<records::TreeMember>(batch_, key);
  if (record) {
    record = record->with([&](auto root) { root.setChildren(root.getChildren() + change); });
    batch_.put(key, encode(*record));
  }
  return record;
}

void Transaction::publish(const SnapshotInfo& info) {
  require_free_name(view(info->getTenant()), view(info->getName()));
  insert_published(info);
  add_snapshot_event(Kind::SNAPSHOT_CREATED, *info);
}

void Transaction::insert_published(const SnapshotInfo& info) {
  const SnapshotId id(info->getId());
  const std::string_view tenant = view(info->getTenant());
  own(tenant, SnapshotKind::kPrefix, id.str());
  if (const std::string_view name = view(info->getName()); !name.empty()) {
    batch_.put(keys::snapshot_name(tenant, name), encode_reference(id.str()));
  }
  replace_references({}, targets_of(*info));
  batch_.put(keys::published(id), encode(info));
  batch_.erase(keys::borrowed(id));
  notify(id.str(), Change::PRESENT);
}

void Transaction::unpublish(const SnapshotId& id) {
  const SnapshotInfo info = published(id);
  require_no_handover(id.str());
  remove_published(info);
  add_snapshot_event(Kind::SNAPSHOT_DELETED, *info);
  notify(id.str(), Change::DELETED, view(info->getTenant()), view(info->getName()));
}

void Transaction::remove_published(const SnapshotInfo& info) {
  const SnapshotId id(info->getId());
  disown(view(info->getTenant()), SnapshotKind::kPrefix, id.str());
  batch_.erase(keys::snapshot_name(view(info->getTenant()), view(info->getName())));
  batch_.erase(keys::published(id));
  replace_references(targets_of(*info), {});
}

void Transaction::put_snapshot(const Manifest& manifest) {
  const SnapshotId id(manifest->getId());
  replace_references(targets_of(find_snapshot(id)), targets_of(*manifest));
  batch_.put(keys::snapshot(id), encode(manifest));
  suspects_.insert(id.str());
}

void Transaction::put_machine(const SnapshotId& id, const Message<saved::Machine>& machine) {
  batch_.put(keys::machine(id), encode(machine));
}

void Transaction::put_layer(const LayerRecord& record) {
  const LayerId id(record->getId());
  if (const auto before = find_layer(id); record->getSealed() && !(before && (*before)->getSealed())) {
    hint_merge(id);
  }
  replace_layer(id, record);
  suspects_.insert(id.str());
}

void Transaction::replace_layer(const LayerId& id, const std::optional<LayerRecord>& after) {
  const auto before = find_layer(id);
  replace_references(targets_of(before), targets_of(after));
  const auto bytes_in = [](const auto& record) { return record ? (*record)->getStoredBytes() : 0; };
  if (const auto& either = after ? after : before) {
    charge_bytes(view((*either)->getTenant()), view((*either)->getVm()),
                 static_cast<int64_t>(bytes_in(after) - bytes_in(before)));
  }
  if (before && (*before)->getParent().size() > 0) {
    batch_.erase(keys::child(LayerId((*before)->getParent()), id));
  }
  if (after && (*after)->getParent().size() > 0) {
    batch_.put(keys::child(LayerId((*after)->getParent()), id), encode_reference(id.str()));
  }
  if (after) {
    batch_.put(keys::layer(id), encode(*after));
  } else {
    batch_.erase(keys::layer(id));
    drop_merge_hint(id);
  }
}

void Transaction::hint_merge(const LayerId& id) {
  batch_.put(keys::merge_hint(id), encode_reference(id.str()));
  has_merge_hints_ = true;
}

void Transaction::drop_merge_hint(const LayerId& id) {
  batch_.erase(keys::merge_hint(id));
}

void Transaction::pin(std::string_view target) {
  replace_references({}, {std::string(target)});
  add_to_count(keys::pin(target), +1);
}

void Transaction::unpin(std::string_view target) {
  add_to_count(keys::pin(target), -1);
  replace_references({std::string(target)}, {});
}

void Transaction::unpin_all() {
  Targets pinned;
  batch_.scan(keys::kPins, "", [&](std::string_view key, std::string_view /*value*/) {
    pinned.emplace_back(key.substr(keys::kPins.size()));
    return true;
  });
  for (const std::string& target : pinned) {
    while (count_at(keys::pin(target)) > 0) {
      unpin(target);
    }
  }
}

void Transaction::put_template(const Message<records::Template>& record) {
  const std::string_view owner = view(record->getTenant());
  const std::string key = keys::template_for(owner, record->getSize(), view(record->getImage()));
  std::ignore = tenant(owner);
  replace_references(targets_of(find_record<records::Template>(batch_, key)), targets_of(*record));
  batch_.put(key, encode(record));

  const auto all = list_records<records::Template>(batch_, keys::templates_of(owner));
  if (all.size() > kMaxTemplates) {
    const auto oldest =
        std::ranges::min(all, {}, [](const auto& each) { return each->getCreatedUnixNanos(); });
    delete_templates(keys::templates_of(owner),
                     [&](auto each) { return each.getSnapshot() == oldest->getSnapshot(); });
  }
}

void Transaction::delete_templates_except(const std::set<std::string>& editions) {
  delete_templates(keys::kTemplates, [&](auto each) { return !editions.contains(each.getEdition()); });
}

void Transaction::delete_templates_of(std::string_view tenant) {
  delete_templates(keys::templates_of(tenant), [](auto /*each*/) { return true; });
}

void Transaction::delete_templates(std::string_view prefix,
                                   const std::function<bool(records::Template::Reader)>& is_doomed) {
  std::map<std::string, Message<records::Template>> doomed;
  batch_.scan(prefix, "", [&](std::string_view key, std::string_view value) {
    if (const auto record = decode<records::Template>(key, value); is_doomed(*record)) {
      doomed.emplace(key, record);
    }
    return true;
  });
  for (const auto& [key, record] : doomed) {
    batch_.erase(key);
    replace_references(targets_of(*record), {});
  }
}

void Transaction::put_cached_step(const CachedStep& step) {
  const std::string_view tenant = view(step->getTenant());
  const std::string_view hash = view(step->getHash());
  replace_references({}, targets_of(*step));
  delete_cached_step(tenant, hash);
  if (const auto oldest =
          count_cached_steps(tenant) >= api::MAX_CACHED_STEPS ? next_to_evict(tenant) : std::nullopt) {
    delete_cached_step(tenant, view((*oldest)->getTarget()));
  }
  own(tenant, keys::kCachedKind, hash);
  batch_.put(keys::cached_step(tenant, hash), encode(step));
  index_evictable(keys::evictable(step->getLastUsedUnixNanos(), view(step->getSnapshot())), tenant, hash);
}

void Transaction::delete_cached_step(std::string_view tenant, std::string_view hash) {
  if (const auto step = find_cached_step(tenant, hash)) {
    replace_references(targets_of(**step), {});
    disown(tenant, keys::kCachedKind, hash);
    batch_.erase(keys::cached_step(tenant, hash));
    index_evictable(keys::evictable((*step)->getLastUsedUnixNanos(), view((*step)->getSnapshot())), tenant,
                    std::nullopt);
  }
}

void Transaction::delete_cached_steps(std::string_view tenant) {
  for (const auto& step : list_records<records::CachedStep>(batch_, keys::cached_step(tenant, ""))) {
    delete_cached_step(tenant, view(step->getHash()));
  }
}

void Transaction::put_result(const Message<records::IdempotentResult>& result, int64_t now_unix_nanos) {
  if (result->getKey().size() == 0) {
    return;
  }
  std::vector<std::string> expired;
  batch_.scan(keys::kExpiries, "", [&](std::string_view key, std::string_view value) {
    if (key >= keys::expiry(now_unix_nanos, "")) {
      return false;
    }
    expired.emplace_back(key);
    const auto old = decode<records::Reference>(key, value);
    expired.push_back(keys::result(view(old->getTenant()), view(old->getTarget())));
    return expired.size() < 2 * kResultsForgottenAtOnce;
  });
  for (const std::string& key : expired) {
    batch_.erase(key);
  }

  const std::string_view tenant = view(result->getTenant());
  const std::string key = keys::result(tenant, view(result->getKey()));
  const int64_t expiry = now_unix_nanos + std::chrono::nanoseconds(kResultLifetime).count();
  batch_.put(key, encode(result));
  batch_.put(keys::expiry(expiry, key), encode_reference(view(result->getKey()), tenant));
}

void Transaction::erase_all(std::string_view prefix) {
  std::vector<std::string> found;
  batch_.scan(prefix, "", [&](std::string_view key, std::string_view /*value*/) {
    found.emplace_back(key);
    return true;
  });
  for (const std::string& key : found) {
    batch_.erase(key);
  }
}

void Transaction::replace_references(const Targets& before, const Targets& after) {
  Targets released = before;
  for (const std::string& target : after) {
    if (const auto kept = std::ranges::find(released, target); kept != released.end()) {
      released.erase(kept);
      continue;
    }
    if ((is_id(SnapshotKind::kPrefix, target) && !batch_.get(keys::snapshot(SnapshotId(target)))) ||
        (is_id(LayerKind::kPrefix, target) && !batch_.get(keys::layer(LayerId(target))))) {
      fail(ErrorCode::UNAVAILABLE, target, " was collected meanwhile; try again");
    }
    add_to_count(keys::reference_count(target), +1);
  }
  for (const std::string& target : released) {
    add_to_count(keys::reference_count(target), -1);
    suspects_.insert(target);
  }
}

Garbage Transaction::collect() {
  Garbage garbage;
  // A list of work and not recursion: a chain may be of any length.
  while (!suspects_.empty()) {
    const std::string target = std::move(suspects_.extract(suspects_.begin()).value());
    const bool is_layer = is_id(LayerKind::kPrefix, target);
    if (reference_count(target) > 0) {
      if (const auto child = is_layer ? sole_child(LayerId(target)) : std::nullopt) {
        hint_merge(*child);
      }
    } else if (is_layer) {
      replace_layer(LayerId(target), std::nullopt);
    } else if (is_id(FileKind::kPrefix, target)) {
      garbage.files.emplace_back(target);
    } else {
      const SnapshotId& id = garbage.snapshots.emplace_back(target);
      replace_references(targets_of(find_snapshot(id)), {});
      batch_.erase(keys::snapshot(id));
      batch_.erase(keys::machine(id));
      batch_.erase(keys::borrowed(id));
    }
  }
  return garbage;
}

void Transaction::add_to_count(std::string_view key, int64_t change) {
  if (change == 0) {
    return;
  }
  const int64_t count = static_cast<int64_t>(count_at(key)) + change;
  if (count < 0) {
    fail(ErrorCode::CORRUPT, "the catalog's record ", printable(key), " is too low; run `ramet fsck`");
  }
  if (count == 0) {
    batch_.erase(key);
  } else {
    batch_.put(key, encode(Message<records::Count>::build([&](auto root) { root.setCount(count); })));
  }
}

}  // namespace ramet::storage
