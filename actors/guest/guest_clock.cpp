#include "ramet/actors/guest/guest_clock.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "ramet/schema/id.h"

namespace ramet {
namespace {

using Agent = agent::Agent::Client;

// A clock that was set is wrong by at most the time that its call took.
constexpr int64_t kToleranceNanos = 100'000'000;
constexpr unsigned kAttempts = 5;

// A guest's clock drifts by some milliseconds in this time, and Linux can slew it by 30.
constexpr auto kInterval = 1 * kj::MINUTES;

// A clock that is further off has been set on purpose.
constexpr int64_t kMaxDriftNanos = 2'000'000'000;

// Older agents can only make their clock jump, so they are asked for that seldom.
constexpr uint32_t kFirstVersionThatSlews = 4;
constexpr auto kIntervalOfJumps = 1 * kj::HOURS;

int64_t steady_nanos_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// It changes only when the host's wall clock is set, or the host has slept.
int64_t unix_nanos_of_boot() {
  return unix_nanos_now() - steady_nanos_now();
}

Async<void> correct_drift(Agent agent) {
  const int64_t before = unix_nanos_now();
  auto reading = agent.readClockRequest();
  const auto answer = co_await reading.send();
  const int64_t after = unix_nanos_now();
  const int64_t guest = answer.getUnixNanos();
  if (after < before || guest < before - kMaxDriftNanos || guest > after + kMaxDriftNanos) {
    co_return;
  }
  // The guest read its clock at some time in between, so a slow answer can't make a right clock wrong.
  auto slewing = agent.slewClockRequest();
  slewing.setNanos(std::clamp(guest, before, after) - guest);
  co_await slewing.send();
}

}  // namespace

Async<void> set_guest_clock(Agent agent) {
  for (unsigned attempt = 0; attempt < kAttempts; ++attempt) {
    const int64_t sent = steady_nanos_now();
    auto request = agent.setClockRequest();
    request.setUnixNanos(unix_nanos_now());
    co_await request.send();
    if (steady_nanos_now() - sent <= kToleranceNanos) {
      break;
    }
  }
}

Async<void> keep_guest_clock(kj::Timer& timer, Agent agent, uint32_t version) {
  const bool slews = version >= kFirstVersionThatSlews;
  for (int64_t boot = unix_nanos_of_boot();;) {
    co_await timer.afterDelay(slews ? kInterval : kIntervalOfJumps);
    const int64_t earlier_boot = std::exchange(boot, unix_nanos_of_boot());
    const bool host_has_jumped = std::abs(boot - earlier_boot) > kToleranceNanos;
    auto correcting = slews && !host_has_jumped ? correct_drift(agent) : set_guest_clock(agent);
    co_await kj::mv(correcting);
  }
}

}  // namespace ramet
