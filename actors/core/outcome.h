// How a value or a failure passes from one thread to another. KJ's exceptions must end on the thread that
// threw them.
#pragma once

#include <kj/async.h>

#include <functional>
#include <memory>
#include <variant>

#include "ramet/schema/error.h"

namespace ramet {

template <typename Value>
using Outcome = std::variant<Failure, Value>;

// It is called once, on any thread.
template <typename Value>
using Finish = std::function<void(Outcome<Value>)>;

template <typename Value>
Value value_of(Outcome<Value> outcome) {
  if (const auto* failure = std::get_if<Failure>(&outcome)) {
    fail(failure->code, failure->message);
  }
  return std::get<Value>(std::move(outcome));
}

template <typename Work>
auto outcome_of(Work&& work) -> Outcome<decltype(work())> {
  try {
    return work();
  } catch (...) {
    return current_failure();
  }
}

// A promise on this thread's event loop, which `start` has another thread settle.
template <typename Value>
kj::Promise<Value> promise_of(const std::function<void(Finish<Value>)>& start) {
  auto pair = kj::newPromiseAndCrossThreadFulfiller<Outcome<Value>>();
  start([fulfiller = std::make_shared<decltype(pair.fulfiller)>(kj::mv(pair.fulfiller))](
            Outcome<Value> outcome) { (*fulfiller)->fulfill(std::move(outcome)); });
  return pair.promise.then([](Outcome<Value>&& outcome) { return value_of(std::move(outcome)); });
}

}  // namespace ramet
