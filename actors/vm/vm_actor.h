// One VM. Its actor is the only writer of its record, from when that is made until it is deleted or handed
// over.
#pragma once

#include "ramet/actors/core/context.h"

namespace ramet {

// It takes each method of api::Vm that has $route(actor), and these. Requests take turns, but a deletion and
// `SetHeld` wait for none.
using VmActor = fleet::WithLifecycle<caf::typed_actor, Answers, Answers<fleet::Rollback, api::VmInfo>,  //
                                     Answers<msg::TakeSnapshot, records::IdempotentResult>,             //
                                     Answers<msg::CacheStep, Done>,                                     //
                                     Answers<msg::FinishBuild, Done>,                                   //
                                     Answers<msg::Displace, api::VmInfo>,                               //
                                     Answers<msg::SetHeld, Done>,                                       //
                                     Answers<msg::Evict, Done>,                                         //
                                     Answers<msg::Expire, Done>,                                        //
                                     Answers<api::Vm::ResizeParams, api::VmInfo>,                       //
                                     Answers<msg::Cut, msg::Taken>,                                     //
                                     Answers<msg::Capture, msg::Taken>,                                 //
                                     Answers<msg::BeginMove, Done>,                                     //
                                     Answers<msg::Depart, Done>,                                        //
                                     Answers<msg::Leave, Done>,                                         //
                                     Answers<msg::Disown, Done>,                                        //
                                     Answers<msg::EndMove, Done>,                                       //
                                     Answers<msg::Adopt, Done>,                                         //
                                     Answers<msg::Attend, Done>>;

VmActor vm_actor(const Context& context, const VmId& id);

inline Message<msg::Displace> displacement(api::Cause cause) {
  return Message<msg::Displace>::build([&](auto root) { root.setCause(cause); });
}

}  // namespace ramet
