#pragma once

#include "ramet/actors/runtime.h"

namespace ramet {

// The public API of a node, for its I/O thread. It takes an empty token for the administrator's, so it
// belongs behind a Frontend. `on_shut_down` is called when the node is to end, and its caller has had the
// answer.
api::Gateway::Client make_gateway(Runtime& runtime, kj::Timer& timer, std::function<void()> on_shut_down);

}  // namespace ramet
