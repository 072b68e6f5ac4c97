// Layers seen from above, through one flat map: a read never searches layer by layer. As with a layer, other
// threads may read while one writes or seals, but not while it adds or removes a layer.
//
// Large indexes enter that map a region at a time, as their pages are first needed. So a stack opens in the
// same time however scattered its pages are.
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

  // Where the pages of a range lie, in order.
  [[nodiscard]] std::vector<Extent> pieces(uint64_t first_page, uint64_t page_count) const;

  // Reads only some such pieces, with few system calls however small they are. `pages` begin at `first_page`.
  void read_pieces(std::vector<Extent> pieces, uint64_t first_page, MutableBytes pages) const;

  // Visits in order what the layers hold, in pieces of at most kCopyPages. Longer runs of zeros come whole,
  // and without bytes.
  static constexpr uint32_t kCopyPages = 64;
  using PageVisitor = std::function<void(uint32_t first_page, uint32_t page_count, Bytes pages)>;
  void copy_out(const PageVisitor& visit) const;

  [[nodiscard]] std::vector<int> descriptors() const;  // Some may be -1.
  [[nodiscard]] const ExtentMap& extents() const;      // It reads every index.
  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }
  [[nodiscard]] std::vector<Layer>& layers() { return layers_; }

 private:
  // These two are called with the mutex.
  [[nodiscard]] bool is_flat(uint64_t first_page, uint64_t page_count) const;
  void flatten(uint64_t first_page, uint64_t page_count) const;

  void expose(const Extent& extent_of_top);
  void expose_range(uint32_t first_page, uint32_t page_count);

  std::vector<Layer> layers_;
  mutable ExtentMap extents_;
  std::vector<uint32_t> deferred_;  // The layers whose extents are in the map only within `flattened_`.
  mutable ExtentMap flattened_;
  std::unique_ptr<std::mutex> extents_mutex_ =
      std::make_unique<std::mutex>();  // Never held for a page's I/O.
};

}  // namespace ramet::storage
