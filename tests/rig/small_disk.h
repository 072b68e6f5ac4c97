// A small ext4 filesystem, for a store that is to run out of space or to stand still.
#pragma once

#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

// It is on a loop device, which needs root. Only this process and what it starts see it.
class SmallDisk {
 public:
  static bool is_possible();

  explicit SmallDisk(uint64_t bytes);
  SmallDisk(const SmallDisk&) = delete;
  ~SmallDisk();

  [[nodiscard]] fs::path path() const { return directory_ / "mount"; }
  [[nodiscard]] uint64_t free_bytes() const { return fs::space(path()).available; }

  // Leaves so many bytes free, until the file is closed. It has no name.
  [[nodiscard]] File fill_up_to(uint64_t free_bytes) const;

  // Every write waits until the result is dropped.
  [[nodiscard]] std::shared_ptr<void> freeze() const;

 private:
  TemporaryDirectory directory_;
};

}  // namespace ramet::testing
