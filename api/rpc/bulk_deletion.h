// Tenant.deleteVms, by other calls of the same capability, so that it serves a node and a cluster alike.
#pragma once

#include "ramet/schema/api.capnp.h"
#include "ramet/schema/message.h"
#include "ramet/schema/rpc/async.h"

namespace ramet {

// Yields how many it has deleted. An administrator's lists have all tenants' VMs, so `owner` says whose are
// meant.
Async<uint64_t> delete_labelled_vms(api::Tenant::Client tenant, std::string owner,
                                    Message<api::Tenant::DeleteVmsParams> wishes);

}  // namespace ramet
