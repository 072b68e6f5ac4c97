// The peer for wakes and for starts from a snapshot: Firecracker if it is on the PATH, and else QEMU.
#pragma once

#include "report.h"

namespace ramet::testing {

// A freestanding guest that has written to all its RAM, and was saved after some more commands.
class SavedPeer {
 public:
  // The last of the commands must have an answer.
  static std::unique_ptr<SavedPeer> make(kj::AsyncIoContext& io, uint64_t memory_bytes,
                                         const std::string& commands);

  virtual ~SavedPeer() = default;

  [[nodiscard]] virtual std::string name() const = 0;

  // Restores so many VMs at once, and times that until each has answered the last of these commands, which is
  // `l`.
  virtual double millis_to_answer(int count, const std::string& commands) = 0;

  // Returns false if its RAM is not in a file on the disk.
  virtual bool leave_page_cache() = 0;
};

void drop_from_page_cache(const fs::path& file);

}  // namespace ramet::testing
