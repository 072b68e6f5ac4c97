// Works off the catalog's merge hints, on a thread of its own at a low priority.
#pragma once

#include <condition_variable>
#include <set>
#include <thread>

#include "ramet/actors/core/services.h"
#include "ramet/storage/catalog/merge.h"

namespace ramet {

class Merger {
 public:
  // Is called on that thread, with the running VMs that may still have the replaced files open.
  using Listener = std::function<void(const std::vector<VmId>&)>;

  Merger(Services& services, Listener on_merge);

  // From any thread, when there are new hints.
  void wake();

 private:
  void run(const std::stop_token& stop);
  void work_off_hints(const std::stop_token& stop);
  void restore_postponed();
  [[nodiscard]] std::vector<VmId> users_of(records::Layer::Reader layer) const;

  Services& services_;
  Listener on_merge_;
  std::mutex mutex_;
  std::condition_variable_any woken_;
  bool has_news_ = false;
  std::set<LayerId> postponed_;  // For lack of room. Only its thread uses this.
  std::jthread thread_;
};

}  // namespace ramet
