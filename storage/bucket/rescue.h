// Takes VMs, snapshots and repositories from the entries of another node's log, whose writer is fenced or
// superseded. Their layers stay in the bucket until they are needed.
#pragma once

#include "ramet/storage/bucket/holds.h"
#include "ramet/storage/bucket/protocol/logs.h"

namespace ramet::storage {

// Holds their blobs, and fetches the boot files and repositories. Returns the entries that can now be
// recorded: not those that the node has already, and not the damaged ones.
std::vector<Entry> prepare_rescue(Catalog& catalog, Bucket& bucket, const std::vector<Entry>& entries,
                                  const DamagePolicy& on_damage, Pins& pins);

// False if the node has the thing, if its tenant is gone, or if it is an image that another has replaced. Any
// other thing whose name was given out again loses its name.
bool record_rescue(Transaction& transaction, const Entry& entry);

std::string tenant_in(records::Entry::Reader entry);

}  // namespace ramet::storage
