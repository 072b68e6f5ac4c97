#pragma once

#include "ramet/actors/core/actor_counts.h"
#include "ramet/actors/core/messaging.h"

namespace ramet {

class Hypervisor;
class IoThread;

// Has every effect on processes and guests, so the other actors only decide.
using HypervisorActor = caf::typed_actor<Answers<msg::Launch, msg::Launched>,              //
                                         Answers<msg::Attach, msg::Launched>,              //
                                         Answers<msg::Watch, msg::Exited>,                 //
                                         Answers<msg::Stop, msg::Exited>,                  //
                                         Answers<msg::Terminate, msg::Done>,               //
                                         Answers<msg::SetEgress, msg::Done>,               //
                                         Answers<msg::Sweep, msg::Done>,                   //
                                         Answers<msg::Freeze, msg::Frozen>,                //
                                         Answers<msg::Thaw, msg::Done>,                    //
                                         Answers<msg::Store, msg::Stored>,                 //
                                         Answers<msg::Release, msg::Done>,                 //
                                         Answers<msg::BootTemplate, msg::BootedTemplate>,  //
                                         Answers<msg::AwaitIdle, msg::Done>,               //
                                         Answers<msg::Doze, msg::Done>,                    //
                                         Answers<msg::Survey, msg::Surveyed>,              //
                                         Answers<msg::Hold, msg::Done>,                    //
                                         Answers<msg::Tend, msg::HeldVms>,                 //
                                         Answers<msg::CountHoldings, msg::Holdings>,       //
                                         Answers<msg::ClaimName, msg::Done>,               //
                                         Answers<msg::Sleep, msg::Done>>;

// Hands each request to `hypervisor`, on its thread. Both must outlive the actor.
HypervisorActor spawn_hypervisor(caf::actor_system& system, IoThread& thread, Hypervisor& hypervisor,
                                 const ActorCounts::Entry& entry);

}  // namespace ramet
