#pragma once

#include <vector>

#include "ramet/storage/layer.h"

namespace ramet::storage {

// Layers seen from above, through one flat map: a read never searches layer by layer.
class LayerStack {
 public:
  void push(Layer layer);

  // Takes off the top layer, which must hold nothing.
  void pop_empty();

  // Writes whole pages to the top layer.
  void write(uint32_t first_page, Bytes pages);

  // Reads whole pages. Those that no layer holds are zero.
  void read(uint64_t first_page, MutableBytes pages) const;

  [[nodiscard]] const ExtentMap& extents() const { return extents_; }
  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }
  [[nodiscard]] std::vector<Layer>& layers() { return layers_; }

 private:
  void expose(const Extent& extent_of_top);

  std::vector<Layer> layers_;
  ExtentMap extents_;
};

}  // namespace ramet::storage
