#include "ramet/actors/node/lifetimes.h"

#include "ramet/actors/vm/vm_actor.h"

namespace ramet {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxEndingAtOnce = 64;

// Timers don't follow the wall clock when that is set.
constexpr std::chrono::nanoseconds kLongestSleep = 1min;

// A VM that is just being handed over, or can't be suspended, is asked again after this.
constexpr auto kRetryPause = 1s;

}  // namespace

void Lifetimes::review() {
  const int64_t now = unix_nanos_now();
  // One more than can be ending, so that the last is either due or the next alarm.
  for (const auto& [end_nanos, vm] : catalog().first_lifetime_ends(ending_.size() + 1)) {
    if (end_nanos > now) {
      if (alarms_.empty() || end_nanos < *alarms_.begin()) {
        review_at(std::min(end_nanos, now + kLongestSleep.count()));
      }
      return;
    }
    if (ending_.size() < kMaxEndingAtOnce && ending_.insert(vm).second) {
      end(vm);
      review();
      return;
    }
  }
}

Task<Done> Lifetimes::end(VmId vm) {
  const auto ending = ask(vm_actor(context(), vm), Message<msg::Expire>());
  if (const auto failure = co_await ending.failure(); failure && catalog().find_vm(vm)) {
    log().warn("the lifetime of {} is over, and it has not ended yet: {}", vm.str(), failure->message);
    co_await sleep(kRetryPause);
  }
  ending_.erase(vm);
  review();
  co_return {};
}

Task<Done> Lifetimes::review_at(int64_t unix_nanos) {
  const auto alarm = alarms_.insert(unix_nanos);
  co_await sleep(std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::nanoseconds(std::max<int64_t>(unix_nanos - unix_nanos_now(), 0))));
  alarms_.erase(alarm);
  review();
  co_return {};
}

}  // namespace ramet
