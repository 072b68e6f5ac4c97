#include "ramet/storage/layers/layer_stack.h"

#include <kj/debug.h>

#include <algorithm>
#include <tuple>

namespace ramet::storage {
namespace {

constexpr uint64_t kRegionPages = kHugePageBytes / kPageBytes;
constexpr uint64_t kMaxGatheredPages = 16;

// How many of these pieces, from the first on, follow each other in one file, and can be read as one.
size_t count_adjacent(std::span<const Extent> pieces) {
  const Extent& first = pieces.front();
  size_t count = 1;
  for (uint64_t pages = first.page_count; count < pieces.size(); pages += pieces[count++].page_count) {
    const Extent& next = pieces[count];
    if (next.is_zero() || next.layer != first.layer || next.first_slot != first.first_slot + pages ||
        pages + next.page_count > kMaxGatheredPages) {
      break;
    }
  }
  return count;
}

}  // namespace

void LayerStack::push(Layer layer) {
  // What lies above a deferred layer must enter the map after it.
  const bool defers =
      layer.was_opened_sealed() && flattened_.size() == 0 && (layer.has_large_index() || !deferred_.empty());
  layers_.push_back(std::move(layer));
  if (defers) {
    deferred_.push_back(layers_.size() - 1);
  } else {
    layers_.back().extents().for_each([this](const Extent& extent) { expose(extent); });
  }
}

void LayerStack::pop_empty() {
  KJ_ASSERT(layers_.back().extents().size() == 0);
  layers_.pop_back();
}

void LayerStack::replace_below(std::string_view name, LayerStack same) {
  if (const auto first_kept = std::ranges::find(layers_, name, &Layer::name); first_kept != layers_.end()) {
    // A damaged index must show before the first layer has left.
    std::ignore = same.extents();
    std::for_each(first_kept, layers_.end(), [](const Layer& layer) { std::ignore = layer.extents(); });
    std::for_each(first_kept, layers_.end(), [&](Layer& layer) { same.push(std::move(layer)); });
    *this = std::move(same);
  }
}

void LayerStack::write(uint32_t first_page, Bytes pages) {
  // A damaged index must fail the write before anything has changed.
  {
    const std::lock_guard lock(*extents_mutex_);
    flatten(first_page, pages.size() / kPageBytes);
  }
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
  const std::vector<Extent> before = pieces(first_page, page_count);
  KJ_DEFER(expose_range(first_page, page_count));
  for (const Extent& piece : before) {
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
  extents().for_each([&](const Extent& extent) {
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
  read_pieces(pieces(first_page, pages.size() / kPageBytes), first_page, pages);
}

void LayerStack::read_pieces(std::vector<Extent> pieces, uint64_t first_page, MutableBytes pages) const {
  std::ranges::sort(pieces, {}, [](const Extent& piece) { return std::pair(piece.layer, piece.first_slot); });
  std::vector<uint8_t> buffer;
  for (std::span<const Extent> rest = pieces; !rest.empty();) {
    const Extent& first = rest.front();
    const auto adjacent = rest.first(first.is_zero() ? 1 : count_adjacent(rest));
    rest = rest.subspan(adjacent.size());
    if (first.is_zero()) {
      std::ranges::fill(first.within(pages, first_page), 0);
    } else if (adjacent.size() == 1) {
      layers_[first.layer].read(first.first_slot, first.within(pages, first_page));
    } else {
      buffer.resize((adjacent.back().first_slot + adjacent.back().page_count - first.first_slot) *
                    kPageBytes);
      layers_[first.layer].read(first.first_slot, buffer);
      for (const Extent& piece : adjacent) {
        const MutableBytes target = piece.within(pages, first_page);
        std::copy_n(&buffer[(piece.first_slot - first.first_slot) * kPageBytes], target.size(),
                    target.begin());
      }
    }
  }
}

bool LayerStack::read_if_cached(uint64_t first_page, MutableBytes pages) const {
  std::unique_lock lock(*extents_mutex_, std::defer_lock);
  // Another thread may be reading an index.
  if (deferred_.empty()) {
    lock.lock();
  } else if (!lock.try_lock()) {
    return false;
  }
  if (!is_flat(first_page, pages.size() / kPageBytes)) {
    return false;
  }
  const std::vector<Extent> pieces = extents_.pieces(first_page, pages.size() / kPageBytes);
  lock.unlock();
  return std::ranges::all_of(pieces, [&](const Extent& piece) {
    const MutableBytes target = piece.within(pages, first_page);
    if (piece.is_zero()) {
      std::ranges::fill(target, 0);
    }
    return piece.is_zero() || layers_[piece.layer].read_if_cached(piece.first_slot, target);
  });
}

std::vector<Extent> LayerStack::pieces(uint64_t first_page, uint64_t page_count) const {
  const std::lock_guard lock(*extents_mutex_);
  flatten(first_page, page_count);
  return extents_.pieces(first_page, page_count);
}

const ExtentMap& LayerStack::extents() const {
  const std::lock_guard lock(*extents_mutex_);
  flatten(0, kMaxPages);
  return extents_;
}

bool LayerStack::is_flat(uint64_t first_page, uint64_t page_count) const {
  bool is_flat = true;
  if (!deferred_.empty()) {
    flattened_.visit(first_page, page_count,
                     [&](const Extent& part) { is_flat &= part.layer != Extent::kNoLayer; });
  }
  return is_flat;
}

void LayerStack::flatten(uint64_t first_page, uint64_t page_count) const {
  if (is_flat(first_page, page_count)) {
    return;
  }
  const uint64_t start = first_page / kRegionPages * kRegionPages;
  const uint64_t end = (first_page + page_count + kRegionPages - 1) / kRegionPages * kRegionPages;
  for (const Extent& gap : flattened_.pieces(start, end - start)) {
    if (gap.layer != Extent::kNoLayer) {
      continue;
    }
    for (const uint32_t index : deferred_) {
      layers_[index].for_each_extent(gap.first_page, gap.page_count, [&](Extent extent) {
        extent.layer = index;
        extents_.assign(extent);
      });
    }
    flattened_.assign({gap.first_page, gap.page_count});
  }
}

void LayerStack::expose(const Extent& extent_of_top) {
  Extent extent = extent_of_top;
  extent.layer = layers_.size() - 1;
  const std::lock_guard lock(*extents_mutex_);
  flatten(extent.first_page, extent.page_count);
  extents_.assign(extent);
}

void LayerStack::expose_range(uint32_t first_page, uint32_t page_count) {
  layers_.back().for_each_extent(first_page, page_count, [this](const Extent& extent) { expose(extent); });
}

}  // namespace ramet::storage
