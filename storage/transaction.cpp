#include <algorithm>

#include "ramet/storage/catalog.h"
#include "ramet/storage/keys.h"
#include "ramet/storage/record_codec.h"

namespace ramet::storage {
namespace {

constexpr size_t kReceiptsForgottenAtOnce = 16;

void add_target(std::vector<std::string>& targets, capnp::Text::Reader id) {
  if (id.size() > 0) {
    targets.emplace_back(view(id));
  }
}

std::vector<std::string> targets_of(const std::optional<VmRecord>& record) {
  std::vector<std::string> targets;
  if (record) {
    add_target(targets, (*record)->getSnapshot());
    add_target(targets, (*record)->getTopLayer());
  }
  return targets;
}

std::vector<std::string> targets_of(const std::optional<Manifest>& record) {
  std::vector<std::string> targets;
  if (record) {
    const Manifest& manifest = *record;
    add_target(targets, manifest->getParent());
    add_target(targets, manifest->getGuest().getKernel());
    add_target(targets, manifest->getGuest().getInitramfs());
    for (const auto layer : manifest->getDiskLayers()) {
      add_target(targets, layer);
    }
    for (const auto layer : manifest->getMemoryLayers()) {
      add_target(targets, layer);
    }
  }
  return targets;
}

std::string encode_reference(std::string_view target) {
  return encode(Message<records::Reference>::build([&](auto root) { root.setTarget(std::string(target)); }));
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
  update_vm(record);
}

void Transaction::update_vm(const VmRecord& record) {
  const VmId id(record->getId());
  replace_references(targets_of(find_vm(id)), targets_of(std::optional(record)));
  batch_.put(keys::vm(id), encode(record));
}

void Transaction::delete_vm(const VmId& id) {
  const VmRecord record = vm(id);
  batch_.erase(keys::vm(id));
  replace_references(targets_of(std::optional(record)), {});
  prune_member(TreeId(record->getTree()), id);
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

void Transaction::put_snapshot(const Manifest& manifest) {
  const SnapshotId id(manifest->getId());
  replace_references(targets_of(find_snapshot(id)), targets_of(std::optional(manifest)));
  batch_.put(keys::snapshot(id), encode(manifest));
}

void Transaction::put_machine(const SnapshotId& id, const Message<saved::Machine>& machine) {
  batch_.put(keys::machine(id), encode(machine));
}

void Transaction::pin(std::string_view target) {
  if (!batch_.get(keys::pin(target))) {
    batch_.put(keys::pin(target), encode_reference(target));
    replace_references({}, {std::string(target)});
  }
}

void Transaction::unpin(std::string_view target) {
  if (batch_.get(keys::pin(target))) {
    batch_.erase(keys::pin(target));
    replace_references({std::string(target)}, {});
  }
}

void Transaction::unpin_all_except(const std::vector<FileId>& files) {
  for (const FileId& file : files) {
    pin(file.str());
  }
  for (const auto& pinned : list_records<records::Reference>(batch_, keys::kPins)) {
    const std::string_view target = view(pinned->getTarget());
    if (std::none_of(files.begin(), files.end(), [&](const FileId& file) { return file.str() == target; })) {
      unpin(target);
    }
  }
}

void Transaction::put_template(const Message<records::Template>& record) {
  replace_references({}, {record->getSnapshot()});
  if (const auto replaced = find_template(record->getSize())) {
    delete_template(*replaced);
  }
  const auto others = list_records<records::Template>(batch_, keys::kTemplates);
  if (others.size() >= kMaxTemplates) {
    delete_template(*std::min_element(others.begin(), others.end(), [](const auto& left, const auto& right) {
      return left->getCreatedUnixNanos() < right->getCreatedUnixNanos();
    }));
  }
  batch_.put(keys::template_for(record->getSize()), encode(record));
}

void Transaction::delete_templates_except(std::string_view edition) {
  for (const auto& record : list_records<records::Template>(batch_, keys::kTemplates)) {
    if (view(record->getEdition()) != edition) {
      delete_template(record);
    }
  }
}

void Transaction::delete_template(const Message<records::Template>& record) {
  batch_.erase(keys::template_for(record->getSize()));
  replace_references({record->getSnapshot()}, {});
}

void Transaction::put_receipt(const Message<records::Receipt>& receipt, int64_t now_unix_nanos) {
  std::vector<std::string> expired;
  batch_.scan(keys::kExpiries, "", [&](std::string_view key, std::string_view value) {
    if (key >= keys::expiry(now_unix_nanos, "")) {
      return false;
    }
    expired.emplace_back(key);
    expired.push_back(keys::receipt(view(decode<records::Reference>(key, value)->getTarget())));
    return expired.size() < 2 * kReceiptsForgottenAtOnce;
  });
  for (const std::string& key : expired) {
    batch_.erase(key);
  }

  const std::string_view key = view(receipt->getKey());
  const int64_t expiry = now_unix_nanos + std::chrono::nanoseconds(kReceiptLifetime).count();
  batch_.put(keys::receipt(key), encode(receipt));
  batch_.put(keys::expiry(expiry, key), encode_reference(key));
}

void Transaction::replace_references(const Targets& before, const Targets& after) {
  for (const std::string& target : after) {
    if (is_id(SnapshotKind::kPrefix, target) && !batch_.get(keys::snapshot(SnapshotId(target)))) {
      fail(ErrorCode::UNAVAILABLE, "snapshot ", target, " was collected meanwhile; try again");
    }
    add_to_count(target, +1);
  }
  // A list of work and not recursion: a chain of snapshots may be of any length.
  for (Targets released = before; !released.empty();) {
    const std::string target = std::move(released.back());
    released.pop_back();
    if (add_to_count(target, -1) > 0) {
      continue;
    }
    if (is_id(FileKind::kPrefix, target)) {
      garbage_.files.emplace_back(target);
      continue;
    }
    const SnapshotId& id = garbage_.snapshots.emplace_back(target);
    const Targets its_targets = targets_of(find_snapshot(id));
    released.insert(released.end(), its_targets.begin(), its_targets.end());
    batch_.erase(keys::snapshot(id));
    batch_.erase(keys::machine(id));
  }
}

uint64_t Transaction::add_to_count(const std::string& target, int change) {
  const std::string key = keys::reference_count(target);
  const auto stored = find_record<records::ReferenceCount>(batch_, key);
  if (!stored && change < 0) {
    fail(ErrorCode::CORRUPT, "the catalog refers to ", printable(target), " and has no count for it");
  }
  const uint64_t count = (stored ? (*stored)->getCount() : 0) + change;
  if (count == 0) {
    batch_.erase(key);
  } else {
    batch_.put(key,
               encode(Message<records::ReferenceCount>::build([&](auto root) { root.setCount(count); })));
  }
  return count;
}

}  // namespace ramet::storage
