// Proxies the requests of one connection to the gateway.
#pragma once

#include <kj/async-io.h>

#include "ramet/api/gateway/preview_address.h"
#include "ramet/schema/previews.capnp.h"

namespace ramet {

// For a request's head, from the end of the last answer, and for a TLS handshake.
constexpr auto kRequestHeadDeadline = 60 * kj::SECONDS;

struct Visit {
  kj::Timer& timer;
  const PreviewSite& site;
  previews::Previews::Client& previews;
  IpAddress visitor;
  bool is_from_proxy;  // One that the operator trusts.
  bool keeps_host;
};

// Passes a connection's requests on, each over a stream of its own, so an idle connection keeps no VM awake.
// Bodies go through piece by piece in both directions at once, and after an upgrade the bytes go as they are.
kj::Promise<void> serve_preview_requests(Visit visit, kj::Own<kj::AsyncIoStream> client);

}  // namespace ramet
