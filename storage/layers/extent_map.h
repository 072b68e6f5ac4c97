// Maps the pages of a disk or of memory to the places that hold them.
#pragma once

#include "ramet/schema/message.h"
#include "ramet/schema/size.h"

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

namespace ramet::storage {

// A run of pages, and where their content lies.
struct Extent {
  static constexpr uint32_t kZero = UINT32_MAX;     // These pages are zero.
  static constexpr uint32_t kNoLayer = UINT32_MAX;  // Nothing covers these pages.

  uint32_t first_page = 0;
  uint32_t page_count = 0;
  uint32_t first_slot = kZero;
  uint32_t layer = 0;

  [[nodiscard]] uint64_t end_page() const { return uint64_t{first_page} + page_count; }
  [[nodiscard]] bool is_zero() const { return first_slot == kZero; }

  // The part from page `first` up to page `end`, both within this extent.
  [[nodiscard]] Extent slice(uint64_t first, uint64_t end) const;

  // Its place among `pages`, which begin at page `start`.
  [[nodiscard]] MutableBytes within(MutableBytes pages, uint64_t start) const {
    return pages.subspan((first_page - start) * kPageBytes, page_count * kPageBytes);
  }

  bool operator==(const Extent&) const = default;
};

// Extents without overlap. A look-up's cost depends on their number alone, not on how many layers they came
// from.
class ExtentMap {
 public:
  using Visitor = std::function<void(const Extent&)>;

  // Replaces whatever covered these pages, and joins neighbours that continue each other.
  void assign(const Extent& extent);

  // Visits the whole range in order. Gaps come as zero extents of kNoLayer.
  void visit(uint64_t first_page, uint64_t page_count, const Visitor& visitor) const;

  void for_each(const Visitor& visitor) const;

  // What visit() would see, for a caller that changes the map.
  [[nodiscard]] std::vector<Extent> pieces(uint64_t first_page, uint64_t page_count) const;

  [[nodiscard]] size_t size() const { return extents_.size(); }
  [[nodiscard]] uint64_t end_page() const {
    return extents_.empty() ? 0 : extents_.rbegin()->second.end_page();
  }

 private:
  using Map = std::map<uint64_t, Extent>;

  void split_at(uint64_t page);
  void join_with_previous(Map::iterator position);

  Map extents_;
};

}  // namespace ramet::storage
