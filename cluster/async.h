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
class Async;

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

}  // namespace detail

// A promise that is written as a coroutine, which KJ has only in later releases. It runs at once up to its
// first wait, and dropping the promise destroys it where it waits. Its parameters are to be values, or to
// outlive it.
template <typename Value>
class Async : public kj::Promise<Value> {
 public:
  struct promise_type;

  // GCC 12 crashes on a coroutine whose result has a destructor that may throw, as KJ's have.
  ~Async() noexcept {}  // NOLINT(modernize-use-equals-default)
  Async(Async&&) noexcept = default;

 private:
  using Handle = std::coroutine_handle<promise_type>;

  explicit Async(Handle handle)
      : kj::Promise<Value>(kj::evalLater([handle] { return drive(handle); }).attach(kj::defer([handle] {
          handle.promise().awaited = nullptr;
          handle.destroy();
        }))) {}

  static kj::Promise<Value> drive(Handle handle) {
    if (handle.done()) {
      return kj::evalLater([handle] { return handle.promise().take(); });
    }
    return handle.promise().awaited.then([handle] {
      handle.resume();
      return drive(handle);
    });
  }
};

template <typename Value>
struct Async<Value>::promise_type : detail::Returns<Value> {
  promise_type() : awaited(nullptr) {}  // GCC 12 crashes on a default member initializer here, too.

  Async get_return_object() { return Async(Handle::from_promise(*this)); }
  static std::suspend_never initial_suspend() { return {}; }
  static std::suspend_always final_suspend() noexcept { return {}; }
  void unhandled_exception() { this->failure.emplace(to_exception(current_failure())); }

  template <typename Other>
  detail::Awaiter<Other> await_transform(kj::Promise<Other>&& promise) {
    return detail::Awaiter<Other>(kj::mv(promise));
  }

  kj::Promise<void> awaited;
};

// Yields the failure, if any. For cleaning up, since a handler can't wait.
inline kj::Promise<std::optional<Failure>> failure_in(kj::Promise<void>&& promise) {
  return promise.then([] { return std::optional<Failure>(); },
                      [](kj::Exception&& exception) { return std::optional(to_failure(exception)); });
}

}  // namespace ramet
