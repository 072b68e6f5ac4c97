#include "ramet/vmm/gate.h"

#include <kj/debug.h>

namespace ramet::vmm {

std::jthread Gate::start_worker(std::function<void()> work) {
  {
    const std::lock_guard lock(mutex_);
    ++inside_;
  }
  KJ_ON_SCOPE_FAILURE(leave());
  return std::jthread([this, work = std::move(work)] {
    leave();
    work();
  });
}

bool Gate::enter() {
  std::unique_lock lock(mutex_);
  opened_.wait(lock, [this] { return state_ != State::kClosed; });
  if (state_ == State::kDismissed) {
    return false;
  }
  ++inside_;
  return true;
}

void Gate::leave() {
  std::unique_lock lock(mutex_);
  const bool last = --inside_ == 0;
  lock.unlock();
  if (last) {
    emptied_.notify_all();
  }
}

void Gate::wait_until_empty() {
  std::unique_lock lock(mutex_);
  emptied_.wait(lock, [this] { return inside_ == 0; });
}

void Gate::set(State state) {
  {
    const std::lock_guard lock(mutex_);
    state_ = state;
  }
  if (state != State::kClosed) {
    opened_.notify_all();
  }
}

}  // namespace ramet::vmm
