#include "ramet/actors/host/merger.h"

#include <sys/resource.h>

#include <algorithm>

#include "ramet/schema/error.h"
#include "ramet/storage/catalog/changes/snapshots.h"

namespace ramet {

using storage::Durability;
using storage::Transaction;

Merger::Merger(Services& services, Listener on_merge)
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
  constexpr std::chrono::seconds kRetryPause{5};
  const auto has_news = [this] { return has_news_; };
  while (!stop.stop_requested()) {
    const bool is_woken = postponed_.empty() ? woken_.wait(lock, stop, has_news)
                                             : woken_.wait_for(lock, stop, kRetryPause, has_news);
    has_news_ = false;
    lock.unlock();
    try {
      if (!is_woken) {
        restore_postponed();
      }
      work_off_hints(stop);
    } catch (...) {
      services_.log->warn("layers are not being merged: {}", current_failure().message);
    }
    lock.lock();
    services_.merging = has_news_;
  }
}

std::vector<VmId> Merger::users_of(records::Layer::Reader layer) const {
  const storage::Catalog::View now(services_.catalog);
  std::map<std::string, bool> known;  // Forks have the same chains.
  const auto is_in_chain = [&](const std::string& top) {
    if (!known.contains(top)) {
      known[top] = std::ranges::any_of(now.chain(top),
                                       [&](const auto& each) { return each->getId() == layer.getId(); });
    }
    return known[top];
  };
  std::vector<VmId> users;
  for (const VmId& vm : services_.admission.vms(view(layer.getTenant()))) {
    const auto record = now.find_vm(vm);
    if (record && (is_in_chain((*record)->getDisk()) ||
                   ((*record)->getSnapshot().size() > 0 &&
                    is_in_chain(now.base_memory(SnapshotId((*record)->getSnapshot())))))) {
      users.push_back(vm);
    }
  }
  return users;
}

void Merger::restore_postponed() {
  for (const LayerId& hint : std::exchange(postponed_, {})) {
    services_.catalog.commit(Durability::kDeferred,
                             [&](Transaction& transaction) { storage::hint_merge(transaction, hint); });
  }
}

void Merger::work_off_hints(const std::stop_token& stop) {
  storage::Catalog& catalog = services_.catalog;
  for (auto hint = catalog.next_merge_hint(); hint && !stop.stop_requested();
       hint = catalog.next_merge_hint()) {
    // First, so that a hint that comes meanwhile stays. A merge that fails waits for its chain's next change.
    catalog.commit(Durability::kDeferred,
                   [&](Transaction& transaction) { storage::drop_merge_hint(transaction, *hint); });
    try {
      const auto claim_space = [this](uint64_t bytes) {
        return services_.disk.claim("the merged layer", bytes);
      };
      if (const auto merged = storage::merge_near(catalog, *hint, claim_space, stop)) {
        on_merge_(users_of(**merged));
      }
    } catch (...) {
      if (stop.stop_requested()) {
        catalog.commit(Durability::kDeferred,
                       [&](Transaction& transaction) { storage::hint_merge(transaction, *hint); });
      } else if (current_failure().code == ErrorCode::NO_CAPACITY) {
        postponed_.insert(*hint);
      } else {
        services_.log->warn("{} was not merged: {}", hint->str(), current_failure().message);
      }
    }
  }
}

}  // namespace ramet
