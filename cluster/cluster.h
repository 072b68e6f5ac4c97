// Puts together a node's part in its cluster. peers/ keeps it in touch with etcd and the other nodes, moving/
// takes things from one node to another, and routing/ serves the API for the whole cluster. Each of the three
// uses only those before it. All of it is for the I/O thread.
#pragma once

#include "ramet/cluster/moving/drain.h"
#include "ramet/cluster/routing/key_claims.h"
#include "ramet/cluster/routing/routing.h"

namespace ramet {

class Cluster final : private ClusterHooks {
 public:
  Cluster(Backend& backend, const ClusterSettings& settings);
  Cluster(const Cluster&) = delete;
  ~Cluster() = default;

  // Resolves when the node can serve, which doesn't take etcd unless it has yet to join.
  Async<void> start();

  // Closes all connections. Let their calls unwind before destroying this.
  void stop();

  api::Tenant::Client serve_tenant(Rights rights) { return route_tenant(routing_, std::move(rights)); }
  previews::Previews::Client serve_previews() { return route_previews(routing_); }

 private:
  kj::Promise<Holdings> holdings(const std::string& tenant) override;
  kj::Promise<void> claim_names(std::string_view kind, const std::string& tenant,
                                const std::vector<std::string>& names) override;
  kj::Promise<void> release_names(std::string_view kind, const std::string& tenant,
                                  const std::vector<std::string>& names) override;

  Backend& backend_;
  size_t endpoints_;
  Peers peers_;
  Moving moving_;
  Migrations migrations_;
  Drain drain_;
  Routing routing_;
  KeyClaims keys_;
  std::map<std::pair<std::string, std::string>, Holdings> last_holdings_;  // By tenant and node.
};

// What a node does for the others, and for itself: peer.capnp has the meaning of each call.
peer::Peer::Client serve_peer(Moving& moving, Migrations& migrations, Drain& drain);

}  // namespace ramet
