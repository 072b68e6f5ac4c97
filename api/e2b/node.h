// What E2B's API has of its node. It is a client of the node's own API, so tokens, quotas, the audit log and
// the cluster hold for it as for any other.
#pragma once

#include <kj/timer.h>

#include <filesystem>

#include "ramet/api/e2b/options.h"
#include "ramet/api/gateway/preview_address.h"
#include "ramet/schema/previews.capnp.h"

namespace ramet::e2b {

struct Node {
  kj::Timer& timer;
  PreviewSite site;
  Options options;
  Message<api::Egress> default_egress;
  std::filesystem::path home;

  api::Gateway::Client for_callers;  // Its calls are audited.

  // For what the gateway does by itself: it looks at the sandbox of a visitor who has no token, opens a
  // public port, and resumes a sandbox for its traffic.
  api::Gateway::Client for_itself;

  previews::Previews::Client previews;
};

}  // namespace ramet::e2b
