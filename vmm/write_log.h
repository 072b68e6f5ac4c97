// Knows which pages of guest RAM a vCPU, a device or KVM has written. The kernel protects the pages, and
// lifts that by itself at each first write. It needs Linux 6.7.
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

  // To close it lifts the protection from each page.
  [[nodiscard]] int descriptor() const { return watcher_.get(); }

  // By chunk, the pages that were written since the protection was last renewed. It looks only at the
  // `loaded` runs, since the pager has the rest. A chunk that was first touched meanwhile may come whole, and
  // a page that the guest has freed may be missing. Nothing may touch the RAM during the call.
  std::vector<PageSet> read(const File& pagemap, std::vector<Bytes> loaded, Protection protection);

  // Lifts all protection.
  void stop();

 private:
  const GuestMemory& memory_;
  File watcher_;
  std::vector<Bytes> watched_;
};

}  // namespace ramet::vmm
