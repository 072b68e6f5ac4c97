#pragma once

#include "ramet/actors/core/messaging.h"

namespace ramet {

// Has a thread of its own, on which it does its work when it is asked.
using Worker = caf::typed_actor<Answers<msg::Done, msg::Done>>;

Worker spawn_worker(caf::actor_system& system, const std::function<void()>& work);

}  // namespace ramet
