// Knows which pages of guest RAM a vCPU, a device or KVM has written. The kernel protects the pages, and
// lifts that by itself at each first write. To find them takes a millisecond for each GiB. It needs
// Linux 6.7.
#pragma once

#include "ramet/vmm/guest_memory.h"
#include "ramet/vmm/page_map.h"

namespace ramet::vmm {

// It serves one process.
class WriteLog {
 public:
  // `device` is /dev/userfaultfd, and is optional.
  WriteLog(const GuestMemory& memory, const File& device);

  [[nodiscard]] bool is_available() const { return static_cast<bool>(watcher_); }

  // By chunk, at least the pages that were written since the protection was last renewed. Chunks that are
  // `waiting` to be loaded have none. A page that the guest has freed may be missing. Nothing may touch the
  // RAM meanwhile.
  std::vector<PageSet> read(const File& pagemap, const std::vector<bool>& waiting, Protection protection);

  // Lifts all protection.
  void stop();

 private:
  const GuestMemory& memory_;
  File watcher_;
  std::vector<Bytes> watched_;
};

}  // namespace ramet::vmm
