// The part of a transaction that a node needs only in a cluster: what etcd is yet to be told, the copy of
// what it shares, and the prepared hand-overs.

#include "ramet/storage/catalog/changes/transaction.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using Change = records::Notice::Change;

// What is found by keys::in_handover().
std::vector<std::string> subjects_of(records::PreparedHandover::Reader handover) {
  std::vector<std::string> subjects = {handover.getLeaving(), handover.getSnapshot().getId(),
                                       handover.getRepository().getInfo().getId()};
  for (const auto arrival : handover.getVms()) {
    subjects.emplace_back(arrival.getRecord().getId());
  }
  if (const auto result = handover.getResult(); result.getKey().size() > 0) {
    subjects.push_back(key_subject(view(result.getTenant()), view(result.getKey())));
  }
  std::erase(subjects, "");
  return subjects;
}

}  // namespace

void Transaction::enlist_things() {
  if (!is_in_cluster()) {
    add_to_count(keys::kLastNotice, +1);
  }
  for (std::string after;;) {
    const auto page = vms("", after, api::MAX_PAGE_SIZE);
    if (page.empty()) {
      break;
    }
    for (const VmRecord& record : page) {
      notify(view(record->getId()), Change::PRESENT);
    }
    after = page.back()->getId();
  }
  for (const SnapshotInfo& info : published("", "", SIZE_MAX)) {
    notify(view(info->getId()), Change::PRESENT);
  }
  for (const auto& info : repositories("", "", SIZE_MAX)) {
    notify(view(info->getId()), Change::PRESENT);
  }
}

void Transaction::notify(std::string_view subject, Change change, std::string_view tenant,
                         std::string_view name) {
  if (is_mirroring_ || !is_in_cluster()) {
    return;
  }
  add_to_count(keys::kLastNotice, +1);
  batch_.put(keys::notice(subject), encode(Message<records::Notice>::build([&](auto root) {
               root.setSubject(std::string(subject));
               root.setTenant(std::string(tenant));
               root.setName(std::string(name));
               root.setNumber(count_at(keys::kLastNotice));
               root.setChange(change);
             })));
  has_notices_ = true;
}

void Transaction::drop_notice(records::Notice::Reader notice) {
  const std::string_view subject = view(notice.getSubject());
  if (const auto now = find_notice(subject); now && (*now)->getNumber() == notice.getNumber()) {
    batch_.erase(keys::notice(subject));
  }
}

void Transaction::put_shared(std::string_view key, std::optional<std::string_view> value) {
  if (!value) {
    batch_.erase(keys::shared(key));
    return;
  }
  batch_.put(
      keys::shared(key),
      encode(Message<records::Shared>::build([&](auto root) { root.setValue(data_of(bytes_of(*value))); })));
}

void Transaction::put_borrowed(const SnapshotInfo& info) {
  const SnapshotId id(info->getId());
  std::ignore = snapshot(id);
  batch_.put(keys::borrowed(id), encode(info));
}

void Transaction::add_to_meter(std::string_view tenant, records::Meter::Reader more, double sign) {
  std::ignore = this->tenant(tenant);
  batch_.put(keys::meter(tenant), encode(meter(tenant).with([&](auto root) {
               root.setCpuSeconds(root.getCpuSeconds() + sign * more.getCpuSeconds());
               root.setMemoryByteSeconds(root.getMemoryByteSeconds() + sign * more.getMemoryByteSeconds());
             })));
}

void Transaction::put_handover(const PreparedHandover& handover) {
  require_acceptable(*handover);
  for (const std::string& subject : subjects_of(*handover)) {
    require_no_handover(subject);
    batch_.put(keys::in_handover(subject), encode_reference(view(handover->getId())));
  }
  replace_references({}, targets_of(*handover));
  batch_.put(keys::handover(view(handover->getId())), encode(sealed(handover)));
}

// A verdict must never fail for what could be known before.
void Transaction::require_acceptable(records::PreparedHandover::Reader handover) const {
  for (const auto arrival : handover.getVms()) {
    const VmId id(arrival.getRecord().getId());
    std::ignore = tenant(view(arrival.getRecord().getTenant()));
    if (find_vm(id)) {
      fail_as_moving(id.str());
    }
  }
  if (const auto info = handover.getSnapshot(); handover.hasSnapshot()) {
    std::ignore = tenant(view(info.getTenant()));
    require_free_name(view(info.getTenant()), view(info.getName()), view(info.getId()));
  }
  if (const auto info = handover.getRepository().getInfo(); handover.hasRepository()) {
    std::ignore = tenant(view(info.getTenant()));
    require_free_repository_name(view(info.getTenant()), view(info.getName()), view(info.getId()));
  }
}

void Transaction::conclude(const PreparedHandover& handover, records::Verdict verdict) {
  for (const std::string& subject : subjects_of(*handover)) {
    batch_.erase(keys::in_handover(subject));
  }
  if (verdict == records::Verdict::COMMITTED) {
    let_go(view(handover->getLeaving()));
    take_in(*handover);
  }
  replace_references(targets_of(*handover), {});
  batch_.erase(keys::handover(view(handover->getId())));
}

void Transaction::let_go(std::string_view id) {
  if (id.empty()) {
    return;
  }
  if (is_id(VmKind::kPrefix, id)) {
    remove_vm(vm(VmId(id)));
    batch_.erase(keys::meter(VmId(id)));
  } else if (is_id(SnapshotKind::kPrefix, id)) {
    remove_published(published(SnapshotId(id)));
  } else {
    remove_repository(repository(RepositoryId(id)));
  }
  notify(id, Change::DEPARTED);
}

void Transaction::take_in(records::PreparedHandover::Reader handover) {
  for (const auto arrival : handover.getVms()) {
    const VmRecord record(arrival.getRecord());
    graft(TreeId(record->getTree()), arrival.getLineage());
    batch_.put(keys::meter(VmId(record->getId())), encode(Message<records::Meter>(arrival.getMeter())));
    insert_vm(record, arrival.getIsNew() ? api::Event::Kind::VM_CREATED : api::Event::Kind::VM_MIGRATED);
  }
  if (handover.hasSnapshot()) {
    insert_published(SnapshotInfo(handover.getSnapshot()));
  }
  if (handover.hasRepository()) {
    Refs refs;
    for (const auto ref : handover.getRefs()) {
      refs.emplace(view(ref.getName()), view(ref.getAfter()));
    }
    insert_repository(RepositoryRecord(handover.getRepository()), refs);
  }
  put_result(Message<records::IdempotentResult>(handover.getResult()), unix_nanos_now());
}

// Adds a member, and those of its ancestors that this node doesn't know.
void Transaction::graft(const TreeId& tree, capnp::List<records::TreeMember>::Reader lineage) {
  for (unsigned index = 0; index < lineage.size(); ++index) {
    const std::string key = keys::member(tree, VmId(lineage[index].getId()));
    const auto known = find_record<records::TreeMember>(batch_, key);
    const bool is_linked = known && (*known)->hasParent();
    const bool is_last = index + 1 == lineage.size();
    const auto member = is_linked ? *known : Message<records::TreeMember>(lineage[index]);
    batch_.put(key, encode(member.with([&](auto root) {
                 root.setChildren((known ? (*known)->getChildren() : 0) + (index > 0 ? 1 : 0));
                 if (is_last && !is_linked) {
                   root.disownParent();
                 }
               })));
    if (is_linked) {
      return;
    }
  }
}

}  // namespace ramet::storage
