#pragma once

#include "ramet/actors/core/context.h"

namespace ramet {

// The way to all of a node's VMs and snapshots. It admits VMs, raises their actors when they are needed, and
// keeps the host's memory and disk from running out.
using NodeActor = caf::typed_actor<Answers<msg::Recover, msg::Done>,                       //
                                   Answers<msg::Create, records::IdempotentResult>,        //
                                   Answers<msg::Fork, records::IdempotentResult>,          //
                                   Answers<msg::TakeSnapshot, records::IdempotentResult>,  //
                                   Answers<msg::CacheStep, msg::Done>,                     //
                                   Answers<msg::Import, records::IdempotentResult>,        //
                                   Answers<msg::DeleteSnapshot, msg::Done>,                //
                                   Answers<msg::MakeSpace, msg::Done>,                     //
                                   Answers<msg::Suspend, api::VmInfo>,                     //
                                   Answers<msg::Resume, api::VmInfo>,                      //
                                   Answers<msg::Stop, api::VmInfo>,                        //
                                   Answers<msg::Start, api::VmInfo>,                       //
                                   Answers<msg::Rollback, api::VmInfo>,                    //
                                   Answers<msg::Update, api::VmInfo>,                      //
                                   Answers<msg::Capture, msg::Taken>,                      //
                                   Answers<msg::BeginMove, msg::Done>,                     //
                                   Answers<msg::Depart, msg::Done>,                        //
                                   Answers<msg::EndMove, msg::Done>,                       //
                                   Answers<msg::Conclude, msg::VmPage>,                    //
                                   Answers<msg::CountHoldings, msg::Holdings>,             //
                                   Answers<msg::AwaitKey, msg::Done>,                      //
                                   Answers<msg::Delete, msg::Done>,                        //
                                   Answers<msg::DescribeNode, api::NodeInfo>,              //
                                   Answers<msg::SuspendAll, msg::Done>>;

// Send it Recover first.
NodeActor spawn_node(caf::actor_system& system, const Context& context);

}  // namespace ramet
