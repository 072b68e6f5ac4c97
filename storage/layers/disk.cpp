#include "ramet/storage/layers/disk.h"

#include <algorithm>
#include <array>

#include "ramet/schema/error.h"

namespace ramet::storage {
namespace {

using Page = std::array<uint8_t, kPageBytes>;

// How much of a transfer comes next: all its whole pages, or else the part of one page.
size_t next_step(uint64_t offset, size_t remaining) {
  const uint64_t within = offset % kPageBytes;
  if (within == 0 && remaining >= kPageBytes) {
    return remaining - remaining % kPageBytes;
  }
  return std::min(remaining, kPageBytes - within);
}

}  // namespace

Disk::Disk(uint64_t size_bytes, LayerStack shared, Layer top)
    : size_bytes_(size_bytes), stack_(std::move(shared)) {
  stack_.push(std::move(top));
}

void Disk::read(uint64_t offset, MutableBytes target) const {
  require_within(offset, target.size());
  while (!target.empty()) {
    const size_t step = next_step(offset, target.size());
    if (step >= kPageBytes) {
      stack_.read(offset / kPageBytes, target.first(step));
    } else {
      Page page;
      stack_.read(offset / kPageBytes, page);
      std::copy_n(page.begin() + offset % kPageBytes, step, target.begin());
    }
    offset += step;
    target = target.subspan(step);
  }
}

bool Disk::read_if_cached(uint64_t offset, MutableBytes target) const {
  require_within(offset, target.size());
  return offset % kPageBytes == 0 && target.size() % kPageBytes == 0 &&
         stack_.read_if_cached(offset / kPageBytes, target);
}

void Disk::write(uint64_t offset, Bytes source) {
  require_within(offset, source.size());
  while (!source.empty()) {
    const size_t step = next_step(offset, source.size());
    if (step >= kPageBytes) {
      stack_.write(offset / kPageBytes, source.first(step));
    } else {
      Page page;
      stack_.read(offset / kPageBytes, page);
      std::copy_n(source.begin(), step, page.begin() + offset % kPageBytes);
      stack_.write(offset / kPageBytes, page);
    }
    offset += step;
    source = source.subspan(step);
  }
}

void Disk::trim(uint64_t offset, uint64_t size) {
  require_within(offset, size);
  const uint64_t first_page = (offset + kPageBytes - 1) / kPageBytes;
  const uint64_t end_page = (offset + size) / kPageBytes;
  if (end_page > first_page) {
    stack_.write_zeros(first_page, end_page - first_page);
  }
}

void Disk::flush() {
  auto& layers = stack_.layers();
  std::for_each(layers.begin(), layers.end() - 1, [](Layer& layer) { layer.seal_and_sync(); });
  layers.back().flush();
}

void Disk::cut(Layer next) {
  if (stack_.layers().back().extents().size() > 0) {
    stack_.push(std::move(next));
  }
}

LayerStack Disk::into_shared() && {
  if (stack_.layers().back().extents().size() == 0) {
    stack_.pop_empty();
  }
  return std::move(stack_);
}

void Disk::require_within(uint64_t offset, uint64_t size) const {
  if (offset > size_bytes_ || size > size_bytes_ - offset) {
    fail(ErrorCode::INVALID_ARGUMENT, size, " bytes at ", offset, " lie beyond the disk's end");
  }
}

void import_disk_image(const File& image, Layer& layer) {
  // Skipping only long runs of zeros keeps the index small. Shorter ones become holes.
  constexpr uint64_t kStepBytes = 256 * kKiB;
  std::vector<uint8_t> buffer(kStepBytes);
  const uint64_t size = image.size();
  if (size % kPageBytes != 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "the disk image's size, ", size, " bytes, is no multiple of 4 KiB");
  }
  for (uint64_t offset = 0; offset < size; offset += kStepBytes) {
    const MutableBytes pages = MutableBytes(buffer).first(std::min(kStepBytes, size - offset));
    image.read_at(offset, pages);
    if (!is_zero(pages)) {
      layer.append_sparse(offset / kPageBytes, pages);
    }
  }
  layer.seal_and_sync();
}

}  // namespace ramet::storage
