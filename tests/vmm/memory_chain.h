// A chain of memory snapshots, in files of its own.
#pragma once

#include "ramet/tests/testing.h"
#include "ramet/vmm/memory_layers.h"
#include "ramet/vmm/memory_loader.h"

namespace ramet::testing {

class Chain {
 public:
  [[nodiscard]] fs::path path_of(int index) const { return directory_ / std::to_string(index); }

  [[nodiscard]] storage::LayerStack open() const {
    storage::LayerStack stack;
    for (int index = 0; index < length_; ++index) {
      stack.push(storage::Layer::open(concat("number-", index), File::open(path_of(index))));
    }
    return stack;
  }

  // All of it, at once.
  void load_into(vmm::GuestMemory& memory) const {
    using vmm::MemoryLoader;
    const MemoryLoader loader(memory, open(), MemoryLoader::Layers::kVerified, MemoryLoader::Chunks::kAllNow);
  }

  // Returns how many pages it recorded.
  uint64_t add(const vmm::GuestMemory& memory, const std::vector<vmm::PageSet>& unshared = {}) {
    return add_with([&](storage::Layer& layer) {
      vmm::store_memory(memory, File::open("/proc/self/pagemap"), open(), layer, unshared);
    });
  }

  uint64_t add(const vmm::GuestMemory& memory, const vmm::WrittenPages& written) {
    return add_with([&](storage::Layer& layer) { vmm::store_written(memory, written, open(), layer); });
  }

 private:
  uint64_t add_with(const std::function<void(storage::Layer&)>& store) {
    auto layer = storage::Layer::create("layer", File::open(path_of(length_), O_RDWR | O_CREAT));
    store(layer);
    ++length_;
    uint64_t pages = 0;
    layer.extents().for_each([&](const storage::Extent& extent) { pages += extent.page_count; });
    return pages;
  }

  TemporaryDirectory directory_;
  int length_ = 0;
};

}  // namespace ramet::testing
