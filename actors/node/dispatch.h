// Takes a message out of its envelope, and gives it to the actor that the envelope names.
#pragma once

#include "ramet/actors/core/context.h"
#include "ramet/actors/core/envelope.h"
#include "ramet/actors/core/mailbox.h"

namespace ramet {

// From any thread. It spawns the actor if need be. `finish` gets the reply in an envelope.
void dispatch(const Context& context, Mailbox& mailbox, const Envelope& request,
              const Finish<Envelope>& finish);

// Such as "Vm.suspend" or "TakeSnapshot".
std::string title_of(const Envelope& request);

}  // namespace ramet
