#include "ramet/vmm/page_map.h"
#include "ramet/schema/error.h"

#include <sys/ioctl.h>

#include <array>
#include <vector>

namespace ramet::vmm {
namespace {

constexpr uint64_t kPresent = 1ULL << 63;
constexpr uint64_t kSwapped = 1ULL << 62;
constexpr uint64_t kFromFile = 1ULL << 61;
constexpr uint64_t kExclusive = 1ULL << 56;

// The kernel's page_region and pm_scan_arg.
struct ScannedRegion {
  uint64_t start;
  uint64_t end;
  uint64_t categories;
};

struct Scan {
  uint64_t size = sizeof(Scan);
  uint64_t flags = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t walk_end = 0;
  ScannedRegion* regions = nullptr;
  uint64_t region_count = 0;
  uint64_t max_pages = 0;
  uint64_t inverted_categories = 0;
  uint64_t required_categories = 0;
  uint64_t sufficient_categories = 0;
  uint64_t returned_categories = 0;
};

constexpr uint64_t kProtectMatching = 1 << 0;
constexpr uint64_t kRequireAsyncProtection = 1 << 1;

constexpr uint64_t kIsWritten = 1 << 1;
constexpr uint64_t kIsZeroPage = 1 << 5;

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

PageSet maybe_zero_pages(const File& pagemap, Bytes chunk) {
  const auto start = reinterpret_cast<uintptr_t>(chunk.data());
  std::array<ScannedRegion, kChunkPages / 2> regions;
  Scan scan{.start = start,
            .end = start + chunk.size(),
            .regions = regions.data(),
            .region_count = regions.size(),
            .required_categories = kIsZeroPage,
            .returned_categories = kIsZeroPage};
  const int count = ::ioctl(pagemap.get(), kPagemapScan, &scan);
  PageSet pages;
  if (count < 0 || scan.walk_end != scan.end) {
    return pages.set();
  }
  for (const ScannedRegion& region : std::span(regions).first(count)) {
    for (uint64_t address = region.start; address < region.end; address += kPageBytes) {
      pages[(address - start) / kPageBytes] = true;
    }
  }
  return pages;
}

void for_each_written_run(const File& pagemap, Bytes range, Protection protection,
                          const std::function<void(Bytes)>& visit) {
  constexpr size_t kRegionsPerCall = 4096;
  const auto start = reinterpret_cast<uintptr_t>(range.data());
  std::vector<ScannedRegion> regions(kRegionsPerCall);
  Scan scan{.flags = kRequireAsyncProtection | (protection == Protection::kRenew ? kProtectMatching : 0),
            .start = start,
            .end = start + range.size(),
            .regions = regions.data(),
            .region_count = regions.size(),
            .required_categories = kIsWritten,
            .returned_categories = kIsWritten};
  for (; scan.start < scan.end; scan.start = scan.walk_end) {
    const int count = check(::ioctl(pagemap.get(), kPagemapScan, &scan), "find the guest's written pages");
    for (const ScannedRegion& region : std::span(regions).first(count)) {
      visit(range.subspan(region.start - start, region.end - region.start));
    }
  }
}

}  // namespace ramet::vmm
