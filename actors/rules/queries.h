// What a node answers from its catalog and settings alone.
#pragma once

#include "ramet/actors/core/services.h"
#include "ramet/actors/rules/paging.h"
#include "ramet/schema/messages.capnp.h"

namespace ramet {

Message<api::VmInfo> describe_vm(records::Vm::Reader record, const std::string& node_id);

// For the answer to a request that has made so many VMs like this one. It is abridged if need be.
Message<api::VmInfo> describe_new_vm(records::Vm::Reader record, const std::string& node_id, size_t count);

Message<api::ImageInfo> describe_image(api::SnapshotInfo::Reader stored);

Message<api::Work> add_work(api::Work::Reader left, api::Work::Reader right);

// Without a tenant, these list all.
void list_vms(const storage::Catalog& catalog, std::string_view tenant,
              api::Tenant::ListVmsParams::Reader request, api::Tenant::ListVmsResults::Builder results);
void list_snapshots(const storage::Catalog& catalog, std::string_view tenant,
                    api::Tenant::ListSnapshotsParams::Reader request,
                    api::Tenant::ListSnapshotsResults::Builder results);
void list_images(const storage::Catalog& catalog, std::string_view tenant,
                 api::Tenant::ListImagesParams::Reader request,
                 api::Tenant::ListImagesResults::Builder results);
Message<msg::TreePage> list_tree(const storage::Catalog& catalog, msg::ListTree::Reader request);

// A VM's record with nothing but what the spec asks for, and what its snapshot or the node's defaults add to
// that. Throws if no VM can be so.
storage::VmRecord resolve_traits(const Services& services, const std::string& tenant,
                                 api::VmSpec::Reader spec);

// The same for a fork.
storage::VmRecord inherit_traits(records::Vm::Reader parent, msg::Fork::Reader request);

}  // namespace ramet
