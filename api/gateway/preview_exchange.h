// Proxies the requests of one connection to the gateway.
#pragma once

#include <kj/async-io.h>

#include "ramet/api/gateway/http_reader.h"
#include "ramet/api/gateway/preview_address.h"
#include "ramet/schema/previews.capnp.h"

namespace ramet {

// For a request's head, from the end of the last answer, and for a TLS handshake.
constexpr auto kRequestHeadDeadline = 60 * kj::SECONDS;

// What has become of a request that was first shown to another API on the gateway.
struct Interception {
  enum class Outcome { kPassOn, kAnswered, kAnsweredLast };

  Outcome outcome = Outcome::kPassOn;
  std::string token{};           // Opens the preview that the request is passed on to.
  std::string host_for_guest{};  // If that is to get another Host header than usual.
};

// It may change the head.
using Interceptor =
    std::function<kj::Promise<Interception>(kj::AsyncIoStream& client, HttpReader& request, HttpHead& head)>;

struct Visit {
  kj::Timer& timer;
  const PreviewSite& site;
  previews::Previews::Client& previews;
  const Interceptor& intercept;
  IpAddress visitor;
  bool is_from_proxy;  // One that the operator trusts.
  bool keeps_host;
};

// Passes a connection's requests on, each over a stream of its own, so an idle connection keeps no VM awake.
// Bodies go through piece by piece in both directions at once, and after an upgrade the bytes go as they are.
kj::Promise<void> serve_preview_requests(Visit visit, kj::Own<kj::AsyncIoStream> client);

}  // namespace ramet
