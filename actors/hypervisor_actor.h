#pragma once

#include "ramet/actors/messaging.h"

namespace ramet {

class Hypervisor;
class IoThread;

// Has every effect on processes and guests, so the other actors only decide.
using HypervisorActor = caf::typed_actor<Answers<msg::Start, msg::Started>,   //
                                         Answers<msg::Attach, msg::Started>,  //
                                         Answers<msg::Watch, msg::Exited>,    //
                                         Answers<msg::Freeze, msg::Frozen>,   //
                                         Answers<msg::Thaw, msg::Done>,       //
                                         Answers<msg::Store, msg::Stored>,    //
                                         Answers<msg::Release, msg::Done>,    //
                                         Answers<msg::Terminate, msg::Done>,  //
                                         Answers<msg::Sweep, msg::Done>,      //
                                         Answers<msg::Bake, msg::Frozen>>;

// Hands each request to `hypervisor`, on its thread. Both must outlive the actor.
HypervisorActor spawn_hypervisor(caf::actor_system& system, IoThread& thread, Hypervisor& hypervisor);

}  // namespace ramet
