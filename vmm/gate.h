// Parks worker threads between two pieces of work, where they hold no lock, not even the allocator's. It
// starts closed.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace ramet::vmm {

class Gate {
 public:
  // A thread counts as inside until `work` begins, since its start takes locks too.
  [[nodiscard]] std::jthread start_worker(std::function<void()> work);

  // For workers. Waits while the gate is closed, and returns false when they are to end.
  [[nodiscard]] bool enter();
  void leave();

  void open() { set(State::kOpen); }
  void close() { set(State::kClosed); }
  void dismiss() { set(State::kDismissed); }
  void wait_until_empty();

 private:
  enum class State { kClosed, kOpen, kDismissed };

  void set(State state);

  std::mutex mutex_;
  std::condition_variable opened_;
  std::condition_variable emptied_;
  State state_ = State::kClosed;
  unsigned inside_ = 0;
};

}  // namespace ramet::vmm
