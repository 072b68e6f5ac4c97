// A condition variable for promises on one event loop.
#pragma once

#include <kj/async.h>

#include <vector>

namespace ramet {

class Condition {
 public:
  // Resolves at the next notify().
  kj::Promise<void> wait() {
    std::erase_if(waiters_, [](auto& waiter) { return !waiter->isWaiting(); });
    auto pair = kj::newPromiseAndFulfiller<void>();
    waiters_.push_back(kj::mv(pair.fulfiller));
    return kj::mv(pair.promise);
  }

  void notify() {
    for (auto& waiter : waiters_) {
      waiter->fulfill();
    }
    waiters_.clear();
  }

 private:
  std::vector<kj::Own<kj::PromiseFulfiller<void>>> waiters_;
};

}  // namespace ramet
