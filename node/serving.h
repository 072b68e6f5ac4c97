// Serves a runtime's API, by itself or as part of a cluster.
#pragma once

#include "ramet/actors/node/runtime.h"
#include "ramet/cluster/peers/cluster_settings.h"
#include "ramet/schema/previews.capnp.h"

namespace ramet {

// What a node offers, for itself or for its whole cluster. The gateway belongs behind a Frontend.
struct Offerings {
  api::Gateway::Client gateway;
  previews::Previews::Client previews;
};

// Joins the cluster, if there is one. Then has the runtime's I/O thread run `serve`, until the promise that
// it returns resolves or a client shuts the node down.
void serve_until_done(Runtime& runtime, const ClusterSettings& settings,
                      const std::function<kj::Promise<void>(kj::AsyncIoContext&, Offerings)>& serve);

}  // namespace ramet
