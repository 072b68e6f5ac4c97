#include "ramet/storage/catalog/changes/handovers.h"

#include "ramet/storage/catalog/changes/bucket.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/notices.h"
#include "ramet/storage/catalog/changes/repositories.h"
#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/storage/catalog/changes/vms.h"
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

// A verdict must never fail for what could be known before.
void require_acceptable(const Transaction& transaction, records::PreparedHandover::Reader handover) {
  for (const auto arrival : handover.getVms()) {
    const VmId id(arrival.getRecord().getId());
    std::ignore = transaction.tenant(view(arrival.getRecord().getTenant()));
    if (transaction.find_vm(id)) {
      fail_as_moving(id.str());
    }
    transaction.require_free_vm_name(view(arrival.getRecord().getTenant()),
                                     view(arrival.getRecord().getName()), id.str());
  }
  if (const auto info = handover.getSnapshot(); handover.hasSnapshot()) {
    std::ignore = transaction.tenant(view(info.getTenant()));
    transaction.require_free_name(view(info.getTenant()), view(info.getName()), view(info.getId()));
  }
  if (const auto info = handover.getRepository().getInfo(); handover.hasRepository()) {
    std::ignore = transaction.tenant(view(info.getTenant()));
    transaction.require_free_repository_name(view(info.getTenant()), view(info.getName()),
                                             view(info.getId()));
  }
}

void let_go(Transaction& transaction, std::string_view id) {
  if (id.empty()) {
    return;
  }
  if (is_id(VmKind::kPrefix, id)) {
    remove_vm(transaction, transaction.vm(VmId(id)));
    transaction.batch().erase(keys::meter(VmId(id)));
  } else if (is_id(SnapshotKind::kPrefix, id)) {
    remove_published(transaction, transaction.published(SnapshotId(id)));
  } else {
    remove_repository(transaction, transaction.repository(RepositoryId(id)));
  }
  leave_notice(transaction, id, Change::DEPARTED);
  note_departure(transaction, id);
}

// Adds a member, and those of its ancestors that this node doesn't know.
void graft(Transaction& transaction, const TreeId& tree, capnp::List<records::TreeMember>::Reader lineage) {
  for (unsigned index = 0; index < lineage.size(); ++index) {
    const std::string key = keys::member(tree, VmId(lineage[index].getId()));
    const auto known = find_record<records::TreeMember>(transaction.batch(), key);
    const bool is_linked = known && (*known)->hasParent();
    const bool is_last = index + 1 == lineage.size();
    const auto member = is_linked ? *known : Message<records::TreeMember>(lineage[index]);
    transaction.batch().put(key, encode(member.with([&](auto root) {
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

}  // namespace

void take_in(Transaction& transaction, records::PreparedHandover::Reader handover) {
  const auto count_arrival = [](auto root) { root.setGeneration(root.getGeneration() + 1); };
  for (const auto arrival : handover.getVms()) {
    const VmRecord record = VmRecord(arrival.getRecord()).with(count_arrival);
    forget_departure(transaction, view(record->getId()));
    graft(transaction, TreeId(record->getTree()), arrival.getLineage());
    transaction.batch().put(keys::meter(VmId(record->getId())),
                            encode(Message<records::Meter>(arrival.getMeter())));
    insert_vm(transaction, record,
              arrival.getIsNew() ? api::Event::Kind::VM_CREATED : api::Event::Kind::VM_MIGRATED);
  }
  if (handover.hasSnapshot()) {
    forget_departure(transaction, view(handover.getSnapshot().getId()));
    insert_published(transaction, SnapshotInfo(handover.getSnapshot()));
  }
  if (handover.hasRepository()) {
    Refs refs;
    for (const auto ref : handover.getRefs()) {
      refs.emplace(view(ref.getName()), view(ref.getAfter()));
    }
    forget_departure(transaction, view(handover.getRepository().getInfo().getId()));
    insert_repository(transaction, RepositoryRecord(handover.getRepository()).with(count_arrival), refs);
  }
  put_result(transaction, Message<records::IdempotentResult>(handover.getResult()), unix_nanos_now());
}

void put_handover(Transaction& transaction, const PreparedHandover& handover) {
  require_acceptable(transaction, *handover);
  for (const std::string& subject : subjects_of(*handover)) {
    transaction.require_no_handover(subject);
    transaction.batch().put(keys::in_handover(subject), encode_reference(view(handover->getId())));
  }
  transaction.replace_references({}, targets_of(*handover));
  transaction.batch().put(keys::handover(view(handover->getId())),
                          encode(with_sealed_passwords(transaction, handover)));
}

void conclude_handover(Transaction& transaction, const PreparedHandover& handover, records::Verdict verdict) {
  for (const std::string& subject : subjects_of(*handover)) {
    transaction.batch().erase(keys::in_handover(subject));
  }
  if (verdict == records::Verdict::COMMITTED) {
    let_go(transaction, view(handover->getLeaving()));
    take_in(transaction, *handover);
  }
  transaction.replace_references(targets_of(*handover), {});
  transaction.batch().erase(keys::handover(view(handover->getId())));
}

}  // namespace ramet::storage
