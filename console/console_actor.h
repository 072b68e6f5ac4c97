// The actor that keeps the console's view of the fleet.
#pragma once

#include "ramet/actors/fleet/link.h"
#include "ramet/schema/console.capnp.h"

namespace caf {
class actor_system;
}  // namespace caf

namespace ramet::console {

// Spawns the console's actor, which lists the fleet once and then follows its events. The capability passes
// each call to it as a message, and dropping it ends the actor.
Model::Client spawn_console(caf::actor_system& system, fleet::Link::Dial dial);

}  // namespace ramet::console
