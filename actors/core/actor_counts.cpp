#include "ramet/actors/core/actor_counts.h"

namespace ramet {

ActorCounts::Entry ActorCounts::enter(const char* kind) {
  const std::lock_guard entering(mutex_);
  uint32_t& count = ++counts_[kind];
  ++total_;
  return {nullptr, [this, &count](void* /*nothing*/) {
            const std::lock_guard leaving(mutex_);
            --count;
            if (--total_ == 0) {
              emptied_.notify_all();
            }
          }};
}

std::map<std::string, uint32_t> ActorCounts::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

void ActorCounts::await_none() const {
  std::unique_lock lock(mutex_);
  emptied_.wait(lock, [this] { return total_ == 0; });
}

}  // namespace ramet
