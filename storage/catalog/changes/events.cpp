#include "ramet/storage/catalog/changes/events.h"

#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using Kind = api::Event::Kind;

template <typename Subject>
Message<api::Event> event_about(Kind kind, Subject subject) {
  return Message<api::Event>::build([&](auto root) {
    root.setUnixNanos(unix_nanos_now());
    root.setKind(kind);
    root.setSubject(subject.getId());
    root.setName(subject.getName());
    root.setLabels(subject.getLabels());
    root.setTenant(subject.getTenant());
  });
}

void move_to_tail(Transaction& transaction, uint64_t number) {
  const auto event = transaction.find_event(number);
  transaction.batch().erase(keys::event(number));
  if (!event || !transaction.find_tenant(view((*event)->getTenant()))) {
    return;
  }
  const std::string_view tenant = view((*event)->getTenant());
  transaction.batch().put(keys::tail(tenant) + keys::sortable(number), encode(*event));
  if (transaction.count_at(keys::tail_size(tenant)) < kKeptTailEvents) {
    transaction.add_to_count(keys::tail_size(tenant), +1);
    return;
  }
  const uint64_t lost = transaction.count_at(keys::last_lost_event(tenant));
  const uint64_t oldest = transaction.tail(tenant, lost, 1).begin()->first;
  transaction.batch().erase(keys::tail(tenant) + keys::sortable(oldest));
  transaction.add_to_count(keys::last_lost_event(tenant), static_cast<int64_t>(oldest - lost));
}

}  // namespace

void add_vm_event(Transaction& transaction, Kind kind, records::Vm::Reader record, api::Cause cause,
                  api::SnapshotInfo::Reader restored) {
  add_event(transaction, event_about(kind, record).with([&](auto root) {
    root.setCause(cause);
    root.getDetails().initVm().setState(shown_state(record));
    root.getDetails().getVm().setReason(record.getReason());
    if (kind == Kind::VM_ROLLED_BACK) {
      root.getDetails().getVm().setSnapshot(restored.getId());
      root.getDetails().getVm().setSnapshotName(restored.getName());
    }
    if (kind == Kind::VM_DELETED || kind == Kind::VM_EVICTED) {
      const auto used = transaction.settled_meter(VmId(record.getId()));
      auto usage = root.getDetails().getVm().initUsage();
      usage.setCpuSeconds(used->getCpuSeconds());
      usage.setMemoryByteSeconds(used->getMemoryByteSeconds());
    }
  }));
}

void add_snapshot_event(Transaction& transaction, Kind kind, api::SnapshotInfo::Reader info) {
  add_event(transaction, event_about(kind, info).with([&](auto root) {
    root.setName(std::string(view(info.getName()).substr(info.hasImage() ? kImagePrefix.size() : 0)));
  }));
}

void add_event(Transaction& transaction, const Message<api::Event>& event) {
  transaction.add_to_count(keys::kLastEvent, +1);
  const uint64_t number = transaction.last_event();
  transaction.batch().put(keys::event(number), encode(event));
  if (number > kKeptEvents) {
    move_to_tail(transaction, number - kKeptEvents);
  }
  transaction.notes.has_events = true;
}

}  // namespace ramet::storage
