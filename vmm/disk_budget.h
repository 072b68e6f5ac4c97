// Decides whether a guest's next write may take more of the host's disk, as control::Vmm.limitDisk describes.
// It needs no node for that, so the limits hold while the node is away. Any thread may use it.
#pragma once

#include <functional>
#include <mutex>

#include "ramet/schema/control.capnp.h"
#include "ramet/storage/layers/disk.h"

namespace ramet::vmm {

class DiskBudget {
 public:
  using Stall = Message<control::Stall>;

  // Without a floor, only the allowance counts.
  void set(File floor, uint64_t allowance_bytes, uint64_t slack_bytes);

  // Before each write, on the thread that writes.
  [[nodiscard]] bool allows(const storage::Disk& disk, uint64_t write_bytes);

  void note_failure(const std::string& failure) { set_stall(control::Stall::Kind::FAILURE, failure); }
  void note_progress() { set_stall(control::Stall::Kind::NONE); }

  // Calls the listener once, on any thread, when the stall is of another kind. Replaces any earlier one.
  void when_stall_is_not(control::Stall::Kind known, std::function<void(const Stall&)> listener);

 private:
  [[nodiscard]] control::Stall::Kind find_obstacle(const storage::Layer& top, uint64_t step_bytes);
  void set_stall(control::Stall::Kind kind, const std::string& failure = "");

  std::mutex mutex_;
  File floor_;
  uint64_t allowance_bytes_ = 0;
  uint64_t slack_bytes_ = 0;
  uint64_t unchecked_bytes_ = 0;  // May be written before the next look at the filesystem.
  uint64_t grace_bytes_ = storage::kGraceBytes;
  std::string top_name_;
  uint64_t top_bytes_ = 0;  // At the last look.
  Stall stall_;
  std::function<void(const Stall&)> listener_;
};

}  // namespace ramet::vmm
