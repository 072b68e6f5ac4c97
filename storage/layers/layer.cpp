#include "ramet/storage/layers/layer.h"

#include <kj/debug.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>

#include "ramet/schema/error.h"
#include "ramet/schema/records.capnp.h"

namespace ramet::storage {
namespace {

constexpr std::array<char, 8> kMagic = {'R', 'A', 'M', 'E', 'T', 'L', 'Y', 'R'};
constexpr uint32_t kMaxSlots = 2 * kMaxPages;  // The journal takes some.
constexpr uint32_t kPagesPerRead = 256;
constexpr size_t kMaxRememberedGroups = 4096;  // They take 2 MiB, and cover 1 GiB.
constexpr off_t kSyncFailedOffset = 64;        // In the header page.

struct Header {
  std::array<char, 8> magic{};
  uint32_t version = 0;
  uint32_t slot_count = 0;
  LayerIndex::Summary index;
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

// The index of the first page that fails its check, or else their count.
size_t count_good_pages(Bytes pages, std::span<const uint64_t> expected) {
  size_t index = 0;
  while (index < expected.size() && checksum(page_at(pages, index)) == expected[index]) {
    ++index;
  }
  return index;
}

// Visits the pages that have slots, a few at a time, with a buffer of their size.
void for_each_step(const ExtentMap& extents, const std::function<void(const Extent&, MutableBytes)>& visit) {
  std::vector<uint8_t> buffer(kPagesPerRead * kPageBytes);
  extents.for_each([&](const Extent& extent) {
    for (uint64_t page = extent.first_page; !extent.is_zero() && page < extent.end_page();
         page += kPagesPerRead) {
      const Extent step = extent.slice(page, std::min(extent.end_page(), page + kPagesPerRead));
      visit(step, MutableBytes(buffer).first(step.page_count * kPageBytes));
    }
  });
}

}  // namespace

// XXH3 is hardly faster on pages, and its vector instructions are slow on an emulated CPU.
uint64_t checksum(Bytes bytes) {
  return XXH64(bytes.data(), bytes.size(), 0);
}

bool is_zero(Bytes bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

void for_each_run_of_pages(Bytes pages, const std::function<void(uint32_t, uint32_t, bool)>& visit) {
  const auto count = static_cast<uint32_t>(pages.size() / kPageBytes);
  for (uint32_t start = 0, end = 0; start < count; start = end) {
    const bool zero = is_zero(page_at(pages, end++));
    while (end < count && is_zero(page_at(pages, end)) == zero) {
      ++end;
    }
    visit(start, end - start, zero);
  }
}

Layer Layer::create(std::string name, File file, File reader) {
  Layer layer(std::move(name), std::move(file));
  layer.reader_ = std::move(reader);
  return layer;
}

Layer Layer::open(std::string name, File file) {
  Layer layer(std::move(name), std::move(file));
  layer.load_index();
  layer.durable_ = true;
  return layer;
}

Layer Layer::salvage(std::string name, File file) {
  Layer layer(std::move(name), std::move(file));
  if (layer.is_sealed()) {
    layer.load_index();
    return layer;
  }
  // The slots beyond the last flushed one are given up. The journal stays, in case sealing is interrupted.
  const uint64_t slots_in_file = std::max<uint64_t>(layer.file_.size() / kPageBytes, 1) - 1;
  layer.slot_count_ = std::min<uint64_t>(slots_in_file, kMaxSlots);
  ExtentMap flushed;
  uint32_t used_slots = 0;
  const uint32_t journal_slots = Journal::replay(layer.file_, [&](const Extent& extent) {
    require_possible(extent, layer.slot_count_, layer.name_);
    flushed.assign(extent);
    used_slots = std::max(used_slots, extent.is_zero() ? 0 : extent.first_slot + extent.page_count);
  });
  layer.slot_count_ = std::max(used_slots, journal_slots);
  layer.unsealed_checksums_.resize(layer.slot_count_);
  // A page may have been overwritten since its flush, so a journal can't hold its checksum.
  for_each_step(flushed, [&](const Extent& step, MutableBytes pages) {
    layer.file_.read_at(offset_of(step.first_slot), pages);
    layer.record(step, pages);
  });
  layer.extents_ = std::move(flushed);
  return layer;
}

bool Layer::is_sealed() const {
  return read_header(file_).magic == kMagic;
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
  if (file_.size() < offset || file_.size() - offset != header.index.bytes) {
    fail(ErrorCode::CORRUPT, "layer ", name_, " doesn't have the size that its header gives");
  }
  slot_count_ = header.slot_count;
  index_ = LayerIndex(name_, file_, offset, header.index, slot_count_, extents_);
  was_opened_sealed_ = true;
}

const ExtentMap& Layer::extents() const {
  index_.read(file_, 0, kMaxPages, extents_);
  return extents_;
}

void Layer::for_each_extent(uint64_t first_page, uint64_t page_count,
                            const ExtentMap::Visitor& visitor) const {
  index_.read(file_, first_page, page_count, extents_);
  extents_.visit(first_page, page_count, [&](const Extent& extent) {
    if (extent.layer != Extent::kNoLayer) {
      visitor(extent);
    }
  });
}

uint64_t Layer::end_page() const {
  return has_large_index() ? index_.end_page() : extents_.end_page();
}

void Layer::read(uint32_t first_slot, MutableBytes pages) const {
  std::vector<uint64_t> expected(pages.size() / kPageBytes);
  if (!copy_unsealed_checksums(first_slot, expected) &&
      (expected.size() >= kGroupSlots || !copy_remembered_checksums(first_slot, expected))) {
    file_.read_at(checksums_offset(slot_count_) + first_slot * sizeof(uint64_t),
                  writable_array_bytes<uint64_t>(expected));
  }
  file_.read_at(offset_of(first_slot), pages);
  if (const size_t good = count_good_pages(pages, expected); good < expected.size()) {
    fail(ErrorCode::CORRUPT, "slot ", first_slot + good, " of layer ", name_, " fails its checksum");
  }
}

bool Layer::read_if_cached(uint32_t first_slot, MutableBytes pages) const {
  std::vector<uint64_t> expected(pages.size() / kPageBytes);
  const bool has_checksums =
      copy_unsealed_checksums(first_slot, expected) || copy_remembered_checksums(first_slot, expected);
  return has_checksums && file_.read_cached_at(offset_of(first_slot), pages) &&
         count_good_pages(pages, expected) == expected.size();
}

// False for a layer that was sealed when it was opened, and so has them in its file.
bool Layer::copy_unsealed_checksums(uint32_t first_slot, std::span<uint64_t> target) const {
  const std::lock_guard lock(*checksums_mutex_);
  if (unsealed_checksums_.empty()) {
    return false;
  }
  std::copy_n(unsealed_checksums_.begin() + first_slot, target.size(), target.begin());
  return true;
}

// Reading a page's checksum from the file would take as long as reading the page.
bool Layer::copy_remembered_checksums(uint32_t first_slot, std::span<uint64_t> target) const {
  const std::lock_guard lock(*checksums_mutex_);
  for (uint32_t index = 0; index < target.size(); ++index) {
    const uint32_t group = (first_slot + index) / kGroupSlots;
    auto found = remembered_checksums_.find(group);
    if (found == remembered_checksums_.end()) {
      const uint32_t start = group * kGroupSlots;
      ChecksumGroup checksums{};
      const auto wanted = std::span(checksums).first(std::min(kGroupSlots, slot_count_ - start));
      if (!file_.read_cached_at(checksums_offset(slot_count_) + start * sizeof(uint64_t),
                                writable_array_bytes<uint64_t>(wanted))) {
        return false;
      }
      if (remembered_checksums_.size() == kMaxRememberedGroups) {
        remembered_checksums_.clear();
      }
      found = remembered_checksums_.emplace(group, checksums).first;
    }
    target[index] = found->second[(first_slot + index) % kGroupSlots];
  }
  return true;
}

void Layer::verify(const std::stop_token& stop) const {
  for_each_step(extents(), [&](const Extent& step, MutableBytes pages) {
    if (stop.stop_requested()) {
      fail(ErrorCode::UNAVAILABLE, "the node is stopping");
    }
    read(step.first_slot, pages);
  });
}

void Layer::write(uint32_t first_page, Bytes pages) {
  for (const Extent& piece : extents_.pieces(first_page, pages.size() / kPageBytes)) {
    const Bytes content =
        pages.subspan((piece.first_page - first_page) * kPageBytes, piece.page_count * kPageBytes);
    if (!piece.is_zero()) {
      overwrite(piece, content);
      continue;
    }
    require_room_for_extent();
    const Extent placed{piece.first_page, piece.page_count, next_slots(piece.page_count)};
    file_.write_at(offset_of(placed.first_slot), content);
    record(placed, content);
    unjournaled_.assign(placed);
  }
}

void Layer::overwrite(const Extent& extent, Bytes pages) {
  try {
    file_.write_at(offset_of(extent.first_slot), pages);
  } catch (const kj::Exception&) {
    // Some of the pages may have changed, and the checksums must agree with the file.
    std::vector<uint8_t> mixed(pages.size());
    file_.read_at(offset_of(extent.first_slot), mixed);
    record(extent, mixed);
    throw;
  }
  record(extent, pages);
}

void Layer::require_room_for_extent() const {
  if (extents_.size() >= kMaxWrittenExtents) {
    fail(ErrorCode::NO_CAPACITY, "layer ", name_, " has ", kMaxWrittenExtents, " separate runs of pages");
  }
}

void Layer::append_sparse(uint32_t first_page, Bytes pages) {
  const Extent run{first_page, static_cast<uint32_t>(pages.size() / kPageBytes)};
  append_sparse({&run, 1}, pages);
}

void Layer::append_sparse(std::span<const Extent> runs, Bytes pages) {
  uint32_t slot = next_slots(pages.size() / kPageBytes);
  for_each_run_of_pages(pages, [&](uint32_t start, uint32_t count, bool zero) {
    if (!zero) {
      file_.write_at(offset_of(slot + start), pages.subspan(start * kPageBytes, count * kPageBytes));
    }
  });
  for (const Extent& run : runs) {
    record({run.first_page, run.page_count, slot}, pages);
    slot += run.page_count;
    pages = pages.subspan(run.page_count * kPageBytes);
  }
}

void Layer::write_zeros(uint32_t first_page, uint32_t page_count) {
  static const uint64_t kZeroChecksum = checksum(std::array<uint8_t, kPageBytes>{});
  for (const Extent& piece : extents_.pieces(first_page, page_count)) {
    if (piece.is_zero()) {
      require_room_for_extent();
      extents_.assign({piece.first_page, piece.page_count, Extent::kZero});
      unjournaled_.assign({piece.first_page, piece.page_count, Extent::kZero});
      continue;
    }
    punch_hole(offset_of(piece.first_slot), piece.page_count * kPageBytes);
    const std::lock_guard lock(*checksums_mutex_);
    std::fill_n(unsealed_checksums_.begin() + piece.first_slot, piece.page_count, kZeroChecksum);
  }
}

void Layer::punch_hole(uint64_t offset, uint64_t size) const {
  check(::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                    static_cast<off_t>(size)),
        "free space in layer ", name_);
}

void Layer::flush() {
  // The pages first: an entry that reached the disk before them would hide what they replace.
  sync();
  if (unjournaled_.size() == 0) {
    return;
  }
  journal_.append(file_, unjournaled_, [this] {
    const uint32_t slot = next_slots(1);
    add_slots(slot + 1);
    return slot;
  });
  sync();
  unjournaled_ = {};
}

// After a failed sync, Linux takes the pages that it could not write for clean, and tells only one of the
// processes that share the file. So that one leaves a mark, and the next sync writes everything again.
void Layer::sync() {
  uint8_t mark = 0;
  std::ignore = ::pread(file_.get(), &mark, 1, kSyncFailedOffset);
  const bool has_failed = mark != 0 || sync_has_failed_;
  if (has_failed) {
    write_again();
  }
  try {
    file_.sync();
  } catch (const kj::Exception&) {
    sync_has_failed_ = true;
    std::ignore = ::pwrite(file_.get(), "\1", 1, kSyncFailedOffset);
    throw;
  }
  if (has_failed) {
    sync_has_failed_ = false;
    std::ignore = ::pwrite(file_.get(), "", 1, kSyncFailedOffset);
  }
}

void Layer::write_again() const {
  // What has left the page cache meanwhile is lost.
  verify();
  if (!journal_.is_whole(file_)) {
    fail(ErrorCode::CORRUPT, "the disk has lost part of the journal of layer ", name_);
  }
  std::array<uint8_t, kPageBytes> buffer{};
  for (uint64_t offset = 0, size = file_.size(); offset < size; offset += kPageBytes) {
    const MutableBytes page = MutableBytes(buffer).first(std::min(kPageBytes, size - offset));
    file_.read_at(offset, page);
    // The disk may still have what the zeros replaced.
    if (is_zero(page)) {
      punch_hole(offset, page.size());
    } else {
      file_.write_at(offset, page);
    }
  }
}

uint32_t Layer::next_slots(uint64_t count) const {
  if (slot_count_ + count > kMaxSlots) {
    fail(ErrorCode::NO_CAPACITY, "layer ", name_, " is full");
  }
  return slot_count_;
}

void Layer::add_slots(uint32_t slot_count) {
  const std::lock_guard lock(*checksums_mutex_);
  slot_count_ = std::max(slot_count_, slot_count);
  unsealed_checksums_.resize(slot_count_);
}

void Layer::record(const Extent& extent, Bytes pages) {
  std::vector<uint64_t> checksums(extent.page_count);
  for (uint32_t index = 0; index < extent.page_count; ++index) {
    checksums[index] = checksum(page_at(pages, index));
  }
  add_slots(extent.first_slot + extent.page_count);
  extents_.assign(extent);
  const std::lock_guard lock(*checksums_mutex_);
  std::ranges::copy(checksums, unsealed_checksums_.begin() + extent.first_slot);
}

void Layer::seal_and_sync() {
  if (durable_) {
    return;
  }
  // One process at a time, so that none misses another's failure.
  struct flock whole{F_WRLCK, SEEK_SET, 0, 0, 0};
  check(TEMP_FAILURE_RETRY(::fcntl(file_.get(), F_SETLKW, &whole)), "lock layer ", name_);
  KJ_DEFER(whole.l_type = F_UNLCK; ::fcntl(file_.get(), F_SETLK, &whole));
  if (!is_sealed()) {
    write_index_and_header();
  }
  sync();
  unjournaled_ = {};
  durable_ = true;
  // The descriptor keeps its number, which a reading thread may be about to use.
  if (reader_) {
    check(::dup3(reader_.get(), file_.get(), O_CLOEXEC), "make layer ", name_, " read-only");
    reader_ = {};
  }
}

void Layer::write_index_and_header() {
  file_.write_at(checksums_offset(slot_count_), writable_array_bytes<uint64_t>(unsealed_checksums_));
  const LayerIndex::Summary index = LayerIndex::write(file_, index_offset(slot_count_), extents_);
  // A write that ran out of space may have left bytes beyond the last slot.
  check(::ftruncate(file_.get(), static_cast<off_t>(index_offset(slot_count_) + index.bytes)), "trim layer ",
        name_);
  // After a crash, a header must vouch for all the rest.
  sync();
  const Header header{kMagic, records::FORMAT_VERSION, slot_count_, index};
  file_.write_at(0, object_bytes(header));
}

}  // namespace ramet::storage
