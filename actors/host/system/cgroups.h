// The caps of a node's VMMs and keepers, in a cgroup v2 of its own:
//
//   ROOT/node/            the node, if it began in ROOT
//   ROOT/tree-SESSION/    memory.max, for all that came from one launch and so share pages
//       PID/              cpu.max
//
// A shared page stays charged to whoever touched it first, so one VM can't have a cap on memory of its own.
// All the state is in these directories, and a new node carries on with it. A move can take many
// milliseconds.
#pragma once

#include "ramet/storage/layers/file.h"

namespace ramet {

class Cgroups {
 public:
  struct Totals {
    uint32_t processes = 0;
    uint64_t memory_bytes = 0;
  };

  // This process's cgroup, if systemd has delegated it. Otherwise empty.
  static fs::path find_delegated();

  // Throws unless it can have the cpu and memory controllers there.
  explicit Cgroups(fs::path root);

  [[nodiscard]] const fs::path& root() const { return root_; }

  // A tree may have `memory_bytes` for each of its processes, and for one more that a cut is about to make.
  void add(pid_t pid, uint64_t memory_bytes, double cpus) const;

  // Removes the cgroups of those that have ended, and lowers the caps.
  void sweep() const;

  [[nodiscard]] Totals totals() const;

 private:
  fs::path root_;
};

}  // namespace ramet
