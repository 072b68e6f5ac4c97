#include "ramet/vmm/devices/workers.h"

#include <algorithm>
#include <system_error>
#include <utility>

namespace ramet::vmm {
namespace {

constexpr std::chrono::milliseconds kFirstDelay{1};
constexpr std::chrono::milliseconds kLongestDelay{250};
constexpr std::chrono::seconds kLongestIdleTime{10};

}  // namespace

Workers::~Workers() {
  {
    const std::lock_guard lock(mutex_);
    is_ending_ = true;
  }
  has_work_.notify_all();
}

void Workers::add(Job job) {
  {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(job));
  }
  has_work_.notify_one();
  std::ignore = staff();
}

bool Workers::staff() {
  std::unique_lock lock(mutex_);
  const size_t wanted = std::min(max_threads_, waiting_.size() + under_way_);
  const std::vector<std::thread::id> retired = std::exchange(retired_, {});
  lock.unlock();
  std::erase_if(threads_,
                [&](const std::jthread& thread) { return std::ranges::count(retired, thread.get_id()) > 0; });
  try {
    if (threads_.size() < wanted) {
      threads_.push_back(gate_.start_worker([this] { work(); }));
    }
  } catch (const std::system_error&) {
    return !threads_.empty();
  }
  return true;
}

void Workers::cancel() {
  std::unique_lock lock(mutex_);
  // A job that is under way may put itself back.
  job_ended_.wait(lock, [this] {
    waiting_.clear();
    return under_way_ == 0;
  });
}

void Workers::work() {
  for (std::chrono::milliseconds delay{};;) {
    std::unique_lock lock(mutex_);
    if (delay.count() > 0) {
      has_work_.wait_for(lock, delay, [this] { return is_ending_; });
    }
    if (!has_work_.wait_for(lock, kLongestIdleTime, [this] { return is_ending_ || !waiting_.empty(); }) ||
        is_ending_) {
      retired_.push_back(std::this_thread::get_id());
      return;
    }
    lock.unlock();
    if (!gate_.enter()) {
      return;
    }
    delay = do_next_job() ? std::chrono::milliseconds() : std::clamp(2 * delay, kFirstDelay, kLongestDelay);
    gate_.leave();
  }
}

bool Workers::do_next_job() {
  std::unique_lock lock(mutex_);
  if (waiting_.empty()) {
    return true;
  }
  Job job = std::move(waiting_.front());
  waiting_.pop_front();
  ++under_way_;
  lock.unlock();

  const bool is_done = job();

  lock.lock();
  --under_way_;
  if (!is_done) {
    waiting_.push_front(std::move(job));
  }
  job_ended_.notify_all();
  return is_done;
}

}  // namespace ramet::vmm
