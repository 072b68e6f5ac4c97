// Requests that wake their VM. They are for the I/O thread.
#pragma once

#include "ramet/actors/guest/ports.h"
#include "ramet/actors/node/runtime.h"

namespace ramet {

// A VM that is awake needs no word with the actors. `use` is called with no turn of the event loop after the
// check, so the VM can't doze off between the two.
kj::Promise<void> when_awake(Runtime& runtime, const VmId& vm, const std::function<kj::Promise<void>()>& use);

// Answers a call that has an `output`, with an `input` and a `stream`.
template <typename Context>
kj::Promise<void> answer_with_port(Runtime& runtime, const VmId& vm, uint16_t port, Context context) {
  return when_awake(runtime, vm, [=, &runtime]() mutable {
    return open_guest_port(runtime.host().vmms.agent(vm), port, context.getParams().getOutput())
        .then(
            [context](GuestPort opened) mutable -> kj::Promise<void> {
              context.getResults().setInput(kj::mv(opened.input));
              context.getResults().setStream(kj::mv(opened.stream));
              return kj::READY_NOW;
            },
            [=, &runtime](kj::Exception&& failure) -> kj::Promise<void> {
              // A suspension has come in between, and no byte was sent yet.
              if (!runtime.host().vmms.is_awake(vm)) {
                return answer_with_port(runtime, vm, port, context);
              }
              return kj::mv(failure);
            });
  });
}

}  // namespace ramet
