#pragma once

#include "ramet/storage/layer_stack.h"
#include "ramet/vmm/guest_memory.h"

// Guest RAM to and from layer files.
namespace ramet::vmm {

using MappedLayers = std::map<std::string, File>;  // By name.

// Fills fresh memory: maps the large extents, and copies the small ones in.
MappedLayers load_memory(GuestMemory& memory, const storage::LayerStack& layers);

// Writes the pages that differ from `base` to `output`, and seals it. Freed pages count as zero. Pages that
// were not touched since the memory was loaded are not looked at, so a `base` with layers must be no older
// than those that it was loaded from. `pagemap` is this process's.
void store_memory(const GuestMemory& memory, const File& pagemap, const storage::LayerStack& base,
                  storage::Layer& output);

}  // namespace ramet::vmm
