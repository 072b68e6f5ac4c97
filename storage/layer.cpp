#include "ramet/storage/layer.h"

#include <xxhash.h>

#include <algorithm>
#include <array>

#include "ramet/schema/error.h"
#include "ramet/schema/records.capnp.h"

namespace ramet::storage {
namespace {

constexpr std::array<char, 8> kMagic = {'R', 'A', 'M', 'E', 'T', 'L', 'Y', 'R'};
constexpr uint32_t kMaxPages = api::MAX_DISK_BYTES / kPageBytes;
constexpr uint32_t kPagesPerRead = 256;

struct Header {
  std::array<char, 8> magic{};
  uint32_t version = 0;
  uint32_t slot_count = 0;
  uint64_t index_bytes = 0;
  uint64_t index_checksum = 0;
};

uint64_t checksums_offset(uint32_t slot_count) {
  return Layer::offset_of(slot_count);
}

uint64_t index_offset(uint32_t slot_count) {
  return checksums_offset(slot_count) + slot_count * sizeof(uint64_t);
}

Header read_header(const File& file) {
  Header header;
  if (file.size() >= sizeof header) {
    file.read_at(0, writable_object_bytes(header));
  }
  return header;
}

template <typename Span>
Span page_at(Span pages, size_t index) {
  return pages.subspan(index * kPageBytes, kPageBytes);
}

}  // namespace

uint64_t checksum(Bytes bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

bool is_zero(Bytes bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

Layer Layer::create(std::string name, File file) {
  return {std::move(name), std::move(file)};
}

Layer Layer::open(std::string name, File file) {
  Layer layer(std::move(name), std::move(file));
  layer.load_index();
  layer.durable_ = true;
  return layer;
}

void Layer::load_index() {
  const Header header = read_header(file_);
  if (header.magic != kMagic) {
    fail(ErrorCode::CORRUPT, "layer ", name_, " has no header: it is damaged, or was never finished");
  }
  if (header.version != records::FORMAT_VERSION) {
    fail(ErrorCode::INCOMPATIBLE, "layer ", name_, " has format version ", header.version,
         ", and this release reads version ", records::FORMAT_VERSION);
  }
  const uint64_t offset = index_offset(header.slot_count);
  if (file_.size() < offset || file_.size() - offset != header.index_bytes) {
    fail(ErrorCode::CORRUPT, "layer ", name_, " doesn't have the size that its header gives");
  }
  std::vector<uint8_t> bytes(header.index_bytes);
  file_.read_at(offset, bytes);
  if (checksum(bytes) != header.index_checksum) {
    fail(ErrorCode::CORRUPT, "the index of layer ", name_, " fails its checksum");
  }

  slot_count_ = header.slot_count;
  const auto index = Message<records::LayerIndex>::parse(bytes);
  uint64_t previous_end = 0;
  for (const auto stored : index->getExtents()) {
    const Extent extent{stored.getFirstPage(), stored.getPageCount(), stored.getFirstSlot()};
    const bool in_file = extent.is_zero() || uint64_t{extent.first_slot} + extent.page_count <= slot_count_;
    if (!in_file || extent.page_count == 0 || extent.first_page < previous_end ||
        extent.end_page() > kMaxPages) {
      fail(ErrorCode::CORRUPT, "the index of layer ", name_, " is impossible at page ", extent.first_page);
    }
    previous_end = extent.end_page();
    extents_.assign(extent);
  }
}

void Layer::read(uint32_t first_slot, MutableBytes pages) const {
  std::vector<uint64_t> expected(pages.size() / kPageBytes);
  if (unsealed_checksums_.empty()) {
    file_.read_at(checksums_offset(slot_count_) + first_slot * sizeof(uint64_t),
                  {reinterpret_cast<uint8_t*>(expected.data()), expected.size() * sizeof(uint64_t)});
  } else {
    std::copy_n(unsealed_checksums_.begin() + first_slot, expected.size(), expected.begin());
  }
  file_.read_at(offset_of(first_slot), pages);
  for (size_t index = 0; index < expected.size(); ++index) {
    if (checksum(page_at(pages, index)) != expected[index]) {
      fail(ErrorCode::CORRUPT, "slot ", first_slot + index, " of layer ", name_, " fails its checksum");
    }
  }
}

void Layer::verify() const {
  std::vector<uint8_t> buffer(kPagesPerRead * kPageBytes);
  for (uint32_t slot = 0; slot < slot_count_; slot += kPagesPerRead) {
    read(slot, MutableBytes(buffer).first(std::min(kPagesPerRead, slot_count_ - slot) * kPageBytes));
  }
}

void Layer::write(uint32_t first_page, Bytes pages) {
  std::vector<Extent> pieces;
  extents_.visit(first_page, pages.size() / kPageBytes,
                 [&](const Extent& piece) { pieces.push_back(piece); });
  for (const Extent& piece : pieces) {
    const uint32_t slot = piece.is_zero() ? next_slots(piece.page_count) : piece.first_slot;
    const Bytes content =
        pages.subspan((piece.first_page - first_page) * kPageBytes, piece.page_count * kPageBytes);
    file_.write_at(offset_of(slot), content);
    record({piece.first_page, piece.page_count, slot}, content);
  }
}

void Layer::append_sparse(uint32_t first_page, Bytes pages) {
  const auto count = static_cast<uint32_t>(pages.size() / kPageBytes);
  const uint32_t slot = next_slots(count);
  for (uint32_t start = 0; start < count;) {
    uint32_t end = start;
    while (end < count && !is_zero(page_at(pages, end))) {
      ++end;
    }
    file_.write_at(offset_of(slot + start), pages.subspan(start * kPageBytes, (end - start) * kPageBytes));
    start = end + 1;
  }
  record({first_page, count, slot}, pages);
}

void Layer::write_zeros(uint32_t first_page, uint32_t page_count) {
  extents_.assign({first_page, page_count, Extent::kZero});
}

uint32_t Layer::next_slots(uint64_t count) const {
  if (slot_count_ + count > kMaxPages) {
    fail(ErrorCode::NO_CAPACITY, "layer ", name_, " is full");
  }
  return slot_count_;
}

void Layer::record(const Extent& extent, Bytes pages) {
  slot_count_ = std::max(slot_count_, extent.first_slot + extent.page_count);
  unsealed_checksums_.resize(slot_count_);
  for (uint32_t index = 0; index < extent.page_count; ++index) {
    unsealed_checksums_[extent.first_slot + index] = checksum(page_at(pages, index));
  }
  extents_.assign(extent);
}

void Layer::seal_and_sync() {
  if (durable_) {
    return;
  }
  if (read_header(file_).magic != kMagic) {
    write_index();
  }
  file_.sync();
  durable_ = true;
}

void Layer::write_index() const {
  const auto index = Message<records::LayerIndex>::build([&](auto root) {
    auto list = root.initExtents(extents_.size());
    unsigned position = 0;
    extents_.for_each([&](const Extent& extent) {
      auto stored = list[position++];
      stored.setFirstPage(extent.first_page);
      stored.setPageCount(extent.page_count);
      stored.setFirstSlot(extent.first_slot);
    });
  });
  file_.write_at(checksums_offset(slot_count_), {reinterpret_cast<const uint8_t*>(unsealed_checksums_.data()),
                                                 unsealed_checksums_.size() * sizeof(uint64_t)});
  file_.write_at(index_offset(slot_count_), index.bytes());
  // A write that ran out of space may have left bytes beyond the last slot.
  check(::ftruncate(file_.get(), static_cast<off_t>(index_offset(slot_count_) + index.bytes().size())),
        "trim layer ", name_);
  const Header header{kMagic, records::FORMAT_VERSION, slot_count_, index.bytes().size(),
                      checksum(index.bytes())};
  file_.write_at(0, object_bytes(header));
}

}  // namespace ramet::storage
