#include "ramet/vmm/memory_layers.h"

#include "ramet/schema/error.h"
#include "ramet/vmm/page_map.h"

namespace ramet::vmm {
namespace {

using storage::Extent;
using storage::Layer;
using storage::LayerStack;

MutableBytes pages_of(const GuestMemory& memory, uint64_t first_page, uint64_t page_count) {
  return memory.bytes().subspan(first_page * kPageBytes, page_count * kPageBytes);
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
    for (size_t index = 0; index < kChunkPages; ++index) {
      freed_[index] = !touched_[index] && memory.was_freed(first_page + index);
    }
  }

  // Whether it is sure to be as the base has it.
  [[nodiscard]] bool is_unchanged() const { return suspect_.none() && freed_.none(); }

  // For a chunk of which the base holds nothing. Its zero pages become holes, so that one mapping restores
  // it.
  void store_whole(bool has_base, Layer& output) const {
    const bool may_hold_data =
        suspect_.any() || (!has_base && !freed_.all() && memory_.has_pages_from_file(pages(0, kChunkPages)));
    if (may_hold_data && !storage::is_zero(pages(0, kChunkPages))) {
      output.append_sparse(first_page_, pages(0, kChunkPages));
    }
  }

  void store_changes(const LayerStack& base, MutableBytes scratch, Layer& output) const {
    const PageSet changed = find_changes(base, scratch);
    std::vector<Extent> runs;
    size_t gathered = 0;
    for_each_run(changed, [&](uint32_t start, uint32_t count) {
      if (storage::is_zero(pages(start, count))) {
        output.append_zeros(first_page_ + start, count);
        return;
      }
      runs.push_back({first_page_ + start, count});
      std::ranges::copy(pages(start, count), &scratch[gathered]);
      gathered += count * kPageBytes;
    });
    output.append_sparse(runs, scratch.first(gathered));
    for_each_run(freed_of(base),
                 [&](size_t start, size_t count) { output.append_zeros(first_page_ + start, count); });
  }

 private:
  [[nodiscard]] Bytes pages(size_t start, size_t count) const {
    return pages_of(memory_, first_page_ + start, count);
  }

  [[nodiscard]] PageSet find_changes(const LayerStack& base, MutableBytes scratch) const {
    std::vector<Extent> pieces;
    for_each_run(suspect_, [&](size_t start, size_t count) {
      std::ranges::copy(base.pieces(first_page_ + start, count), std::back_inserter(pieces));
    });
    base.read_pieces(std::move(pieces), first_page_, scratch);
    PageSet changed;
    for (size_t index = 0; index < kChunkPages; ++index) {
      changed[index] = suspect_[index] &&
                       std::memcmp(pages(index, 1).data(), &scratch[index * kPageBytes], kPageBytes) != 0;
    }
    return changed;
  }

  // The base's pages that the guest has freed, and not used since.
  [[nodiscard]] PageSet freed_of(const LayerStack& base) const {
    PageSet stored;
    for (const Extent& extent : base.pieces(first_page_, kChunkPages)) {
      for (uint32_t page = extent.first_page; !extent.is_zero() && page < extent.end_page(); ++page) {
        stored[page - first_page_] = true;
      }
    }
    return stored & freed_;
  }

  const GuestMemory& memory_;
  uint32_t first_page_;
  PageSet touched_;
  PageSet suspect_;  // Those of them that may differ from the base.
  PageSet freed_;    // And not touched since.
};

}  // namespace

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
    if (!base.layers().empty() && chunk.is_unchanged()) {
      continue;
    }
    if (std::ranges::all_of(base.pieces(page, kChunkPages), &Extent::is_zero)) {
      chunk.store_whole(!base.layers().empty(), output);
    } else {
      chunk.store_changes(base, scratch, output);
    }
  }
  output.seal_and_sync();
}

}  // namespace ramet::vmm
