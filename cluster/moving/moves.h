#pragma once

#include "ramet/cluster/cluster.h"

// The other ways in which things go from this node to others, and what they share with migrations.
namespace ramet {

// Each to the best node. Neither may be dropped.
Async<void> move_snapshot(Cluster& cluster, SnapshotId id);
Async<void> move_repository(Cluster& cluster, RepositoryId id);

// These three do what peer.capnp says. The loan lasts as long as the first one's result, and the second must
// not be dropped.
Async<std::shared_ptr<void>> lend_snapshot(Cluster& cluster, SnapshotId id, std::string borrower);
Async<IdempotentResult> spread_forks(Cluster& cluster, Message<msg::Fork> request);
Async<Message<api::DrainProgress>> drain_node(Cluster& cluster,
                                              std::optional<api::DrainWatcher::Client> watcher);

// Of a thing that this node has.
Handover handover_of(Cluster& cluster, const std::string& thing, const std::string& target);
Party own_party(Cluster& cluster, const std::string& handover, std::function<kj::Promise<void>()> prepare);

kj::Promise<Holdings> own_holdings(Cluster& cluster, const std::string& tenant);

// Goes on if the promise is dropped.
kj::Promise<void> release_pins(Cluster& cluster, std::vector<SnapshotId> snapshots);

}  // namespace ramet
