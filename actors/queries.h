#pragma once

#include "ramet/actors/services.h"
#include "ramet/schema/messages.capnp.h"

// What a node answers from its catalog and settings alone.
namespace ramet {

Message<msg::VmPage> list_vms(const storage::Catalog& catalog, msg::ListVms::Reader request);
Message<msg::TreePage> list_tree(const storage::Catalog& catalog, msg::ListTree::Reader request);

// Fills in the node's defaults, and throws `invalidArgument` unless the guest can have that size.
Message<api::VmSize> resolve_size(const Services& services, api::VmSpec::Reader spec);

// Visits the VMs whose records say that they have a VMM.
void for_each_running_vm(const storage::Catalog& catalog,
                         const std::function<void(records::Vm::Reader)>& visit);

}  // namespace ramet
