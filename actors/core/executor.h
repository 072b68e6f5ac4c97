// Runs a node's blocking work, so that neither its I/O thread nor its actors wait for it. Any thread may use
// it.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "ramet/actors/core/outcome.h"

namespace ramet {

// Each but the last two runs its jobs one at a time and in order, and none waits for another.
enum class Queue {
  kCommits,   // Also what must be in order with them.
  kVmFiles,   // The sockets and empty layers of VMs that start and end.
  kBulk,      // Long reads and writes.
  kMetrics,   // Anyone may ask for these, so they take no other work's place.
  kFetches,   // From the bucket, up to Executor::kMaxFetches at once.
  kParallel,  // Up to Executor::kMaxParallelJobs at once.
};

class Executor {
 public:
  // It exceeds the exports and imports that may run, since those wait for jobs of their own.
  static constexpr size_t kMaxParallelJobs = 128;
  static constexpr size_t kMaxFetches = 4;

  Executor() = default;
  Executor(const Executor&) = delete;
  ~Executor();

  // The job must not throw.
  void post(Queue queue, std::function<void()> job);

  // For a thread that has an event loop. The work is done even if the promise is dropped. What it holds, such
  // as a socket, is let go before the promise resolves.
  template <typename Work>
  auto run(Queue queue, Work work) -> kj::Promise<decltype(work())> {
    using Value = decltype(work());
    if constexpr (std::is_void_v<Value>) {
      return run(queue,
                 [work = std::move(work)]() mutable {
                   work();
                   return std::monostate();
                 })
          .ignoreResult();
    } else {
      return promise_of<Value>([&](const Finish<Value>& finish) {
        post(queue, [finish, held = std::function<Value()>(std::move(work))]() mutable {
          auto outcome = outcome_of(std::exchange(held, nullptr));
          finish(std::move(outcome));
        });
      });
    }
  }

  // Waits until no job is left.
  void drain();

 private:
  struct Line {
    std::deque<std::function<void()>> waiting;
    size_t workers = 0;
  };

  using Threads = std::list<std::jthread>;

  void work(const std::stop_token& stop, Threads::iterator own);

  std::mutex mutex_;
  std::condition_variable_any wanted_;
  std::condition_variable drained_;
  std::array<Line, static_cast<size_t>(Queue::kParallel) + 1> lines_;
  std::deque<Line*> unclaimed_;  // One entry for each worker that a line is yet to get.
  size_t busy_threads_ = 0;
  Threads threads_;
  std::jthread last_retired_;  // A thread can't join itself, so the next that retires does that.
};

}  // namespace ramet
