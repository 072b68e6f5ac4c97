// Changes to the account of what tenants and VMs store and compute.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"

namespace ramet::storage {

void charge_bytes(Transaction& transaction, std::string_view tenant, std::string_view vm, int64_t change);
void settle_meter(Transaction& transaction, records::Vm::Reader record, int64_t until_unix_nanos,
                  bool runs_on);
void note_alive(Transaction& transaction);

// For a VM whose VMM has ended while no node was there to see it.
void stop_meter_at_last_alive(Transaction& transaction, const VmId& id);

void add_to_meter(Transaction& transaction, std::string_view tenant, records::Meter::Reader more,
                  double sign = 1);

}  // namespace ramet::storage
