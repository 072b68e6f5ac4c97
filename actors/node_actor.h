#pragma once

#include "ramet/actors/context.h"

namespace ramet {

// The way to all of a node's VMs. It admits them, raises their actors when they are needed, and supervises
// them.
using NodeActor = caf::typed_actor<Answers<msg::Recover, msg::Done>,           //
                                   Answers<msg::Create, records::Receipt>,     //
                                   Answers<msg::Fork, records::Receipt>,       //
                                   Answers<msg::Wake, msg::Done>,              //
                                   Answers<msg::Delete, msg::Done>,            //
                                   Answers<msg::Inspect, api::VmInfo>,         //
                                   Answers<msg::ListVms, msg::VmPage>,         //
                                   Answers<msg::ListTree, msg::TreePage>,      //
                                   Answers<msg::DescribeNode, api::NodeInfo>,  //
                                   Answers<msg::SuspendAll, msg::Done>>;

// Send it Recover first.
NodeActor spawn_node(caf::actor_system& system, const Context& context);

}  // namespace ramet
