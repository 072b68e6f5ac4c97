// What all the ways of moving things from this node to others work with.
#pragma once

#include "ramet/cluster/moving/handovers.h"
#include "ramet/cluster/moving/placement.h"

namespace ramet {

struct Moving {
  Moving(Backend& own, Peers& others)
      : backend(own),
        peers(others),
        relays(own, others.tasks),
        handovers(own, others, relays),
        placement(own.runtime, others) {}

  // What a tenant has on this node, with what is being made or is about to arrive.
  [[nodiscard]] kj::Promise<Holdings> own_holdings(const std::string& tenant) const {
    return backend.runtime.ask_node<msg::Holdings>(
        Message<msg::CountHoldings>::build([&](auto root) { root.setTenant(tenant); }));
  }

  // It goes on in the background. The newest goes first, so that no layer is merged into one that is about to
  // go.
  void release_pins(std::vector<SnapshotId> snapshots) const {
    std::ignore = backend.runtime.executor().run(
        Queue::kBulk, [&catalog = backend.catalog, snapshots = std::move(snapshots)] {
          std::for_each(snapshots.rbegin(), snapshots.rend(),
                        [&](const auto& snapshot) { catalog.release_pin(snapshot.str()); });
        });
  }

  Backend& backend;
  Peers& peers;
  Relays relays;
  Handovers handovers;
  Placement placement;
  bool is_rescuing = false;  // It is taking over a forgotten node's things.
};

}  // namespace ramet
