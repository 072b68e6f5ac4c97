// Decides what concerns a whole node: it admits new VMs, and keeps the host's memory and disk from running
// out.
#pragma once

#include "ramet/actors/core/context.h"

namespace ramet {

// Send it Recover first.
using NodeActor = caf::typed_actor<Answers<msg::Recover, Done>,                      //
                                   Answers<msg::Create, records::IdempotentResult>,  //
                                   Answers<msg::Fork, records::IdempotentResult>,    //
                                   Answers<msg::Import, records::IdempotentResult>,  //
                                   Answers<msg::MakeRoom, Done>,                     //
                                   Answers<msg::MakeSpace, Done>,                    //
                                   Answers<msg::CheckResources, Done>,               //
                                   Answers<msg::Conclude, msg::VmPage>,              //
                                   Answers<msg::CountHoldings, msg::Holdings>,       //
                                   Answers<msg::DescribeNode, api::NodeInfo>,        //
                                   Answers<msg::SuspendAll, Done>>;

NodeActor node_actor(const Context& context);

}  // namespace ramet
