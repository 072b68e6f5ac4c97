// Places a new VM, and brings it the snapshot that it starts from.
#pragma once

#include "ramet/cluster/routing/routing.h"

namespace ramet {

// Serves Tenant.create, on the best node that takes it.
Async<Message<api::VmInfo>> place_vm(Routing& routing, Rights rights, Message<api::VmSpec> spec,
                                     std::string key, OptionalSink output);

// Until the result is dropped, the node can use one of the tenant's snapshots.
Async<std::shared_ptr<void>> borrow(Routing& routing, std::string node, std::string tenant,
                                    std::string id_or_name);

}  // namespace ramet
