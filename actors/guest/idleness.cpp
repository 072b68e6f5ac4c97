#include "ramet/actors/guest/idleness.h"

#include <algorithm>

#include "ramet/actors/guest/process.h"

namespace ramet {
namespace {

// Work is averaged over a quarter of the timeout, or this if that is less, so a timer's tick doesn't count.
constexpr auto kLongestWindow = 15 * kj::SECONDS;

double seconds(kj::Duration time) {
  return static_cast<double>(time / kj::NANOSECONDS) / 1e9;
}

class Watcher {
 public:
  Watcher(VmmLink& vmm, kj::Duration timeout, const IdleSettings& settings)
      : vmm_(kj::addRef(vmm)), agent_(vmm.agent()), timeout_(timeout), settings_(settings) {
    agent_.touch();
  }

  kj::Promise<void> watch() {
    return measure().then([this] { return is_idle(); }).then([this](bool idle) -> kj::Promise<void> {
      if (idle) {
        return kj::READY_NOW;
      }
      return agent_.timer().afterDelay(kj::min(timeout_ / 4, kLongestWindow)).then([this] {
        return watch();
      });
    });
  }

 private:
  struct Sample {
    kj::TimePoint time;
    uint64_t cpu_nanos;
    uint64_t disk_bytes;
    uint64_t network_bytes;
  };

  kj::Promise<void> measure() {
    return vmm_->vmm().measureRequest().send().then([this](auto work) {
      const Sample now{agent_.timer().now(), work.getCpuNanos(), work.getDiskBytes(), work.getNetworkBytes()};
      if (const auto before = std::exchange(last_, now);
          vmm_->is_held() || (before && was_busy(*before, now))) {
        agent_.touch();
      }
    });
  }

  [[nodiscard]] bool was_busy(const Sample& before, const Sample& now) const {
    const double window = seconds(now.time - before.time);
    const auto rate = [&](uint64_t Sample::* count) {
      return static_cast<double>(now.*count - before.*count) / window;
    };
    // A reboot counts the bytes anew, and so looks busy, as it is.
    return rate(&Sample::cpu_nanos) / 1e9 > settings_.cpu_share ||
           rate(&Sample::disk_bytes) > static_cast<double>(settings_.disk_bytes_per_second) ||
           rate(&Sample::network_bytes) > static_cast<double>(settings_.network_bytes_per_second);
  }

  kj::Promise<bool> is_idle() {
    if (agent_.idle_time() < timeout_ || !agent_.has_agent()) {
      return agent_.idle_time() >= timeout_;
    }
    // Only the agent knows of detached commands. It is asked last, since that makes the guest work.
    return list_guest_commands(agent_).then(
        [this](const Message<msg::Commands>& listed) {
          if (std::ranges::any_of(items_of(listed->getCommands()),
                                  [](auto info) { return info.getRunning(); })) {
            agent_.touch();
          }
          return agent_.idle_time() >= timeout_;
        },
        [](kj::Exception&& /*no_command_is_known_to_run*/) { return true; });
  }

  kj::Own<VmmLink> vmm_;
  AgentLink& agent_;
  kj::Duration timeout_;
  IdleSettings settings_;
  std::optional<Sample> last_;
};

}  // namespace

kj::Promise<void> when_idle(VmmLink& vmm, std::chrono::milliseconds timeout, const IdleSettings& settings) {
  auto watcher = kj::heap<Watcher>(vmm, to_kj(timeout), settings);
  auto idle = watcher->watch();
  return idle.attach(kj::mv(watcher));
}

}  // namespace ramet
