#pragma once

#include <condition_variable>
#include <thread>

#include "ramet/actors/services.h"
#include "ramet/storage/merge.h"

namespace ramet {

// Works off the catalog's merge hints, on a thread of its own at a low priority.
class Merger {
 public:
  // `on_merge` is called on that thread.
  Merger(Services& services, std::function<void(const storage::Merge&)> on_merge);

  // From any thread, when there are new hints.
  void wake();

 private:
  void run(const std::stop_token& stop);
  void work_off_hints(const std::stop_token& stop);

  Services& services_;
  std::function<void(const storage::Merge&)> on_merge_;
  std::mutex mutex_;
  std::condition_variable_any woken_;
  bool has_news_ = false;
  std::jthread thread_;
};

}  // namespace ramet
