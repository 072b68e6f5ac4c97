// Coroutines for work inside one actor, which reads from top to bottom and yet never blocks its mailbox. A
// task starts at once, and runs to its end whether or not anybody waits for it. If the actor ends first, the
// tasks that wait for an answer are destroyed.
#pragma once

#include <coroutine>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "ramet/actors/core/outcome.h"
#include "ramet/schema/error.h"
#include "ramet/schema/fleet.capnp.h"
#include "ramet/schema/id.h"
#include "ramet/schema/messages.capnp.h"

namespace ramet {

using fleet::Done;

template <typename Struct>
class Completer;

// A message that is yet to come, or the failure to get it. Any number of copies may wait for it.
template <typename Struct>
class Task {
 public:
  struct promise_type;

  void on_outcome(std::function<void(const Outcome<Message<Struct>>&)> listener) const {
    if (state_->outcome) {
      listener(*state_->outcome);
    } else {
      state_->listeners.push_back(std::move(listener));
    }
  }

  // Awaiting this yields the failure, if any, and doesn't throw. For cleaning up, since a handler can't
  // await.
  [[nodiscard]] auto failure() const {
    struct Awaiter : Task {
      std::optional<Failure> await_resume() const {
        const auto* failure = std::get_if<Failure>(&*this->state_->outcome);
        return failure != nullptr ? std::optional(*failure) : std::nullopt;
      }
    };
    return Awaiter{*this};
  }

  [[nodiscard]] bool await_ready() const { return state_->outcome.has_value(); }

  void await_suspend(std::coroutine_handle<> waiting) const {
    // If the listener is dropped unheard, so is the coroutine.
    const std::shared_ptr<std::coroutine_handle<>> owner(new auto(waiting),
                                                         [](std::coroutine_handle<>* handle) {
                                                           if (*handle) {
                                                             handle->destroy();
                                                           }
                                                           delete handle;
                                                         });
    on_outcome(
        [owner](const Outcome<Message<Struct>>& /*outcome*/) { std::exchange(*owner, nullptr).resume(); });
  }

  Message<Struct> await_resume() const { return value_of(*state_->outcome); }

 private:
  friend class Completer<Struct>;

  struct State {
    std::optional<Outcome<Message<Struct>>> outcome;
    std::vector<std::function<void(const Outcome<Message<Struct>>&)>> listeners;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// Gives a task its outcome.
template <typename Struct>
class Completer {
 public:
  Completer() = default;
  Completer(const Completer&) = delete;
  Completer& operator=(const Completer&) = delete;
  ~Completer() { std::exchange(task_.state_->listeners, {}); }

  [[nodiscard]] Task<Struct> task() const { return task_; }

  void complete(Outcome<Message<Struct>> outcome) {
    const auto state = task_.state_;
    const Outcome<Message<Struct>>& stored = state->outcome.emplace(std::move(outcome));
    for (const auto& listener : std::exchange(state->listeners, {})) {
      listener(stored);
    }
  }

 private:
  Task<Struct> task_;
};

template <typename Struct>
struct Task<Struct>::promise_type {
  Task get_return_object() { return completer.task(); }
  std::suspend_never initial_suspend() { return {}; }
  void return_value(Message<Struct> value) { outcome = std::move(value); }
  void unhandled_exception() { outcome = current_failure(); }

  // Listeners run here, when the coroutine's locals are gone.
  std::suspend_never final_suspend() noexcept {
    completer.complete(std::move(outcome));
    return {};
  }

  Completer<Struct> completer;
  Outcome<Message<Struct>> outcome = Failure{};
};

// Whether a task was started, and has yet to end.
template <typename Struct>
bool is_under_way(const std::optional<Task<Struct>>& task) {
  return task && !task->await_ready();
}

// Knows which of the tasks that it was shown are still under way.
class Tracker {
 public:
  template <typename Struct>
  Task<Struct> track(Task<Struct> task) {
    const auto ended = std::make_shared<Completer<Done>>();
    const auto entry = ends_.insert(ends_.end(), ended->task());
    task.on_outcome([this, entry, ended](const auto& /*outcome*/) {
      ends_.erase(entry);
      ended->complete(Message<Done>());
    });
    return task;
  }

  // Waits for those that are under way now.
  [[nodiscard]] Task<Done> drain() const {
    const std::list<Task<Done>> ends = ends_;
    for (const auto& end : ends) {
      co_await end;
    }
    co_return {};
  }

 private:
  std::list<Task<Done>> ends_;
};

// Has tasks run one at a time, in the order of their coming.
class Turns {
 public:
  static constexpr size_t kMaxWaiting = 1024;

  [[nodiscard]] bool is_busy() const { return waiting_ > 0; }

  // `work` returns a task.
  template <typename Work>
  auto run(Work work) -> decltype(work()) {
    if (waiting_ >= kMaxWaiting) {
      fail(ErrorCode::UNAVAILABLE, kMaxWaiting, " requests are waiting for this VM already; try again");
    }
    Completer<Done> turn;
    const auto previous = std::exchange(last_, turn.task());
    ++waiting_;
    if (previous) {
      co_await *previous;
    }
    const auto task = work();
    co_await task.failure();
    --waiting_;
    turn.complete(Message<Done>());
    co_return co_await task;
  }

 private:
  std::optional<Task<Done>> last_;
  size_t waiting_ = 0;
};

}  // namespace ramet
