#include "ramet/vmm/guest_memory.h"

#include <sys/mman.h>

#include "ramet/schema/error.h"
#include "ramet/vmm/layout.h"

namespace ramet::vmm {
namespace {

uint8_t* map(void* address, size_t size, int flags, int descriptor, uint64_t offset) {
  void* start = ::mmap(address, size, PROT_READ | PROT_WRITE, flags, descriptor, static_cast<off_t>(offset));
  check(start == MAP_FAILED ? -1 : 0, "map ", format_bytes(size));
  return static_cast<uint8_t*>(start);
}

}  // namespace

void map_file(MutableBytes range, const File& file, uint64_t file_offset) {
  map(range.data(), range.size(), MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file.get(), file_offset);
}

void keep_private(MutableBytes range) {
  check(::madvise(range.data(), range.size(), MADV_DONTDUMP), "keep guest RAM out of core dumps");
  // A page that the kernel merged with its like would pass for one that is unchanged since a fork.
  ::madvise(range.data(), range.size(), MADV_UNMERGEABLE);
}

Mapping::Mapping(size_t size, int flags, int descriptor)
    : bytes_(map(nullptr, size, flags, descriptor, 0), size) {}

Mapping::~Mapping() {
  if (!bytes_.empty()) {
    ::munmap(bytes_.data(), bytes_.size());
  }
}

GuestMemory::GuestMemory(uint64_t size_bytes)
    : reservation_(size_bytes + kHugePageBytes, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1),
      from_file_(size_bytes / kHugePageBytes + 1) {
  // KVM gives the guest a huge page only where both addresses are aligned to one.
  const auto start = reinterpret_cast<uintptr_t>(reservation_.bytes().data());
  bytes_ = reservation_.bytes().subspan(kHugePageBytes - start % kHugePageBytes, size_bytes);
  allow_huge_pages(true);
  keep_private(bytes_);
}

void GuestMemory::allow_huge_pages(bool allowed) const {
  *allows_huge_pages_ = allowed;
  // Advice that a kernel may decline: without huge pages, forks are slower and nothing else.
  ::madvise(bytes_.data(), bytes_.size(), allowed ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void GuestMemory::pass_to_children(bool passes) const {
  check(::madvise(bytes_.data(), bytes_.size(), passes ? MADV_DOFORK : MADV_DONTFORK),
        "say who inherits guest RAM");
}

std::vector<GuestMemory::Region> GuestMemory::regions() const {
  if (bytes_.size() <= layout::kLowMemoryEnd) {
    return {{0, bytes_}};
  }
  return {{0, bytes_.first(layout::kLowMemoryEnd)},
          {layout::kHighMemory, bytes_.subspan(layout::kLowMemoryEnd)}};
}

MutableBytes GuestMemory::at(uint64_t guest_address, uint64_t size) const {
  const uint64_t low_bytes = std::min(bytes_.size(), layout::kLowMemoryEnd);
  const bool high = guest_address >= layout::kHighMemory;
  const MutableBytes region = high ? bytes_.subspan(low_bytes) : bytes_.first(low_bytes);
  const uint64_t offset = high ? guest_address - layout::kHighMemory : guest_address;
  if (offset > region.size() || size > region.size() - offset) {
    fail(ErrorCode::GUEST_FAILED, size, " bytes at 0x", std::hex, guest_address,
         " are not in the guest's RAM");
  }
  return region.subspan(offset, size);
}

void GuestMemory::move_in(MutableBytes mapping, MutableBytes range) const {
  void* moved =
      ::mremap(mapping.data(), mapping.size(), range.size(), MREMAP_MAYMOVE | MREMAP_FIXED, range.data());
  check(moved == MAP_FAILED ? -1 : 0, "put ", format_bytes(range.size()), " of the guest's RAM in place");
  if (*allows_huge_pages_) {
    ::madvise(range.data(), range.size(), MADV_HUGEPAGE);
  }
}

std::pair<size_t, size_t> GuestMemory::chunks_of(Bytes range) const {
  const auto offset = static_cast<size_t>(range.data() - bytes_.data());
  return {offset / kHugePageBytes, (offset + range.size() + kHugePageBytes - 1) / kHugePageBytes};
}

bool GuestMemory::has_pages_from_file(Bytes range) const {
  const auto [first, end] = chunks_of(range);
  return std::ranges::any_of(std::span(from_file_).subspan(first, end - first), [](bool has) { return has; });
}

void GuestMemory::note_file(Bytes range) {
  for (auto [chunk, end] = chunks_of(range); chunk < end; ++chunk) {
    from_file_[chunk] = true;
  }
}

void GuestMemory::copy_from_files(MutableBytes range) const {
  const std::vector<uint8_t> content(range.begin(), range.end());
  map(range.data(), range.size(), MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  // With the same advice as its neighbours, it becomes one mapping with them.
  ::madvise(range.data(), range.size(), MADV_HUGEPAGE);
  keep_private(range);
  std::ranges::copy(content, range.begin());
}

void GuestMemory::free(MutableBytes range) {
  const auto offset = static_cast<uint64_t>(range.data() - bytes_.data());
  const uint64_t first_page = (offset + kPageBytes - 1) / kPageBytes;
  const uint64_t end_page = (offset + range.size()) / kPageBytes;
  if (end_page > first_page) {
    // Where a file is mapped, its bytes come back. The mark keeps them out of snapshots.
    freed_.resize(std::max(freed_.size(), end_page));
    std::fill_n(freed_.begin() + static_cast<ptrdiff_t>(first_page), end_page - first_page, true);
    check(::madvise(&bytes_[first_page * kPageBytes], (end_page - first_page) * kPageBytes, MADV_DONTNEED),
          "free guest RAM");
  }
}

}  // namespace ramet::vmm
