// Finds the pages that change from one cut to the next while a VM migrates, so that a round costs only as
// much as the guest has written.
#pragma once

#include <optional>

#include "ramet/vmm/memory_layers.h"
#include "ramet/vmm/memory_loader.h"
#include "ramet/vmm/write_log.h"

namespace ramet::vmm {

struct Changes {
  std::string since;  // The name of an earlier cut. Empty if nothing is known.
  std::optional<WrittenPages> written{};
  std::vector<PageSet> unshared{};  // Where the kernel keeps no log of writes.

  // If so, the keeper needs none of the RAM.
  [[nodiscard]] bool has_copies() const { return written && written->copies; }
};

class ChangeTracker {
 public:
  struct Cut {
    std::string name;
    File pagemap;      // Without it, tracking stops.
    std::string base;  // Not empty if the cut is only to be stored on top of that one.
    bool stays_paused = false;
  };

  // `device` is /dev/userfaultfd, and is optional.
  ChangeTracker(const GuestMemory& memory, const MemoryLoader& loader, const File& device)
      : memory_(memory), loader_(loader), device_(device) {}

  // Nothing may touch the RAM from here to the fork().
  Changes note(const Cut& cut);

  void stop();

  // Nothing is to make huge pages meanwhile, which would make a whole chunk look changed.
  [[nodiscard]] bool is_tracking() const { return last_cut_.has_value(); }

  [[nodiscard]] int descriptor() const { return log_ ? log_->descriptor() : -1; }

 private:
  const GuestMemory& memory_;
  const MemoryLoader& loader_;
  const File& device_;
  std::optional<WriteLog> log_;
  std::optional<std::string> last_cut_;
  bool allowed_huge_pages_ = false;
};

}  // namespace ramet::vmm
