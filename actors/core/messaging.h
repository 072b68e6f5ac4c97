#pragma once

#include <caf/actor_system.hpp>
#include <caf/stateful_actor.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "ramet/actors/core/task.h"
#include "ramet/actors/protocol.h"

// With protocol.h, all that depends on CAF's version: how errors are carried, and requests sent.

namespace ramet {

// Only an actor may keep its promises, so another thread sends it the deed.
struct Completion {
  std::function<void()> deliver;
};

}  // namespace ramet

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ramet::Completion)

namespace ramet {

inline caf::error to_caf(const Failure& failure) {
  // To CAF, code 0 is no error.
  return {static_cast<uint8_t>(static_cast<int>(failure.code) + 1), caf::atom("ramet"),
          caf::make_message(failure.message)};
}

inline Failure from_caf(const caf::error& error) {
  if (error.category() == caf::atom("ramet")) {
    return {static_cast<ErrorCode>(error.code() - 1), error.context().get_as<std::string>(0)};
  }
  return {ErrorCode::UNAVAILABLE, "one of Ramet's actors has ended: " + caf::to_string(error)};
}

// A request is always answered: every effect has a deadline in the hypervisor, and an actor that ends fails
// what it was asked. It gets no timeout from CAF, whose clock can't be trusted with an actor: when the
// clock's thread lets go of the last reference to one while its own queue is full, it waits for itself, and
// then every actor for it.
template <typename Reply, typename Self, typename Target, typename Request>
Task<Reply> ask(Self* self, const Target& target, const Message<Request>& request) {
  auto completer = std::make_shared<Completer<Reply>>();
  self->request(target, caf::infinite, request)
      .then([completer](const Message<Reply>& reply) { completer->complete(reply); },
            [completer](caf::error& error) { completer->complete(from_caf(error)); });
  return completer->task();
}

template <typename Reply>
void deliver(caf::typed_response_promise<Message<Reply>> promise, const Outcome<Reply>& outcome) {
  if (const auto* failure = std::get_if<Failure>(&outcome)) {
    promise.deliver(to_caf(*failure));
  } else {
    promise.deliver(std::get<Message<Reply>>(outcome));
  }
}

// The handler that passes a request to a coroutine of `state`, and answers with its outcome.
template <typename Self, typename State, typename Request, typename Reply>
auto route(Self* self, const std::shared_ptr<State>& state, Task<Reply> (State::*method)(Message<Request>)) {
  return [self, state, method](const Message<Request>& request) {
    auto promise = self->template make_response_promise<Message<Reply>>();
    // The listener keeps the state alive for as long as the coroutine.
    (*state.*method)(request).on_outcome(
        [promise, state](const Outcome<Reply>& outcome) { deliver(promise, outcome); });
    return promise;
  };
}

}  // namespace ramet
