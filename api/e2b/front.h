// E2B's API on the gateway. It takes the requests that are its own, and lets a visitor into a sandbox's
// ports.
#pragma once

#include "ramet/api/e2b/node.h"
#include "ramet/api/gateway/preview_exchange.h"

namespace ramet::e2b {

Interceptor make_front(Node node);

}  // namespace ramet::e2b
