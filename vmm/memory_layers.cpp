#include "ramet/vmm/memory_layers.h"

#include <numeric>

#include "ramet/schema/error.h"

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
  // libstdc++ searches a word at a time, which matters where a few pages lie in every chunk.
  const PageSet gaps = ~pages;
  for (size_t start = pages._Find_first(); start < kChunkPages;) {
    const size_t end = gaps._Find_next(start);
    visit(start, end - start);
    start = pages._Find_next(end);
  }
}

// One huge page's worth of guest RAM.
class Chunk {
 public:
  Chunk(const GuestMemory& memory, const File& pagemap, uint32_t first_page)
      : content_(pages_of(memory, first_page, kChunkPages)),
        first_page_(first_page),
        suspect_(touched_pages(pagemap, content_)),
        freed_(once_freed(memory) & ~suspect_),
        has_file_(memory.has_pages_from_file(content_)) {}

  // Of `content`, only the written pages are read. If those are all, the chunk's mapping may just be new, and
  // so it is compared with the base.
  Chunk(Bytes content, uint32_t first_page, const PageSet& written)
      : content_(content),
        first_page_(first_page),
        suspect_(written),
        written_(written.all() ? PageSet() : written) {}

  Chunk(const GuestMemory& memory, const File& pagemap, uint32_t first_page, const PageSet& unshared)
      : content_(pages_of(memory, first_page, kChunkPages)),
        first_page_(first_page),
        suspect_(unshared),
        freed_(once_freed(memory)) {
    // A zero page is suspect even if it is shared. Linux puts its one page of zeros in the place of a freed
    // one that is read, and of each that the guest has zeroed when it splits a huge page.
    PageSet maybe_zero = (maybe_zero_pages(pagemap, content_) | freed_) & ~unshared;
    if (maybe_zero.any() || freed_.any()) {
      const PageSet touched = touched_pages(pagemap, content_);
      maybe_zero &= touched;
      freed_ &= ~touched;
    }
    for (size_t index = 0; maybe_zero.any() && index < kChunkPages; ++index) {
      suspect_[index] = unshared[index] || (maybe_zero[index] && storage::is_zero(pages(index, 1)));
    }
    // To make a huge page, the VMM copies a chunk whole. Fewer are mostly the guest's own writes, and
    // comparing those with a scattered base would take longer than storing them.
    if (!unshared.all()) {
      written_ = unshared;
    }
  }

  void store(const LayerStack& base, MutableBytes scratch, Layer& output) const {
    if (!base.layers().empty() && is_known()) {
      append(written_, scratch, output);
    } else if (std::ranges::all_of(base.pieces(first_page_, kChunkPages), &Extent::is_zero)) {
      store_whole(!base.layers().empty(), output);
    } else {
      store_changes(base, scratch, output);
    }
  }

 private:
  // Whether all that may have changed was written to, so that the base need not be looked at.
  [[nodiscard]] bool is_known() const { return suspect_ == written_ && freed_.none(); }

  // For a chunk of which the base holds nothing. Its zero pages become holes, so that one mapping restores
  // it.
  void store_whole(bool has_base, Layer& output) const {
    const bool may_hold_data = suspect_.any() || (!has_base && !freed_.all() && has_file_);
    if (may_hold_data && !storage::is_zero(content_)) {
      output.append_sparse(first_page_, content_);
    }
  }

  void store_changes(const LayerStack& base, MutableBytes scratch, Layer& output) const {
    append(find_changes(base, scratch), scratch, output);
    for_each_run(freed_of(base),
                 [&](size_t start, size_t count) { output.append_zeros(first_page_ + start, count); });
  }

  void append(const PageSet& changed, MutableBytes scratch, Layer& output) const {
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
  }

  [[nodiscard]] PageSet once_freed(const GuestMemory& memory) const {
    PageSet freed;
    for (size_t index = 0; memory.has_freed_any() && index < kChunkPages; ++index) {
      freed[index] = memory.was_freed(first_page_ + index);
    }
    return freed;
  }

  [[nodiscard]] Bytes pages(size_t start, size_t count) const {
    return content_.subspan(start * kPageBytes, count * kPageBytes);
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

  Bytes content_;
  uint32_t first_page_;
  PageSet suspect_;  // They may differ from the base.
  PageSet written_;  // Those of them that the guest has most likely changed.
  PageSet freed_;    // And not touched since.
  bool has_file_ = false;
};

}  // namespace

std::vector<PageSet> find_unshared_pages(const GuestMemory& memory, const File& pagemap) {
  std::vector<PageSet> unshared(memory.bytes().size() / kHugePageBytes);
  for (size_t chunk = 0; chunk < unshared.size(); ++chunk) {
    unshared[chunk] = unshared_pages(pagemap, pages_of(memory, chunk * kChunkPages, kChunkPages));
  }
  return unshared;
}

void store_memory(const GuestMemory& memory, const File& pagemap, const LayerStack& base, Layer& output,
                  const std::vector<PageSet>& unshared) {
  std::vector<uint8_t> scratch(kHugePageBytes);
  for (uint32_t page = 0; page < memory.bytes().size() / kPageBytes; page += kChunkPages) {
    const Chunk chunk = unshared.empty() ? Chunk(memory, pagemap, page)
                                         : Chunk(memory, pagemap, page, unshared[page / kChunkPages]);
    chunk.store(base, scratch, output);
  }
  output.seal_and_sync();
}

uint64_t WrittenPages::count() const {
  return std::accumulate(by_chunk.begin(), by_chunk.end(), uint64_t{0},
                         [](uint64_t sum, const PageSet& pages) { return sum + pages.count(); });
}

void WrittenPages::copy_from(const GuestMemory& memory) {
  std::vector<uint8_t>& target = copies.emplace();
  target.reserve(count() * kPageBytes);
  for (size_t chunk = 0; chunk < by_chunk.size(); ++chunk) {
    for_each_run(by_chunk[chunk], [&](size_t start, size_t count) {
      const Bytes run = pages_of(memory, chunk * kChunkPages + start, count);
      target.insert(target.end(), run.begin(), run.end());
    });
  }
}

void store_written(const GuestMemory& memory, const WrittenPages& written, const LayerStack& base,
                   Layer& output) {
  std::vector<uint8_t> scratch(kHugePageBytes);
  std::vector<uint8_t> spread(written.copies ? kHugePageBytes : 0);
  size_t taken = 0;
  for (size_t chunk = 0; chunk < written.by_chunk.size(); ++chunk) {
    Bytes content = pages_of(memory, chunk * kChunkPages, kChunkPages);
    if (written.copies) {
      const Bytes copies = *written.copies;
      for_each_run(written.by_chunk[chunk], [&](size_t start, size_t count) {
        std::ranges::copy(copies.subspan(taken, count * kPageBytes), &spread[start * kPageBytes]);
        taken += count * kPageBytes;
      });
      content = spread;
    }
    Chunk(content, chunk * kChunkPages, written.by_chunk[chunk]).store(base, scratch, output);
  }
  output.seal_and_sync();
}

}  // namespace ramet::vmm
