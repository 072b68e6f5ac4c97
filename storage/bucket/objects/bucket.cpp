#include "ramet/storage/bucket/objects/bucket.h"

#include <sys/resource.h>

#include <mutex>
#include <thread>

namespace ramet::storage {

void fail_as_missing_object(const std::string& name) {
  fail(ErrorCode::CORRUPT, "the bucket's object ", name, " is missing");
}

void Bucket::put(const std::string& name, Bytes content) {
  const std::string object = key_.seal(name, content);
  store_->put(name, bytes_of(std::string_view(object)));
  sent_bytes_ += object.size();
}

std::optional<std::string> Bucket::find(const std::string& name) {
  std::optional<std::string> object = store_->get(name);
  if (!object) {
    return std::nullopt;
  }
  fetched_bytes_ += object->size();
  return key_.open(name, std::move(*object));
}

std::string Bucket::get(const std::string& name) {
  std::optional<std::string> content = find(name);
  if (!content) {
    fail_as_missing_object(name);
  }
  return std::move(*content);
}

std::vector<std::string> Bucket::names(const std::string& prefix) {
  std::vector<std::string> found;
  list(prefix, [&](const std::string& name) { found.push_back(name); });
  return found;
}

void Bucket::for_each(size_t count, const std::function<void(size_t)>& job, Urgency urgency) const {
  constexpr int kBackgroundNiceness = 10;
  if (width_ == 1 || (count == 1 && urgency == Urgency::kAwaited)) {
    for (size_t index = 0; index < count; ++index) {
      job(index);
    }
    return;
  }
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::optional<Failure> failure;
  const auto work = [&] {
    if (urgency == Urgency::kBackground) {
      ::setpriority(PRIO_PROCESS, 0, kBackgroundNiceness);
    }
    try {
      for (size_t index = next++; index < count; index = next++) {
        job(index);
      }
    } catch (...) {
      next = count;
      const std::lock_guard lock(mutex);
      failure = failure.value_or(current_failure());
    }
  };
  for (std::vector<std::jthread> workers; workers.size() < std::min(count, width_);) {
    workers.emplace_back(work);
  }
  if (failure) {
    fail(failure->code, failure->message);
  }
}

}  // namespace ramet::storage
