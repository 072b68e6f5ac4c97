#include "ramet/storage/layers/layer_stack.h"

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

void LayerStack::replace_below(std::string_view name, LayerStack same) {
  if (const auto first_kept = std::ranges::find(layers_, name, &Layer::name); first_kept != layers_.end()) {
    std::for_each(first_kept, layers_.end(), [&](Layer& layer) { same.push(std::move(layer)); });
    *this = std::move(same);
  }
}

void LayerStack::write(uint32_t first_page, Bytes pages) {
  for_each_run_of_pages(pages, [&](uint32_t start, uint32_t count, bool zero) {
    if (zero) {
      write_zeros(first_page + start, count);
      return;
    }
    // A write that fails half way has still changed the layer, and the flat map must agree with it.
    KJ_DEFER(expose_range(first_page + start, count));
    layers_.back().write(first_page + start, pages.subspan(start * kPageBytes, count * kPageBytes));
  });
}

void LayerStack::write_zeros(uint32_t first_page, uint32_t page_count) {
  KJ_DEFER(expose_range(first_page, page_count));
  for (const Extent& piece : extents_.pieces(first_page, page_count)) {
    if (!piece.is_zero()) {
      layers_.back().write_zeros(piece.first_page, piece.page_count);
    }
  }
}

void LayerStack::seal_and_sync() {
  for (Layer& layer : layers_) {
    layer.seal_and_sync();
  }
}

void LayerStack::copy_out(const PageVisitor& visit) const {
  std::vector<uint8_t> buffer(kCopyPages * kPageBytes);
  extents_.for_each([&](const Extent& extent) {
    if (extent.is_zero() && extent.page_count >= kCopyPages) {
      visit(extent.first_page, extent.page_count, {});
      return;
    }
    for (uint64_t page = extent.first_page; page < extent.end_page(); page += kCopyPages) {
      const auto count = static_cast<uint32_t>(std::min<uint64_t>(kCopyPages, extent.end_page() - page));
      const MutableBytes pages = MutableBytes(buffer).first(count * kPageBytes);
      read(page, pages);
      visit(page, count, pages);
    }
  });
}

std::vector<int> LayerStack::descriptors() const {
  std::vector<int> descriptors;
  for (const Layer& layer : layers_) {
    descriptors.insert(descriptors.end(), {layer.file().get(), layer.reader().get()});
  }
  return descriptors;
}

void LayerStack::read(uint64_t first_page, MutableBytes pages) const {
  read_with(first_page, pages, [](const Layer& layer, uint32_t first_slot, MutableBytes target) {
    layer.read(first_slot, target);
    return true;
  });
}

bool LayerStack::read_if_cached(uint64_t first_page, MutableBytes pages) const {
  return read_with(first_page, pages, &Layer::read_if_cached);
}

bool LayerStack::read_with(uint64_t first_page, MutableBytes pages,
                           const std::function<bool(const Layer&, uint32_t, MutableBytes)>& read) const {
  std::unique_lock lock(*extents_mutex_);
  const std::vector<Extent> pieces = extents_.pieces(first_page, pages.size() / kPageBytes);
  lock.unlock();
  for (const Extent& extent : pieces) {
    const MutableBytes target =
        pages.subspan((extent.first_page - first_page) * kPageBytes, extent.page_count * kPageBytes);
    if (extent.is_zero()) {
      std::fill(target.begin(), target.end(), 0);
    } else if (!read(layers_[extent.layer], extent.first_slot, target)) {
      return false;
    }
  }
  return true;
}

void LayerStack::expose(const Extent& extent_of_top) {
  Extent extent = extent_of_top;
  extent.layer = layers_.size() - 1;
  const std::lock_guard lock(*extents_mutex_);
  extents_.assign(extent);
}

void LayerStack::expose_range(uint32_t first_page, uint32_t page_count) {
  layers_.back().extents().visit(first_page, page_count, [this](const Extent& extent) {
    if (extent.layer != Extent::kNoLayer) {
      expose(extent);
    }
  });
}

}  // namespace ramet::storage
