// The calls that ask every node, and merge the answers. For a node that is unreachable, the lists have what
// etcd knows.
#pragma once

#include "ramet/cluster/routing/routing.h"

namespace ramet {

template <typename Params, typename Results>
using Call = capnp::CallContext<Params, Results>;

kj::Promise<void> list_everywhere(Routing& routing, const Rights& rights,
                                  Call<api::Tenant::ListVmsParams, api::Tenant::ListVmsResults> context);
kj::Promise<void> list_everywhere(
    Routing& routing, const Rights& rights,
    Call<api::Tenant::ListSnapshotsParams, api::Tenant::ListSnapshotsResults> context);
kj::Promise<void> list_everywhere(
    Routing& routing, const Rights& rights,
    Call<api::Tenant::ListRepositoriesParams, api::Tenant::ListRepositoriesResults> context);
kj::Promise<void> list_everywhere(Routing& routing, const Rights& rights,
                                  Call<api::Tenant::UsageParams, api::Tenant::UsageResults> context);
kj::Promise<void> list_everywhere(
    Routing& routing, const Rights& rights,
    Call<api::Tenant::ListImagesParams, api::Tenant::ListImagesResults> context);
kj::Promise<void> list_tree_everywhere(Routing& routing, api::VmInfo::Reader vm,
                                       Call<api::Vm::TreeParams, api::Vm::TreeResults> context);

// Of a VM on an unreachable node.
Message<api::VmInfo> as_unreachable(records::Listing::Reader listing);

// merged_events.cpp
kj::Promise<void> subscribe_everywhere(
    Routing& routing, const Rights& rights,
    Call<api::Tenant::SubscribeParams, api::Tenant::SubscribeResults> context);

}  // namespace ramet
