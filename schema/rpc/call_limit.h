// Bounds the calls that a peer may leave open.
#pragma once

#include <capnp/rpc-twoparty.h>

namespace ramet {

// Cap'n Proto remembers each call until its caller finishes it, and has no limit for those that were
// answered. This ends a connection whose peer has more than `limit` open. `network` must outlive the result.
kj::Own<capnp::TwoPartyVatNetworkBase> limit_open_calls(capnp::TwoPartyVatNetworkBase& network, size_t limit);

}  // namespace ramet
