#include "ramet/actors/host/merger.h"

#include <sys/resource.h>

#include "ramet/schema/error.h"

namespace ramet {

using storage::Durability;
using storage::Transaction;

Merger::Merger(Services& services, std::function<void(const storage::Merge&)> on_merge)
    : services_(services),
      on_merge_(std::move(on_merge)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Merger::wake() {
  const std::lock_guard lock(mutex_);
  has_news_ = true;
  services_.merging = true;
  woken_.notify_one();
}

void Merger::run(const std::stop_token& stop) {
  constexpr int kBackgroundNiceness = 10;
  ::setpriority(PRIO_PROCESS, 0, kBackgroundNiceness);
  std::unique_lock lock(mutex_);
  while (woken_.wait(lock, stop, [this] { return has_news_; })) {
    has_news_ = false;
    lock.unlock();
    try {
      work_off_hints(stop);
    } catch (...) {
      services_.log->warn("layers are not being merged: {}", current_failure().message);
    }
    lock.lock();
    services_.merging = has_news_;
  }
}

void Merger::work_off_hints(const std::stop_token& stop) {
  storage::Catalog& catalog = services_.catalog;
  for (auto hint = catalog.next_merge_hint(); hint && !stop.stop_requested();
       hint = catalog.next_merge_hint()) {
    // First, so that a hint that comes meanwhile stays. A merge that fails waits for its chain's next change.
    catalog.commit(Durability::kDeferred,
                   [&](Transaction& transaction) { transaction.drop_merge_hint(*hint); });
    try {
      if (const auto merge = storage::merge_near(catalog, *hint, stop)) {
        on_merge_(*merge);
      }
    } catch (...) {
      if (stop.stop_requested()) {
        catalog.commit(Durability::kDeferred,
                       [&](Transaction& transaction) { transaction.hint_merge(*hint); });
      } else {
        services_.log->warn("{} was not merged: {}", hint->str(), current_failure().message);
      }
    }
  }
}

}  // namespace ramet
