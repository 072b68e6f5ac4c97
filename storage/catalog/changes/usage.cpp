#include "ramet/storage/catalog/changes/usage.h"

#include "ramet/storage/catalog/changes/tenants.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {

void charge_bytes(Transaction& transaction, std::string_view tenant, std::string_view vm, int64_t change) {
  transaction.add_to_count(keys::kStoredBytes, change);
  if (!tenant.empty()) {
    transaction.add_to_count(keys::stored_by(tenant), change);
  }
  if (!vm.empty()) {
    transaction.add_to_count(keys::stored_by(VmId(vm)), change);
  }
}

void settle_meter(Transaction& transaction, records::Vm::Reader record, int64_t until_unix_nanos,
                  bool runs_on) {
  const VmId id(record.getId());
  const auto before = transaction.settled_meter(id);
  const auto after = transaction.meter(record, until_unix_nanos).with([&](auto root) {
    root.setRunningSinceUnixNanos(runs_on ? until_unix_nanos : 0);
  });
  transaction.batch().put(keys::meter(id), encode(after));
  if (before->getRunningSinceUnixNanos() > 0) {
    const std::string_view tenant = view(record.getTenant());
    transaction.notes.changed.insert(tenant_subject(tenant));
    transaction.batch().put(
        keys::meter(tenant), encode(transaction.meter(tenant).with([&](auto root) {
          root.setCpuSeconds(root.getCpuSeconds() + (after->getCpuSeconds() - before->getCpuSeconds()));
          root.setMemoryByteSeconds(root.getMemoryByteSeconds() +
                                    (after->getMemoryByteSeconds() - before->getMemoryByteSeconds()));
        })));
  }
}

void note_alive(Transaction& transaction) {
  transaction.add_to_count(keys::kAlive, unix_nanos_now() - transaction.last_alive_unix_nanos());
}

void stop_meter_at_last_alive(Transaction& transaction, const VmId& id) {
  settle_meter(transaction, *transaction.vm(id), transaction.last_alive_unix_nanos(), false);
}

void add_to_meter(Transaction& transaction, std::string_view tenant, records::Meter::Reader more,
                  double sign) {
  std::ignore = transaction.tenant(tenant);
  transaction.notes.changed.insert(tenant_subject(tenant));
  transaction.batch().put(
      keys::meter(tenant), encode(transaction.meter(tenant).with([&](auto root) {
        root.setCpuSeconds(root.getCpuSeconds() + sign * more.getCpuSeconds());
        root.setMemoryByteSeconds(root.getMemoryByteSeconds() + sign * more.getMemoryByteSeconds());
      })));
}

}  // namespace ramet::storage
