#pragma once

#include "ramet/actors/context.h"

namespace ramet {

// One VM, and the only writer of its record once that exists. Requests take turns, but Delete waits for none.
using VmActor =
    caf::typed_actor<Answers<msg::Adopt, msg::Done>,    //
                     Answers<msg::Watch, msg::Exited>,  // Answered once the record tells of the exit.
                     Answers<msg::Cut, msg::Frozen>,    //
                     Answers<msg::Suspend, msg::Done>,  //
                     Answers<msg::Wake, msg::Done>,     //
                     Answers<msg::Delete, msg::Done>>;

VmActor spawn_vm(caf::actor_system& system, const Context& context, const VmId& id);

// Throws `wrongState`, with the state and its reason.
[[noreturn]] void fail_as_not_running(records::Vm::Reader record);

}  // namespace ramet
