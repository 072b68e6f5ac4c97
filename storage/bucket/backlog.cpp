#include "ramet/storage/bucket/backlog.h"

#include <algorithm>
#include <utility>

namespace ramet::storage {
namespace {

using namespace std::chrono_literals;

constexpr auto kRetryPause = 10s;

}  // namespace

void Backlog::add(const std::set<std::string>& subjects) {
  const std::lock_guard lock(mutex_);
  ++last_change_;
  for (const std::string& subject : subjects) {
    Item& item = items_.try_emplace(subject, Item{last_change_, 0, Clock::now()}).first->second;
    item.last_change = last_change_;
    item.last_changed = Clock::now();
    item.not_before = {};
  }
}

uint64_t Backlog::last_change() const {
  const std::lock_guard lock(mutex_);
  return last_change_;
}

std::vector<std::string> Backlog::due() const {
  std::vector<std::pair<uint64_t, std::string>> found;
  {
    const std::lock_guard lock(mutex_);
    const auto now = Clock::now();
    for (const auto& [subject, item] : items_) {
      if (item.not_before <= now) {
        found.emplace_back(item.first_change, subject);
      }
    }
  }
  std::ranges::sort(found);
  std::vector<std::string> subjects;
  std::ranges::transform(found, std::back_inserter(subjects),
                         [](auto& each) { return std::move(each.second); });
  return subjects;
}

std::vector<std::string> Backlog::stalled(std::chrono::seconds time) const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> subjects;
  for (const auto& [subject, item] : items_) {
    if (item.stalled_since && !item.failure && *item.stalled_since + time <= Clock::now()) {
      subjects.push_back(subject);
    }
  }
  return subjects;
}

bool Backlog::has_changed_since(const std::string& subject, uint64_t change) const {
  const std::lock_guard lock(mutex_);
  const auto found = items_.find(subject);
  return found != items_.end() && found->second.last_change > change;
}

Backlog::Summary Backlog::summary() const {
  const std::lock_guard lock(mutex_);
  Summary summary{items_.size(), {}, ""};
  const auto now = Clock::now();
  for (const auto& [subject, item] : items_) {
    summary.lag = std::max(summary.lag, now - item.since);
    if (item.failure && summary.problem.empty()) {
      summary.problem = item.failure->message;
    }
  }
  return summary;
}

void Backlog::settle(const std::map<std::string, uint64_t>& changes) {
  std::unique_lock lock(mutex_);
  for (const auto& [subject, change] : changes) {
    const auto found = items_.find(subject);
    if (found != items_.end() && found->second.last_change <= change) {
      items_.erase(found);
    } else if (found != items_.end()) {
      const Item& item = found->second;
      found->second = {std::max(item.first_change, change + 1), item.last_change, item.last_changed,
                       item.last_changed};
    }
  }
  answer(std::move(lock));
}

void Backlog::note_failure(const std::string& subject, const Failure& failure) {
  std::unique_lock lock(mutex_);
  if (const auto found = items_.find(subject); found != items_.end()) {
    found->second.failure = {failure.code, concat(subject, " is not in the bucket: ", failure.message)};
    found->second.not_before = Clock::now() + kRetryPause;
    found->second.stalled_since.reset();
  }
  answer(std::move(lock));
}

void Backlog::set_stalled(const std::string& subject, bool is_stalled) {
  const std::lock_guard lock(mutex_);
  if (const auto found = items_.find(subject); found != items_.end()) {
    Item& item = found->second;
    item.stalled_since = is_stalled ? std::optional(item.stalled_since.value_or(Clock::now())) : std::nullopt;
    item.failure = is_stalled ? std::nullopt : item.failure;
  }
}

void Backlog::await(std::string subject, Done done) {
  std::unique_lock lock(mutex_);
  // What has failed gets another try.
  for (auto item = subject.empty() ? items_.begin() : items_.find(subject); item != items_.end();
       item = subject.empty() ? std::next(item) : items_.end()) {
    item->second.failure.reset();
    item->second.not_before = {};
  }
  waiters_.push_back({std::move(subject), last_change_, std::move(done)});
  answer(std::move(lock));
}

void Backlog::fail_all(const Failure& failure) {
  std::unique_lock lock(mutex_);
  const std::list<Waiter> waiters = std::exchange(waiters_, {});
  lock.unlock();
  for (const Waiter& waiter : waiters) {
    waiter.done(failure);
  }
}

void Backlog::answer(std::unique_lock<std::mutex> lock) {
  std::vector<std::pair<Done, std::optional<Failure>>> answers;
  std::erase_if(waiters_, [&](Waiter& waiter) {
    // One that waits for all hears of a failure only when the rest is sent.
    std::optional<Failure> failure;
    for (auto item = waiter.subject.empty() ? items_.begin() : items_.find(waiter.subject);
         item != items_.end(); item = waiter.subject.empty() ? std::next(item) : items_.end()) {
      if (item->second.first_change > waiter.change) {
        continue;
      }
      if (!item->second.failure) {
        return false;
      }
      failure = item->second.failure;
    }
    answers.emplace_back(std::move(waiter.done), failure);
    return true;
  });
  lock.unlock();
  for (const auto& [done, failure] : answers) {
    done(failure);
  }
}

}  // namespace ramet::storage
