// What the tests and the library that injects faults tell each other.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace ramet::testing {

enum class Fault : int {
  kHostCrash,   // Every process dies at its next step, and nothing more becomes durable.
  kKill,        // The process that takes the step dies.
  kKillKeeper,  // The same, counting only the keepers' steps.
  kIoError,
  kNoSpace,
  kFullDisk,  // Like kNoSpace, for this and every later step that needs space in a layer.
  kPause,  // The thread waits until the plan is disarmed. Its steps are the syncs, and the requests to etcd.
  kStalledDisk,  // The same, for the syncs alone.
};

// The file "faults" in the shim's directory, which all the processes map. A step is a call that changes or
// syncs the store's catalog or files.
struct FaultPlan {
  std::atomic<int64_t> steps_left;  // The step that takes this to zero meets the fault.
  std::atomic<Fault> fault;
  std::atomic<bool> has_struck;
  std::atomic<bool> has_stale_pages;
  std::array<char, 16> victim;  // The name of the process,
  std::array<char, 256> step;   // and the call with its path.
};

}  // namespace ramet::testing
