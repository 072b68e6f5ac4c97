#pragma once

#include "ramet/cluster/cluster.h"
#include "ramet/cluster/routing/forwarding.h"

// The API for the whole cluster. Each capability finds its thing anew whenever that has moved, and passes
// calls on to the part of the API that the thing's node serves by itself.
namespace ramet {

using LastSeen = std::shared_ptr<Locator::LastSeen>;

api::Tenant::Client route_tenant(Cluster& cluster, Rights rights);
api::Admin::Client route_admin(Cluster& cluster, Rights rights);
api::Vm::Client route_vm(Cluster& cluster, const Rights& rights, const std::string& id,
                         const std::string& tenant, const std::string& node);

template <typename Info>
api::Vm::Client route_vm(Cluster& cluster, const Rights& rights, Info info) {
  return route_vm(cluster, rights, info.getId(), info.getTenant(), info.getNode());
}

// routed_things.cpp
api::Files::Client route_files(Cluster& cluster, LastSeen vm, std::string user);
api::Snapshot::Client route_snapshot(Cluster& cluster, const std::string& id, const std::string& node);
api::Repository::Client route_repository(Cluster& cluster, const std::string& id, const std::string& node);
previews::Previews::Client route_previews(Cluster& cluster);

// Has the node's git server and its builder reach repositories on other nodes.
void route_repositories(Cluster& cluster);

// peers/peer_server.cpp
peer::Peer::Client serve_peer(Cluster& cluster);

// The rest is what these share, in routed_work.cpp.

inline LastSeen last_seen(std::string id, std::string node = "") {
  return std::make_shared<Locator::LastSeen>(Locator::LastSeen{std::move(id), std::move(node)});
}

api::Vm::Client vm_on(Cluster& cluster, const std::string& node, const std::string& id);

// Of a VM on an unreachable node.
Message<api::VmInfo> as_unreachable(records::Listing::Reader listing);

// Makes something on a node, under its key if it has one, and resolves when all nodes can find it. `work` is
// told whether the key has its answer already.
Async<void> make_on(Cluster& cluster, std::string node, std::string tenant, std::string key,
                    std::function<kj::Promise<void>(bool)> work);

// Fails with `notFound` if this node has a result for the key, and something on that is gone.
Async<void> require_things_of_key(Cluster& cluster, std::string node, std::string tenant, std::string key);

// After a change that stands whether or not etcd hears of it now.
kj::Promise<void> try_to_publish(Cluster& cluster, const std::string& node);

// Until the result is dropped, this node can use one of the tenant's snapshots.
Async<std::shared_ptr<void>> borrow(Cluster& cluster, std::string node, std::string tenant,
                                    std::string id_or_name);

// Tenant.create, on the best node that takes it.
Async<Message<api::VmInfo>> place_vm(Cluster& cluster, Rights rights, Message<api::VmSpec> spec,
                                     std::string key, OptionalSink output);

}  // namespace ramet
