// Layers seen from above, through one flat map: a read never searches layer by layer. As with a layer, other
// threads may read while one writes or seals, but not while it adds or removes a layer.
#pragma once

#include <vector>

#include "ramet/storage/layers/layer.h"

namespace ramet::storage {

class LayerStack {
 public:
  void push(Layer layer);

  // Takes off the top layer, which must hold nothing.
  void pop_empty();

  // Swaps the layers below the one of this name for layers that hold the same. Does nothing unless there is
  // such a layer.
  void replace_below(std::string_view name, LayerStack same);

  // These change whole pages in the top layer. Zeros take no space.
  void write(uint32_t first_page, Bytes pages);
  void write_zeros(uint32_t first_page, uint32_t page_count);

  // Makes every layer durable and final, oldest first.
  void seal_and_sync();

  // Reads whole pages. Those that no layer holds are zero.
  void read(uint64_t first_page, MutableBytes pages) const;
  [[nodiscard]] bool read_if_cached(uint64_t first_page, MutableBytes pages) const;

  // Visits in order what the layers hold, in pieces of at most kCopyPages. Longer runs of zeros come whole,
  // and without bytes.
  static constexpr uint32_t kCopyPages = 64;
  using PageVisitor = std::function<void(uint32_t first_page, uint32_t page_count, Bytes pages)>;
  void copy_out(const PageVisitor& visit) const;

  [[nodiscard]] std::vector<int> descriptors() const;  // Some may be -1.
  [[nodiscard]] const ExtentMap& extents() const { return extents_; }
  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }
  [[nodiscard]] std::vector<Layer>& layers() { return layers_; }

 private:
  // Zeroes the pages that no layer holds, and has `read` fill the others. It stops when that returns false.
  bool read_with(uint64_t first_page, MutableBytes pages,
                 const std::function<bool(const Layer&, uint32_t first_slot, MutableBytes)>& read) const;

  void expose(const Extent& extent_of_top);
  void expose_range(uint32_t first_page, uint32_t page_count);

  std::vector<Layer> layers_;
  ExtentMap extents_;
  std::unique_ptr<std::mutex> extents_mutex_ = std::make_unique<std::mutex>();  // Never held during I/O.
};

}  // namespace ramet::storage
