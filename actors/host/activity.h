// Knows how much each VM is used, and makes guests stand still or run on.
#pragma once

#include <set>

#include "ramet/actors/host/vmms.h"

namespace ramet {

class Activity {
 public:
  Activity(kj::Timer& timer, const IdleSettings& settings, Vmms& vmms)
      : timer_(timer), settings_(settings), vmms_(vmms) {}

  // Resolves when the VM has been idle for so long from now on. The next call for this VM makes it fail. With
  // a timeout of 0, that is all that a call does.
  kj::Promise<void> await_idle(const VmId& vm, std::chrono::milliseconds timeout);

  // If the VM has been idle for so long, no request reaches it any more but through its actor. Otherwise this
  // throws `wrongState`.
  void doze(const VmId& vm, std::chrono::milliseconds timeout);

  // Undoes that, and a cut that left the VM paused. After a launch, it lets the clients that have waited go
  // on.
  kj::Promise<void> thaw(const VmId& vm);

  Message<msg::Surveyed> survey();

  // Has all guests stand still, or run on once no reason is left.
  enum class Reason { kMemory, kStanding };
  void hold_all(Reason reason, bool still);
  [[nodiscard]] bool holds_for(Reason reason) const { return holds_.contains(reason); }

  // Until the promise is dropped, the guest runs for one part of this many.
  kj::Promise<void> slow_down(const VmId& vm, unsigned factor);

 private:
  kj::Timer& timer_;
  const IdleSettings& settings_;
  Vmms& vmms_;
  std::set<Reason> holds_;
  kj::TaskSet tasks_{ignore_failures()};
};

}  // namespace ramet
