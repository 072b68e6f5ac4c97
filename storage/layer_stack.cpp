#include "ramet/storage/layer_stack.h"

#include <kj/debug.h>

#include <algorithm>

namespace ramet::storage {

void LayerStack::push(Layer layer) {
  layers_.push_back(std::move(layer));
  layers_.back().extents().for_each([this](const Extent& extent) { expose(extent); });
}

void LayerStack::pop_empty() {
  KJ_ASSERT(layers_.back().extents().size() == 0);
  layers_.pop_back();
}

void LayerStack::write(uint32_t first_page, Bytes pages) {
  Layer& top = layers_.back();
  // A write that fails half way has still changed the layer, and the flat map must agree with it.
  KJ_DEFER(top.extents().visit(first_page, pages.size() / kPageBytes, [this](const Extent& extent) {
    if (extent.layer != Extent::kNoLayer) {
      expose(extent);
    }
  }));
  top.write(first_page, pages);
}

void LayerStack::read(uint64_t first_page, MutableBytes pages) const {
  extents_.visit(first_page, pages.size() / kPageBytes, [&](const Extent& extent) {
    const MutableBytes target =
        pages.subspan((extent.first_page - first_page) * kPageBytes, extent.page_count * kPageBytes);
    if (extent.is_zero()) {
      std::fill(target.begin(), target.end(), 0);
    } else {
      layers_[extent.layer].read(extent.first_slot, target);
    }
  });
}

void LayerStack::expose(const Extent& extent_of_top) {
  Extent extent = extent_of_top;
  extent.layer = layers_.size() - 1;
  extents_.assign(extent);
}

}  // namespace ramet::storage
