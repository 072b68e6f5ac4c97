#include "ramet/vmm/memory_layers.h"

#include "ramet/schema/error.h"
#include "ramet/vmm/page_map.h"

namespace ramet::vmm {
namespace {

using storage::Extent;
using storage::ExtentMap;
using storage::Layer;
using storage::LayerStack;

// Each mapping slows down every later fork(), and a process may have only so many.
constexpr size_t kMaxMappings = 256;
constexpr uint32_t kMinMappedPages = 8;

// Where later layers hide fewer pages of an extent, copying them over it is cheaper than mapping around them.
constexpr uint32_t kMinGapPages = 64;

MutableBytes pages_of(const GuestMemory& memory, uint64_t first_page, uint64_t page_count) {
  return memory.bytes().subspan(first_page * kPageBytes, page_count * kPageBytes);
}

struct Candidate {
  Extent extent;
  uint32_t visible_pages = 0;
};

void add_candidates(const ExtentMap& from_above, const Extent& whole, std::vector<Candidate>& candidates) {
  bool continues = false;
  from_above.visit(whole.first_page, whole.page_count, [&](const Extent& piece) {
    if (piece.layer != whole.layer) {
      continues &= piece.page_count < kMinGapPages;
      return;
    }
    if (!std::exchange(continues, true)) {
      candidates.push_back({piece});
    }
    Candidate& last = candidates.back();
    last.extent.page_count = piece.end_page() - last.extent.first_page;
    last.visible_pages += piece.page_count;
  });
}

// The extents that spare the most copying, oldest layer first.
std::vector<Candidate> extents_to_map(const LayerStack& layers) {
  std::vector<Candidate> best;
  for (uint32_t index = 0; index < layers.layers().size(); ++index) {
    layers.layers()[index].extents().for_each([&](Extent extent) {
      if (!extent.is_zero() && extent.page_count >= kMinMappedPages) {
        extent.layer = index;
        add_candidates(layers.extents(), extent, best);
      }
    });
  }
  std::ranges::sort(best, std::greater(), &Candidate::visible_pages);
  best.resize(std::min(best.size(), kMaxMappings));
  std::ranges::sort(
      best, {}, [](const Candidate& each) { return std::pair(each.extent.layer, each.extent.first_page); });
  return best;
}

template <typename Visitor>
void for_each_run(const PageSet& pages, const Visitor& visit) {
  for (size_t start = 0; start < kChunkPages; ++start) {
    size_t end = start;
    while (end < kChunkPages && pages[end]) {
      ++end;
    }
    if (end > start) {
      visit(start, end - start);
    }
    start = end;
  }
}

// One huge page's worth of guest RAM.
class Chunk {
 public:
  Chunk(const GuestMemory& memory, const File& pagemap, uint32_t first_page,
        const std::vector<bool>& suspects)
      : memory_(memory),
        first_page_(first_page),
        touched_(touched_pages(pagemap, pages(0, kChunkPages))),
        suspect_(touched_) {
    // A zero page is suspect even if it is shared. When Linux splits a huge page, it puts its one page of
    // zeros in the place of each that the guest has zeroed.
    for (size_t index = 0; !suspects.empty() && index < kChunkPages; ++index) {
      suspect_[index] =
          touched_[index] && (suspects[first_page + index] || storage::is_zero(pages(index, 1)));
    }
  }

  // For a chunk of which the base holds nothing. Its zero pages become holes, so that one mapping restores
  // it.
  void store_whole(bool has_base, Layer& output) const {
    bool may_hold_data = suspect_.any();
    for (uint32_t page = first_page_; !has_base && !may_hold_data && page < first_page_ + kChunkPages;
         ++page) {
      may_hold_data = memory_.was_mapped_from_file(page) && !memory_.was_freed(page);
    }
    if (may_hold_data && !storage::is_zero(pages(0, kChunkPages))) {
      output.append_sparse(first_page_, pages(0, kChunkPages));
    }
  }

  void store_changes(const LayerStack& base, MutableBytes scratch, Layer& output) const {
    PageSet changed;
    for_each_run(suspect_, [&](size_t start, size_t count) {
      base.read(first_page_ + start, scratch.subspan(start * kPageBytes, count * kPageBytes));
      for (size_t index = start; index < start + count; ++index) {
        changed[index] = std::memcmp(pages(index, 1).data(), &scratch[index * kPageBytes], kPageBytes) != 0;
      }
    });
    for_each_run(changed, [&](size_t start, size_t count) {
      if (storage::is_zero(pages(start, count))) {
        output.append_zeros(first_page_ + start, count);
      } else {
        output.append_sparse(first_page_ + start, pages(start, count));
      }
    });
    for_each_run(freed_of(base),
                 [&](size_t start, size_t count) { output.append_zeros(first_page_ + start, count); });
  }

 private:
  [[nodiscard]] Bytes pages(size_t start, size_t count) const {
    return pages_of(memory_, first_page_ + start, count);
  }

  // The base's pages that the guest has freed, and not used since.
  [[nodiscard]] PageSet freed_of(const LayerStack& base) const {
    PageSet freed;
    base.extents().visit(first_page_, kChunkPages, [&](const Extent& extent) {
      for (uint32_t page = extent.first_page; !extent.is_zero() && page < extent.end_page(); ++page) {
        freed[page - first_page_] = memory_.was_freed(page);
      }
    });
    return freed & ~touched_;
  }

  const GuestMemory& memory_;
  uint32_t first_page_;
  PageSet touched_;
  PageSet suspect_;  // Those of them that may differ from the base.
};

}  // namespace

MappedLayers load_memory(GuestMemory& memory, const LayerStack& layers) {
  layers.extents().for_each([&](const Extent& extent) {
    if (extent.end_page() * kPageBytes > memory.bytes().size()) {
      fail(ErrorCode::CORRUPT, "layer ", layers.layers()[extent.layer].name(),
           " reaches beyond the VM's memory");
    }
  });

  ExtentMap mapped;
  MappedLayers files;
  for (const auto& [extent, visible_pages] : extents_to_map(layers)) {
    const Layer& layer = layers.layers()[extent.layer];
    memory.map_file(extent.first_page, extent.page_count, layer.file(), Layer::offset_of(extent.first_slot));
    mapped.assign(extent);
    if (!files.contains(layer.name())) {
      files.emplace(layer.name(), File::duplicate(layer.file().get()));
    }
  }
  memory.keep_private();

  layers.extents().for_each([&](const Extent& wanted) {
    mapped.visit(wanted.first_page, wanted.page_count, [&](const Extent& there) {
      const bool right = wanted.is_zero() ? there.is_zero() : there.layer == wanted.layer;
      if (!right) {
        layers.read(there.first_page, pages_of(memory, there.first_page, there.page_count));
      }
    });
  });
  return files;
}

std::vector<bool> find_unshared_pages(const GuestMemory& memory, const File& pagemap) {
  std::vector<bool> unshared(memory.bytes().size() / kPageBytes);
  for (size_t page = 0; page < unshared.size(); page += kChunkPages) {
    const PageSet own = unshared_pages(pagemap, pages_of(memory, page, kChunkPages));
    for (size_t index = 0; own.any() && index < kChunkPages; ++index) {
      unshared[page + index] = own[index];
    }
  }
  return unshared;
}

void store_memory(const GuestMemory& memory, const File& pagemap, const LayerStack& base, Layer& output,
                  const std::vector<bool>& suspects) {
  std::vector<uint8_t> scratch(kHugePageBytes);
  for (uint32_t page = 0; page < memory.bytes().size() / kPageBytes; page += kChunkPages) {
    const Chunk chunk(memory, pagemap, page, suspects);
    if (std::ranges::all_of(base.extents().pieces(page, kChunkPages), &Extent::is_zero)) {
      chunk.store_whole(!base.layers().empty(), output);
    } else {
      chunk.store_changes(base, scratch, output);
    }
  }
  output.seal_and_sync();
}

}  // namespace ramet::vmm
