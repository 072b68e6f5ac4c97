// Gives each request its turn at a VM's steps, and begins those that nobody asks for: after the VMM's end,
// and when the VM idles. Its waits for these two are what keeps the VM's actor alive between requests.
#pragma once

#include "ramet/actors/vm/vm_steps.h"

namespace ramet {

class VmSupervisor : public ActorState<VmActor> {
 public:
  VmSupervisor(VmActor::pointer self, Context context, VmId id, VmSteps& steps)
      : ActorState(self, std::move(context)), id_(std::move(id)), steps_(steps) {}

  template <typename Step>
  auto run(Step step) -> decltype(step()) {
    const auto turn = turns_.run([this, step] { return after_exit(step); });
    co_await turn.failure();
    follow_record();
    co_return co_await turn;
  }

  [[nodiscard]] bool is_busy() const { return turns_.is_busy(); }

  // Within a turn.
  void count_idleness_anew() { timer_.reset(); }

  // Begins and ends the waits for the VMM's exit and for idleness, as the record needs them.
  void follow_record();

 private:
  // What an idle timer was set for. A timeout of zero is no timer.
  struct Timer {
    uint64_t epoch = 0;
    std::chrono::milliseconds timeout{};

    bool operator==(const Timer&) const = default;
  };

  // No step may take a dead VMM for a live one.
  template <typename Step>
  auto after_exit(Step step) -> decltype(step()) {
    catalog().require_no_handover(id_.str());
    if (exit_ && watched_epoch_ == steps_.epoch()) {
      co_await steps_.conclude(*exit_, false);
    }
    co_return co_await step();
  }

  Task<Done> watch_vmm();
  Task<Done> await_idleness(Timer timer);
  Task<Done> retire(Timer timer);

  VmId id_;
  VmSteps& steps_;
  Turns turns_;
  std::optional<uint64_t> watched_epoch_;
  std::optional<Message<msg::Exited>> exit_;  // Of the VMM of that epoch.
  std::optional<Timer> timer_;
  std::optional<Task<Done>> idle_wait_;
};

}  // namespace ramet
