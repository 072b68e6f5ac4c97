// A promise that is written as a coroutine, which KJ has only in later releases. It runs at once up to its
// first wait, and dropping the promise destroys it where it waits. Its parameters are to be values, or to
// outlive it.
//
// GCC 12 to 14 crash on coroutines that use KJ's types, whose destructors may throw, unless the result has no
// destructor. So this refers to a promise inside the coroutine, which the caller must take.
#pragma once

#include <kj/async.h>

#include <coroutine>
#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "ramet/schema/error.h"

namespace ramet {

template <typename Value>
using Async = kj::Promise<Value>&&;

namespace detail {

// What has come of a promise, or of a coroutine.
template <typename Value>
struct Result {
  std::optional<std::conditional_t<std::is_void_v<Value>, std::monostate, Value>> value;
  std::optional<kj::Exception> failure;

  Value take() {
    if (failure) {
      kj::throwFatalException(kj::mv(*failure));
    }
    return static_cast<Value>(std::move(value).value());  // NOLINT(bugprone-unchecked-optional-access)
  }
};

template <typename Value>
struct Returns : Result<Value> {
  void return_value(Value returned) { this->value.emplace(std::move(returned)); }
};

template <>
struct Returns<void> : Result<void> {
  void return_void() { value.emplace(); }
};

template <typename Value>
struct Awaiter : Result<Value> {
  explicit Awaiter(kj::Promise<Value>&& awaited) : promise(kj::mv(awaited)) {}

  [[nodiscard]] bool await_ready() const { return false; }
  Value await_resume() { return this->take(); }

  template <typename Handle>
  void await_suspend(Handle waiting) {
    const auto keep_failure = [this](kj::Exception&& exception) { this->failure.emplace(kj::mv(exception)); };
    if constexpr (std::is_void_v<Value>) {
      waiting.promise().awaited = promise.then([this] { this->value.emplace(); }, kj::cp(keep_failure));
    } else {
      waiting.promise().awaited = promise.then(
          [this](Value&& arrived) { this->value.emplace(kj::mv(arrived)); }, kj::cp(keep_failure));
    }
  }

  kj::Promise<Value> promise;
};

template <typename Value>
class Coroutine : public Returns<Value> {
 public:
  struct Offer {
    operator Async<Value>() const { return kj::mv(*promise); }

    kj::Promise<Value>* promise;
  };

  Coroutine() : awaited(nullptr), offered_(nullptr) {}  // GCC 12 crashes on default member initializers here.

  Offer get_return_object() {
    const Handle handle = Handle::from_promise(*this);
    offered_ = kj::evalLater([handle] { return drive(handle); }).attach(kj::defer([handle] {
      handle.promise().awaited = nullptr;
      handle.destroy();
    }));
    return {&offered_};
  }

  static std::suspend_never initial_suspend() { return {}; }
  static std::suspend_always final_suspend() noexcept { return {}; }
  void unhandled_exception() { this->failure.emplace(to_exception(current_failure())); }

  template <typename Other>
  Awaiter<Other> await_transform(kj::Promise<Other>&& promise) {
    return Awaiter<Other>(kj::mv(promise));
  }

  kj::Promise<void> awaited;

 private:
  using Handle = std::coroutine_handle<Coroutine>;

  static kj::Promise<Value> drive(Handle handle) {
    if (handle.done()) {
      return kj::evalLater([handle] { return handle.promise().take(); });
    }
    return handle.promise().awaited.then([handle] {
      handle.resume();
      return drive(handle);
    });
  }

  kj::Promise<Value> offered_;
};

}  // namespace detail

// Yields the failure, if any. For cleaning up, since a handler can't wait.
inline kj::Promise<std::optional<Failure>> failure_in(kj::Promise<void>&& promise) {
  return promise.then([] { return std::optional<Failure>(); },
                      [](kj::Exception&& exception) { return std::optional(to_failure(exception)); });
}

}  // namespace ramet

template <typename Value, typename... Parameters>
struct std::coroutine_traits<ramet::Async<Value>, Parameters...> {
  using promise_type = ramet::detail::Coroutine<Value>;
};
