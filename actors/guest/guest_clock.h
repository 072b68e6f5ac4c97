// Sets a guest's wall clock, and keeps it with the host's for as long as the guest runs.
#pragma once

#include <kj/timer.h>

#include "ramet/schema/agent.capnp.h"
#include "ramet/schema/rpc/async.h"

namespace ramet {

Async<void> set_guest_clock(agent::Agent::Client agent);

// Corrects drift without a jump, and leaves alone a clock that the guest's user has set to another time. It
// ends only when a call fails. `version` is the agent's.
Async<void> keep_guest_clock(kj::Timer& timer, agent::Agent::Client agent, uint32_t version);

}  // namespace ramet
