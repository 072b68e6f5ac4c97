// The part of a transaction that keeps the log of events.

#include "ramet/storage/catalog/changes/transaction.h"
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
    root.setLabels(subject.getLabels());
    root.setTenant(subject.getTenant());
  });
}

}  // namespace

void Transaction::add_vm_event(Kind kind, records::Vm::Reader record, api::Cause cause) {
  add_event(event_about(kind, record).with([&](auto root) {
    root.setCause(cause);
    root.getDetails().initVm().setState(shown_state(record));
    root.getDetails().getVm().setReason(record.getReason());
    if (kind == Kind::VM_DELETED || kind == Kind::VM_EVICTED) {
      const auto used = settled_meter(VmId(record.getId()));
      auto usage = root.getDetails().getVm().initUsage();
      usage.setCpuSeconds(used->getCpuSeconds());
      usage.setMemoryByteSeconds(used->getMemoryByteSeconds());
    }
  }));
}

void Transaction::add_snapshot_event(Kind kind, api::SnapshotInfo::Reader info) {
  add_event(event_about(kind, info));
}

void Transaction::add_event(const Message<api::Event>& event) {
  add_to_count(keys::kLastEvent, +1);
  const uint64_t number = last_event();
  batch_.put(keys::event(number), encode(event));
  if (number > kKeptEvents) {
    move_to_tail(number - kKeptEvents);
  }
  has_events_ = true;
}

void Transaction::move_to_tail(uint64_t number) {
  const auto event = find_event(number);
  batch_.erase(keys::event(number));
  if (!event || !find_tenant(view((*event)->getTenant()))) {
    return;
  }
  const std::string_view tenant = view((*event)->getTenant());
  batch_.put(keys::tail(tenant) + keys::sortable(number), encode(*event));
  if (count_at(keys::tail_size(tenant)) < kKeptTailEvents) {
    add_to_count(keys::tail_size(tenant), +1);
    return;
  }
  const uint64_t lost = count_at(keys::last_lost_event(tenant));
  const uint64_t oldest = tail(tenant, lost, 1).begin()->first;
  batch_.erase(keys::tail(tenant) + keys::sortable(oldest));
  add_to_count(keys::last_lost_event(tenant), static_cast<int64_t>(oldest - lost));
}

}  // namespace ramet::storage
