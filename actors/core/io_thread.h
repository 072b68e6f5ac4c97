// The thread whose event loop has all of a node's connections, so that bytes pass between them without a
// hand-over.
#pragma once

#include <kj/async-io.h>

#include <functional>
#include <mutex>
#include <thread>

#include "ramet/schema/rpc/connection.h"
#include "ramet/storage/layers/file.h"

namespace ramet {

class IoThread {
 public:
  using Job = std::function<void(kj::AsyncIoContext&)>;

  IoThread();
  ~IoThread();

  // From any thread. The job must not throw.
  void post(Job job);

  // From any other thread. Waits for the job, and passes its exception on.
  void call(const Job& job);

 private:
  void run();

  File wake_;
  std::mutex mutex_;
  std::vector<Job> jobs_;
  bool stopping_ = false;
  std::jthread thread_;
};

// For a program that embeds a node, whose signals stay its own. After the first, the calling thread and those
// that it starts take none that comes from outside, and a write to a closed pipe only fails. The second makes
// an event loop, and undoes what KJ does to signal handlers.
void block_signals();
kj::AsyncIoContext make_event_loop();

// Resolves when any thread requests the stop.
kj::Promise<void> when_stopped(const std::stop_token& stop);

kj::Exception deadline_error(std::chrono::milliseconds limit, const std::string& what);

// Fails with `deadlineExceeded` and "<what> within <limit>" unless the promise settles in time.
template <typename Value>
kj::Promise<Value> within(kj::Timer& timer, std::chrono::milliseconds limit, std::string what,
                          kj::Promise<Value>&& promise) {
  auto expired = timer.afterDelay(to_kj(limit));
  return promise.exclusiveJoin(expired.then(
      [limit, what = std::move(what)]() -> kj::Promise<Value> { return deadline_error(limit, what); }));
}

}  // namespace ramet
