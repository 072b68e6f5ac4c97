#pragma once

#include "ramet/actors/services.h"
#include "ramet/schema/messages.capnp.h"

// What a node answers from its catalog and settings alone.
namespace ramet {

Message<api::VmInfo> describe_vm(records::Vm::Reader record, const std::string& node_id);

void require_valid_page_size(uint32_t limit);

Message<msg::VmPage> list_vms(const storage::Catalog& catalog, msg::ListVms::Reader request);
Message<msg::SnapshotPage> list_snapshots(const storage::Catalog& catalog,
                                          msg::ListSnapshots::Reader request);
Message<msg::TreePage> list_tree(const storage::Catalog& catalog, msg::ListTree::Reader request);

// Fills in the size of the spec's snapshot, or else the node's defaults. Throws `invalidArgument` unless the
// guest can have that size.
Message<api::VmSize> resolve_size(const Services& services, api::VmSpec::Reader spec);

// A VM's record with nothing but the policy and the labels that the spec asks for.
storage::VmRecord resolve_traits(const NodeSettings& settings, api::VmSpec::Reader spec);

}  // namespace ramet
