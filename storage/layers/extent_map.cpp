#include "ramet/storage/layers/extent_map.h"

#include <algorithm>

namespace ramet::storage {

Extent Extent::slice(uint64_t first, uint64_t end) const {
  const auto skipped = static_cast<uint32_t>(first - first_page);
  return {first_page + skipped, static_cast<uint32_t>(end - first), is_zero() ? kZero : first_slot + skipped,
          layer};
}

void ExtentMap::assign(const Extent& extent) {
  split_at(extent.first_page);
  split_at(extent.end_page());
  const auto next =
      extents_.erase(extents_.lower_bound(extent.first_page), extents_.lower_bound(extent.end_page()));
  const auto inserted = extents_.emplace_hint(next, extent.first_page, extent);
  join_with_previous(next);
  join_with_previous(inserted);
}

void ExtentMap::visit(uint64_t first_page, uint64_t page_count, const Visitor& visitor) const {
  const uint64_t end = first_page + page_count;
  auto position = extents_.upper_bound(first_page);
  if (position != extents_.begin() && std::prev(position)->second.end_page() > first_page) {
    --position;
  }
  for (uint64_t page = first_page; page < end;) {
    const uint64_t next_start = position == extents_.end() ? end : std::min(end, position->first);
    Extent piece;
    if (next_start > page) {
      piece = {static_cast<uint32_t>(page), static_cast<uint32_t>(next_start - page), Extent::kZero,
               Extent::kNoLayer};
    } else {
      piece = position->second.slice(page, std::min(end, position->second.end_page()));
      ++position;
    }
    visitor(piece);
    page = piece.end_page();
  }
}

void ExtentMap::for_each(const Visitor& visitor) const {
  for (const auto& [first_page, extent] : extents_) {
    visitor(extent);
  }
}

std::vector<Extent> ExtentMap::pieces(uint64_t first_page, uint64_t page_count) const {
  std::vector<Extent> found;
  visit(first_page, page_count, [&](const Extent& piece) { found.push_back(piece); });
  return found;
}

void ExtentMap::split_at(uint64_t page) {
  const auto next = extents_.lower_bound(page);
  if (next == extents_.begin()) {
    return;
  }
  Extent& before = std::prev(next)->second;
  if (before.end_page() > page) {
    extents_.emplace_hint(next, page, before.slice(page, before.end_page()));
    before = before.slice(before.first_page, page);
  }
}

void ExtentMap::join_with_previous(Map::iterator position) {
  if (position == extents_.begin() || position == extents_.end()) {
    return;
  }
  Extent& before = std::prev(position)->second;
  const Extent& after = position->second;
  const uint32_t continuing_slot = before.is_zero() ? Extent::kZero : before.first_slot + before.page_count;
  if (before.end_page() == after.first_page && before.layer == after.layer &&
      after.first_slot == continuing_slot) {
    before.page_count += after.page_count;
    extents_.erase(position);
  }
}

}  // namespace ramet::storage
