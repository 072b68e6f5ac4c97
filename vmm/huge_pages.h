// Gives a guest huge pages where it works. A restored guest begins without new ones, since each touch of free
// RAM would cost an idle fork 2 MiB, and a write to shared RAM splits them. But they keep the guest fast, and
// the next fork() has 512 times fewer entries to copy.
#pragma once

#include <atomic>
#include <functional>

#include "ramet/vmm/gate.h"
#include "ramet/vmm/guest_memory.h"

namespace ramet::vmm {

class HugePages {
 public:
  // Has a change run while nothing else touches the RAM. It does not wait for that.
  using Standstill = std::function<void(std::function<void()>)>;

  HugePages(GuestMemory& memory, Standstill standstill);

  // Sweeps, on a thread of its own, for as long as the process lives. `pagemap` is the process's.
  void start(File pagemap);

  // Makes a huge page of each chunk of which the guest has at least half to itself, or less if it is
  // rewriting all its RAM, and of a few shared ones ahead of where it writes in order.
  void sweep(const File& pagemap);

  // Around a fork(), which would else wait for a chunk's copying, and for a migration.
  void park();
  void unpark();

 private:
  // What a sweep has seen so far.
  struct Progress {
    uint64_t own_bytes = 0;
    size_t scattered_pages = 0;  // Its own, in chunks that are mostly shared.
    size_t run = 0;              // Of chunks in a row that are huge pages, or about to be.
    size_t foreseen_end = 0;
  };

  [[nodiscard]] MutableBytes chunks(size_t first, size_t count) const;
  [[nodiscard]] bool deserves_joining(size_t index, const File& pagemap, Progress& progress) const;
  void join(const std::vector<size_t>& indices);
  void begin_copy(std::vector<MutableBytes> from_files);

  GuestMemory& memory_;
  Standstill standstill_;
  File pagemap_;
  Gate gate_;
  std::vector<bool> done_;     // By chunk. For whoever is inside the gate, or has emptied it.
  bool is_rewriting_ = false;  // The same.
  bool is_working_ = false;
  std::atomic<bool> is_copying_ = false;
};

}  // namespace ramet::vmm
