// Serves the API's `Files` through a guest's agent.
#pragma once

#include "ramet/actors/guest/agent_link.h"

namespace ramet {

// Calls its argument with the VM's link, once the VM is awake.
using Waker = std::function<kj::Promise<void>(std::function<kj::Promise<void>(AgentLink&)>)>;

// Passes the calls to a file worker in the guest, which it starts when one is needed, and checks its answers.
api::Files::Client serve_guest_files(Waker when_awake, std::string user);

}  // namespace ramet
