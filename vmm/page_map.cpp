#include "ramet/vmm/page_map.h"

#include <array>

namespace ramet::vmm {
namespace {

constexpr uint64_t kPresent = 1ULL << 63;
constexpr uint64_t kSwapped = 1ULL << 62;
constexpr uint64_t kFromFile = 1ULL << 61;
constexpr uint64_t kExclusive = 1ULL << 56;

PageSet anonymous_pages(const File& pagemap, Bytes chunk, uint64_t flags) {
  std::array<uint64_t, kChunkPages> entries{};
  const uint64_t first_page = reinterpret_cast<uintptr_t>(chunk.data()) / kPageBytes;
  pagemap.read_at(first_page * sizeof(uint64_t), writable_object_bytes(entries));
  PageSet pages;
  for (size_t index = 0; index < kChunkPages; ++index) {
    const uint64_t entry = entries[index];
    pages[index] = ((entry & flags) == flags || (entry & kSwapped) != 0) && (entry & kFromFile) == 0;
  }
  return pages;
}

}  // namespace

PageSet touched_pages(const File& pagemap, Bytes chunk) {
  return anonymous_pages(pagemap, chunk, kPresent);
}

PageSet unshared_pages(const File& pagemap, Bytes chunk) {
  return anonymous_pages(pagemap, chunk, kPresent | kExclusive);
}

}  // namespace ramet::vmm
