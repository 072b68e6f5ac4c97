// Fills a restored guest's RAM from its layers. Long runs of pages are mapped, so that all VMs of one
// snapshot share them, and the rest are copied. Where that would take long, each chunk of 2 MiB waits until
// it is needed.
#pragma once

#include <map>

#include "ramet/storage/layers/layer_stack.h"
#include "ramet/vmm/guest_memory.h"

namespace ramet::vmm {

class MemoryLoader {
 public:
  enum class Layers { kVerified, kUnverified };  // Whether the host has checked all their pages.
  enum class Chunks { kMayWait, kAllNow };

  // For a guest that boots.
  MemoryLoader() = default;

  // `memory` must be fresh. Nothing may touch a chunk that waits, unless a Pager stands by.
  MemoryLoader(GuestMemory& memory, storage::LayerStack layers, Layers trust, Chunks timing);

  // By chunk. It is empty if none ever waited.
  [[nodiscard]] const std::vector<bool>& waiting() const { return waiting_; }

  // The longest stretches of chunks that are all in that state.
  enum class State { kWaiting, kLoaded };
  [[nodiscard]] std::vector<Bytes> runs(const GuestMemory& memory, State state) const;

  // Other threads may run meanwhile, and see a page either whole or not at all. Throws `corrupt` for a
  // damaged one.
  void load(GuestMemory& memory, size_t chunk);

  // Checks the stored pages again, and loads what waits. Then all of the RAM can be read, and none of it is
  // damaged.
  void verify_and_finish(GuestMemory& memory);

  // Those that the RAM may refer to, by the names of their layers.
  [[nodiscard]] const std::map<std::string, File>& files() const { return files_; }
  [[nodiscard]] std::vector<int> descriptors() const;

 private:
  void load_all(GuestMemory& memory);
  void keep_file(const storage::Layer& layer);

  storage::LayerStack layers_;  // Only while chunks may wait.
  Layers trust_ = Layers::kVerified;
  std::vector<bool> waiting_;
  size_t mappings_ = 0;
  std::map<std::string, File> files_;
};

}  // namespace ramet::vmm
