#include "ramet/actors/core/executor.h"

#include "ramet/actors/core/io_thread.h"

namespace ramet {

// A thread that has had no job for so long ends, so that a burst leaves nothing behind.
constexpr std::chrono::seconds kThreadPatience(2);

Executor::~Executor() {
  drain();
  const std::lock_guard lock(mutex_);
  for (std::jthread& thread : threads_) {
    thread.request_stop();
  }
}

void Executor::post(Queue queue, std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  Line& line = lines_.at(static_cast<size_t>(queue));
  line.waiting.push_back(std::move(job));
  if (line.workers == (queue == Queue::kParallel  ? kMaxParallelJobs
                       : queue == Queue::kFetches ? kMaxFetches
                                                  : 1)) {
    return;
  }
  if (busy_threads_ + unclaimed_.size() == threads_.size()) {
    Threads added(1);
    added.front() =
        std::jthread([this, own = added.begin()](const std::stop_token& stop) { work(stop, own); });
    threads_.splice(threads_.end(), added);
  }
  ++line.workers;
  unclaimed_.push_back(&line);
  wanted_.notify_one();
}

void Executor::drain() {
  std::unique_lock lock(mutex_);
  drained_.wait(lock, [this] { return busy_threads_ == 0 && unclaimed_.empty(); });
}

void Executor::work(const std::stop_token& stop, Threads::iterator own) {
  block_signals();
  std::unique_lock lock(mutex_);
  while (wanted_.wait_for(lock, stop, kThreadPatience, [this] { return !unclaimed_.empty(); })) {
    Line& line = *unclaimed_.front();
    unclaimed_.pop_front();
    ++busy_threads_;
    while (!line.waiting.empty()) {
      std::function<void()> job = std::move(line.waiting.front());
      line.waiting.pop_front();
      lock.unlock();
      std::exchange(job, nullptr)();
      lock.lock();
    }
    --line.workers;
    --busy_threads_;
    drained_.notify_all();
  }
  if (!stop.stop_requested()) {
    const std::jthread earlier = std::exchange(last_retired_, std::move(*own));
    threads_.erase(own);
    lock.unlock();
  }
}

}  // namespace ramet
