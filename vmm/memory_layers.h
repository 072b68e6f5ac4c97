// Writes guest RAM to a layer.
#pragma once

#include <optional>

#include "ramet/storage/layers/layer_stack.h"
#include "ramet/vmm/guest_memory.h"
#include "ramet/vmm/page_map.h"

namespace ramet::vmm {

// By chunk, the pages that may have changed since this process last forked, other than to zeros: a write ends
// their sharing. `pagemap` is this process's.
std::vector<PageSet> find_unshared_pages(const GuestMemory& memory, const File& pagemap);

// Writes the pages that differ from `base` to `output`, and seals it. Freed pages count as zero. Pages that
// were not touched since the memory was loaded are not looked at, so a `base` with layers must be no older
// than those that it was loaded from, and without one no chunk may wait to be loaded. If it is known which
// pages are `unshared` since the base was cut, only those and the zero pages are, and most of those are
// stored without comparing. `pagemap` is this process's.
void store_memory(const GuestMemory& memory, const File& pagemap, const storage::LayerStack& base,
                  storage::Layer& output, const std::vector<PageSet>& unshared = {});

// All the pages that were written since a base was cut.
struct WrittenPages {
  std::vector<PageSet> by_chunk;
  std::optional<std::vector<uint8_t>> copies{};  // Their content, one after another.

  [[nodiscard]] uint64_t count() const;
  void copy_from(const GuestMemory& memory);
};

// Writes those to `output`, and seals it. If they have copies, `memory` is not read.
void store_written(const GuestMemory& memory, const WrittenPages& written, const storage::LayerStack& base,
                   storage::Layer& output);

}  // namespace ramet::vmm
