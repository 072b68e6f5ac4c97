#include "ramet/vmm/memory_layers.h"

#include <array>
#include <bitset>

#include "ramet/schema/error.h"

namespace ramet::vmm {
namespace {

using storage::Extent;
using storage::Layer;
using storage::LayerStack;

// Each mapping slows down every later fork(), and a process may have only so many.
constexpr size_t kMaxMappings = 256;
constexpr uint32_t kMinMappedPages = 64;

constexpr size_t kChunkPages = kHugePageBytes / kPageBytes;
using PageSet = std::bitset<kChunkPages>;

MutableBytes pages_of(const GuestMemory& memory, uint64_t first_page, uint64_t page_count) {
  return memory.bytes().subspan(first_page * kPageBytes, page_count * kPageBytes);
}

// The largest extents of all layers, oldest layer first. An extent is taken whole even if later layers cover
// bits of it: copying those over it is cheaper than mapping around them.
std::vector<Extent> extents_to_map(const LayerStack& layers) {
  std::vector<Extent> large;
  for (uint32_t index = 0; index < layers.layers().size(); ++index) {
    layers.layers()[index].extents().for_each([&](Extent extent) {
      if (!extent.is_zero() && extent.page_count >= kMinMappedPages) {
        extent.layer = index;
        large.push_back(extent);
      }
    });
  }
  std::sort(large.begin(), large.end(),
            [](const Extent& left, const Extent& right) { return left.page_count > right.page_count; });
  large.resize(std::min(large.size(), kMaxMappings));
  std::sort(large.begin(), large.end(),
            [](const Extent& left, const Extent& right) { return left.layer < right.layer; });
  return large;
}

// The pages of a chunk that have memory of their own. The others still are what they were loaded as.
PageSet touched_pages(const File& pagemap, Bytes chunk) {
  constexpr uint64_t kPresent = 1ULL << 63;
  constexpr uint64_t kSwapped = 1ULL << 62;
  constexpr uint64_t kFromFile = 1ULL << 61;
  std::array<uint64_t, kChunkPages> entries{};
  const uint64_t first_page = reinterpret_cast<uintptr_t>(chunk.data()) / kPageBytes;
  pagemap.read_at(first_page * sizeof(uint64_t), writable_object_bytes(entries));
  PageSet touched;
  for (size_t index = 0; index < kChunkPages; ++index) {
    touched[index] = (entries[index] & (kPresent | kSwapped)) != 0 && (entries[index] & kFromFile) == 0;
  }
  return touched;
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

// A first layer takes whole chunks, with holes for their zero pages, so that a few mappings restore it.
void store_whole_chunk(const GuestMemory& memory, uint32_t first_page, const PageSet& touched,
                       Layer& output) {
  bool may_hold_data = touched.any();
  for (size_t index = 0; index < kChunkPages && !may_hold_data; ++index) {
    may_hold_data = memory.is_mapped_from_file(first_page + index);
  }
  const Bytes chunk = pages_of(memory, first_page, kChunkPages);
  if (may_hold_data && !storage::is_zero(chunk)) {
    output.append_sparse(first_page, chunk);
  }
}

void store_chunk_changes(const GuestMemory& memory, uint32_t first_page, const PageSet& touched,
                         const LayerStack& base, MutableBytes scratch, Layer& output) {
  PageSet written;
  PageSet zeroed;
  for_each_run(touched, [&](size_t start, size_t count) {
    base.read(first_page + start, scratch.subspan(start * kPageBytes, count * kPageBytes));
    for (size_t index = start; index < start + count; ++index) {
      const Bytes page = pages_of(memory, first_page + index, 1);
      if (std::memcmp(page.data(), &scratch[index * kPageBytes], kPageBytes) != 0) {
        (storage::is_zero(page) ? zeroed : written).set(index);
      }
    }
  });
  for_each_run(written, [&](size_t start, size_t count) {
    output.write(first_page + start, pages_of(memory, first_page + start, count));
  });
  for_each_run(zeroed, [&](size_t start, size_t count) { output.write_zeros(first_page + start, count); });
}

}  // namespace

void load_memory(GuestMemory& memory, const LayerStack& layers) {
  layers.extents().for_each([&](const Extent& extent) {
    if (extent.end_page() * kPageBytes > memory.bytes().size()) {
      fail(ErrorCode::CORRUPT, "layer ", layers.layers()[extent.layer].name(),
           " reaches beyond the VM's memory");
    }
  });

  storage::ExtentMap mapped;
  for (const Extent& extent : extents_to_map(layers)) {
    memory.map_file(extent.first_page, extent.page_count, layers.layers()[extent.layer].file(),
                    Layer::offset_of(extent.first_slot));
    mapped.assign(extent);
  }

  layers.extents().for_each([&](const Extent& wanted) {
    mapped.visit(wanted.first_page, wanted.page_count, [&](const Extent& there) {
      const bool right = wanted.is_zero() ? there.is_zero() : there.layer == wanted.layer;
      if (!right) {
        layers.read(there.first_page, pages_of(memory, there.first_page, there.page_count));
      }
    });
  });
}

void store_memory(const GuestMemory& memory, const LayerStack& base, Layer& output) {
  const File pagemap = File::open("/proc/self/pagemap");
  std::vector<uint8_t> scratch(kHugePageBytes);
  for (uint32_t page = 0; page < memory.bytes().size() / kPageBytes; page += kChunkPages) {
    const PageSet touched = touched_pages(pagemap, pages_of(memory, page, kChunkPages));
    if (base.layers().empty()) {
      store_whole_chunk(memory, page, touched, output);
    } else {
      store_chunk_changes(memory, page, touched, base, scratch, output);
    }
  }
  output.seal_and_sync();
}

}  // namespace ramet::vmm
