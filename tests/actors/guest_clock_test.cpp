#include <thread>

#include "ramet/actors/guest/guest_clock.h"
#include "ramet/schema/id.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

constexpr int64_t kMillisecond = 1'000'000;

struct GuestClock {
  int64_t lead_nanos = 0;
  std::chrono::milliseconds delay{};  // Of each answer.
  std::vector<int64_t> slews;
  int jumps = 0;
};

class ClockAgent final : public agent::Agent::Server {
 public:
  explicit ClockAgent(GuestClock& clock) : clock_(clock) {}

 private:
  kj::Promise<void> setClock(SetClockContext /*context*/) override {
    ++clock_.jumps;
    return kj::READY_NOW;
  }

  kj::Promise<void> readClock(ReadClockContext context) override {
    context.getResults().setUnixNanos(unix_nanos_now() + clock_.lead_nanos);
    std::this_thread::sleep_for(clock_.delay);
    return kj::READY_NOW;
  }

  kj::Promise<void> slewClock(SlewClockContext context) override {
    clock_.slews.push_back(context.getParams().getNanos());
    return kj::READY_NOW;
  }

  GuestClock& clock_;
};

struct KeptClock {
  explicit KeptClock(uint32_t version = agent::PROTOCOL_VERSION)
      : keeping(keep_guest_clock(timer, kj::heap<ClockAgent>(clock), version).eagerlyEvaluate(nullptr)) {}

  void pass(kj::Duration time) {
    scope.poll();
    timer.advanceTo(timer.now() + time);
    scope.poll();
  }

  kj::EventLoop loop;
  kj::WaitScope scope{loop};
  kj::TimerImpl timer{kj::origin<kj::TimePoint>()};
  GuestClock clock;
  kj::Promise<void> keeping;
};

TEST_CASE("A running guest's clock is slewed toward the host's every minute, and never past it") {
  KeptClock kept;
  for (const int64_t lead : {1500 * kMillisecond, -1500 * kMillisecond}) {
    kept.clock.lead_nanos = lead;
    kept.clock.slews.clear();
    kept.pass(1 * kj::MINUTES);
    REQUIRE(kept.clock.slews.size() == 1);
    CHECK(kept.clock.slews[0] * (lead > 0 ? 1 : -1) < 0);
    CHECK(std::abs(kept.clock.slews[0]) <= std::abs(lead));
  }
  CHECK(kept.clock.jumps == 0);
}

TEST_CASE("A slow answer makes no right clock wrong") {
  KeptClock kept;
  kept.clock.delay = std::chrono::milliseconds(20);
  kept.pass(1 * kj::MINUTES);
  CHECK(kept.clock.slews == std::vector<int64_t>{0});
}

TEST_CASE("A clock that the guest's user has set is left alone") {
  KeptClock kept;
  kept.clock.lead_nanos = GENERATE(int64_t{3'600'000} * kMillisecond, INT64_MIN);
  kept.pass(1 * kj::MINUTES);
  CHECK(kept.clock.slews.empty());
  CHECK(kept.clock.jumps == 0);
}

TEST_CASE("The clock of a guest whose agent can't slew is set every hour") {
  KeptClock kept(3);
  kept.pass(59 * kj::MINUTES);
  CHECK(kept.clock.jumps == 0);
  kept.pass(1 * kj::MINUTES);
  CHECK(kept.clock.jumps > 0);
  CHECK(kept.clock.slews.empty());
}

}  // namespace
}  // namespace ramet::testing
