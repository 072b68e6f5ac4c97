// With protocol.h, all that depends on CAF's version: how errors are carried, and requests sent and answered.
#pragma once

#include <caf/actor_system.hpp>
#include <caf/stateful_actor.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "ramet/actors/core/task.h"
#include "ramet/actors/protocol.h"

namespace ramet {

caf::error to_caf(const Failure& failure);
Failure from_caf(const caf::error& error);

// Only an actor may touch its state and keep its promises. Any thread may call the result, once, to have the
// actor run `then`. Until then it keeps the actor alive.
std::function<void()> callback_in(caf::scheduled_actor* self, std::function<void()> then);

// A task of this actor's, whose outcome `start` has another thread supply.
template <typename Reply>
Task<Reply> task_of(caf::scheduled_actor* self, const std::function<void(Finish<Message<Reply>>)>& start) {
  const auto completer = std::make_shared<Completer<Reply>>();
  const auto outcome = std::make_shared<Outcome<Message<Reply>>>();
  const auto resume = callback_in(self, [completer, outcome] { completer->complete(*outcome); });
  start([outcome, resume](Outcome<Message<Reply>> arrived) {
    *outcome = std::move(arrived);
    resume();
  });
  return completer->task();
}

// A request is always answered: every effect has a deadline, and an actor that ends fails what it was asked.
// It gets no timeout from CAF, whose clock can't be trusted with an actor: when the clock's thread lets go of
// the last reference to one while its own queue is full, it waits for itself, and then every actor for it.
template <typename Reply, typename Self, typename Target, typename Request>
Task<Reply> ask(Self* self, const Target& target, const Message<Request>& request) {
  auto completer = std::make_shared<Completer<Reply>>();
  self->request(target, caf::infinite, request)
      .then([completer](const Message<Reply>& reply) { completer->complete(reply); },
            [completer](caf::error& error) { completer->complete(from_caf(error)); });
  return completer->task();
}

template <typename Value>
void deliver(caf::typed_response_promise<Value> promise, const Outcome<Value>& outcome) {
  if (const auto* failure = std::get_if<Failure>(&outcome)) {
    promise.deliver(to_caf(*failure));
  } else {
    promise.deliver(std::get<Value>(outcome));
  }
}

// The handler that passes a request to a coroutine `handle` of `state`, and answers with its outcome.
template <typename Request, typename Self, typename State>
auto handler_for(Self* self, const std::shared_ptr<State>& state) {
  return [self, state](const Message<Request>& request) {
    const auto task = state->handle(request);
    using Reply = decltype(task.await_resume());
    auto promise = self->template make_response_promise<Reply>();
    // The listener keeps the state alive for as long as the coroutine.
    task.on_outcome([promise, state](const Outcome<Reply>& outcome) { deliver(promise, outcome); });
    return promise;
  };
}

// Such a handler for each line of a protocol, and then any others.
template <typename Self, typename State, typename... Requests, typename... Replies, typename... Others>
typename Self::behavior_type handlers_for(caf::detail::type_list<Answers<Requests, Replies>...> /*protocol*/,
                                          Self* self, const std::shared_ptr<State>& state, Others... others) {
  return {handler_for<Requests>(self, state)..., others...};
}

// A thread of ours that has used CAF keeps a reference to its logger, for which the system's end would wait.
inline void leave_caf() {
  caf::logger::set_current_actor_system(nullptr);
}

}  // namespace ramet
