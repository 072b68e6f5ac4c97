#pragma once

#include "ramet/actors/core/context.h"

namespace ramet {

// One VM, and the only writer of its record once that exists. Requests take turns, but Delete waits for none.
using VmActor = caf::typed_actor<Answers<msg::Suspend, api::VmInfo>,   //
                                 Answers<msg::Resume, api::VmInfo>,    //
                                 Answers<msg::Stop, api::VmInfo>,      //
                                 Answers<msg::Start, api::VmInfo>,     //
                                 Answers<msg::Rollback, api::VmInfo>,  //
                                 Answers<msg::Update, api::VmInfo>,    //
                                 Answers<msg::Delete, msg::Done>,      //
                                 Answers<msg::Evict, msg::Done>,       //
                                 Answers<msg::Cut, msg::Taken>,        //
                                 Answers<msg::Capture, msg::Taken>,    //
                                 Answers<msg::BeginMove, msg::Done>,   //
                                 Answers<msg::Depart, msg::Done>,      //
                                 Answers<msg::EndMove, msg::Done>,     //
                                 Answers<msg::Adopt, msg::Done>,       //
                                 Answers<msg::Attend, msg::Done>>;

VmActor spawn_vm(caf::actor_system& system, const Context& context, const VmId& id);

}  // namespace ramet
