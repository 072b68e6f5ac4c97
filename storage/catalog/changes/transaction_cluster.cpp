// The part of a transaction that a node needs only in a cluster: what etcd is yet to be told, the copy of
// what it shares, and the pledges of hand-overs.

#include "ramet/storage/catalog/changes/transaction.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using Change = records::Notice::Change;

// What is found by keys::pledged().
std::vector<std::string> subjects_of(records::Pledge::Reader pledge) {
  std::vector<std::string> subjects = {pledge.getLeaving(), pledge.getSnapshot().getId(),
                                       pledge.getRepository().getInfo().getId()};
  for (const auto arrival : pledge.getVms()) {
    subjects.emplace_back(arrival.getRecord().getId());
  }
  if (const auto receipt = pledge.getReceipt(); receipt.getKey().size() > 0) {
    subjects.push_back(key_subject(view(receipt.getTenant()), view(receipt.getKey())));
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

void Transaction::put_pledge(const Pledge& pledge) {
  require_acceptable(*pledge);
  for (const std::string& subject : subjects_of(*pledge)) {
    require_unpledged(subject);
    batch_.put(keys::pledged(subject), encode_reference(view(pledge->getId())));
  }
  replace_references({}, targets_of(*pledge));
  batch_.put(keys::pledge(view(pledge->getId())), encode(sealed(pledge)));
}

// A verdict must never fail for what could be known before.
void Transaction::require_acceptable(records::Pledge::Reader pledge) const {
  for (const auto arrival : pledge.getVms()) {
    const VmId id(arrival.getRecord().getId());
    std::ignore = tenant(view(arrival.getRecord().getTenant()));
    if (find_vm(id)) {
      fail_as_moving(id.str());
    }
  }
  if (const auto info = pledge.getSnapshot(); pledge.hasSnapshot()) {
    std::ignore = tenant(view(info.getTenant()));
    require_free_name(view(info.getTenant()), view(info.getName()), view(info.getId()));
  }
  if (const auto info = pledge.getRepository().getInfo(); pledge.hasRepository()) {
    std::ignore = tenant(view(info.getTenant()));
    require_free_repository_name(view(info.getTenant()), view(info.getName()), view(info.getId()));
  }
}

void Transaction::conclude(const Pledge& pledge, records::Verdict verdict) {
  for (const std::string& subject : subjects_of(*pledge)) {
    batch_.erase(keys::pledged(subject));
  }
  if (verdict == records::Verdict::COMMITTED) {
    let_go(view(pledge->getLeaving()));
    take_in(*pledge);
  }
  replace_references(targets_of(*pledge), {});
  batch_.erase(keys::pledge(view(pledge->getId())));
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

void Transaction::take_in(records::Pledge::Reader pledge) {
  for (const auto arrival : pledge.getVms()) {
    const VmRecord record(arrival.getRecord());
    graft(TreeId(record->getTree()), arrival.getLineage());
    batch_.put(keys::meter(VmId(record->getId())), encode(Message<records::Meter>(arrival.getMeter())));
    insert_vm(record, arrival.getIsNew() ? api::Event::Kind::VM_CREATED : api::Event::Kind::VM_MIGRATED);
  }
  if (pledge.hasSnapshot()) {
    insert_published(SnapshotInfo(pledge.getSnapshot()));
  }
  if (pledge.hasRepository()) {
    Refs refs;
    for (const auto ref : pledge.getRefs()) {
      refs.emplace(view(ref.getName()), view(ref.getAfter()));
    }
    insert_repository(RepositoryRecord(pledge.getRepository()), refs);
  }
  put_receipt(Message<records::Receipt>(pledge.getReceipt()), unix_nanos_now());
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
