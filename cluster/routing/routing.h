// The API for the whole cluster. Each capability finds its thing anew whenever that has moved. A method's
// $route says where its calls go, and only those with $route(custom) have code of their own here.
#pragma once

#include "ramet/api/rpc/tenant_server.h"
#include "ramet/cluster/moving/moving.h"
#include "ramet/cluster/routing/command_followers.h"
#include "ramet/schema/rpc/methods.h"

namespace ramet {

struct Routing {
  explicit Routing(Moving& moving)
      : backend(moving.backend),
        moving(moving),
        peers(moving.peers),
        placement(moving.placement),
        locator(backend.catalog, peers, moving.handovers),
        followers(backend, peers.members, locator) {}

  // A node's own part of the API.
  [[nodiscard]] api::Tenant::Client tenant_on(const std::string& node,
                                              const Rights& rights = Rights()) const {
    auto request = peers.members.peer(node).tenantRequest();
    request.setToken(rights.token());
    if (rights.token().getScope().isAdmin() && !rights.is_admin()) {
      request.setActsAs(rights.tenant());
    }
    return request.send().getTenant();
  }

  // Makes something on a node, and resolves when all nodes can find it.
  kj::Promise<void> make_on(const std::string& node, const Locator::Attempt& make) {
    peers.members.require_lease(node);
    return make(node).then([this, node] { return peers.publisher.try_to_publish(node); });
  }

  Backend& backend;
  Moving& moving;
  Peers& peers;
  Placement& placement;
  Locator locator;
  CommandFollowers followers;
};

api::Tenant::Client route_tenant(Routing& routing, Rights rights);
api::Admin::Client route_admin(Routing& routing, Rights rights);
api::Snapshot::Client route_snapshot(Routing& routing, const std::string& id, const std::string& node);
api::Repository::Client route_repository(Routing& routing, const std::string& id, const std::string& node);
api::Vm::Client route_vm(Routing& routing, const Rights& rights, const std::string& id,
                         const std::string& tenant, const std::string& node);

inline api::Vm::Client route_vm(Routing& routing, const Rights& rights, api::VmInfo::Reader info) {
  return route_vm(routing, rights, info.getId(), info.getTenant(), info.getNode());
}

previews::Previews::Client route_previews(Routing& routing);

// Has the node's git server and its builder reach repositories on other nodes.
void route_git(Routing& routing);

}  // namespace ramet
