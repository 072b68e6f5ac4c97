// Reads and writes one layer file of pages.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <unordered_map>
#include <vector>

#include "ramet/schema/size.h"
#include "ramet/storage/layers/extent_map.h"
#include "ramet/storage/layers/journal.h"
#include "ramet/storage/layers/layer_index.h"

namespace ramet::storage {

constexpr uint32_t kMaxPages = api::MAX_DISK_BYTES / kPageBytes;

uint64_t checksum(Bytes bytes);
bool is_zero(Bytes bytes);

// Calls `visit(start, count, zero)` for each run of pages that are all zero, or none of them.
void for_each_run_of_pages(Bytes pages, const std::function<void(uint32_t, uint32_t, bool)>& visit);

// A file that holds some 4 KiB pages of a memory or a disk:
//
//   header page | slots, one page each | a checksum for each slot | LayerIndex
//
// A new layer takes writes, with its checksums and index in memory. Sealing puts those in the file, and the
// header last. From then on the file never changes. Slots are page-aligned, so they can be mapped. Until it
// is sealed, a journal says where the flushed pages lie.
//
// One thread at a time may change it. Any others may read meanwhile, but a page that is just being rewritten
// may fail its check for them.
class Layer {
 public:
  // A top layer's separate runs of pages, each of which takes RAM. Beyond this, its writes fail.
  static constexpr size_t kMaxWrittenExtents = size_t{1} << 23;

  // `file` must be empty. A `reader` is the same file, opened read-only, and takes its place at the sealing.
  static Layer create(std::string name, File file, File reader = {});

  // Checks a sealed layer's header and size, and its index or else the index's directory.
  static Layer open(std::string name, File file);

  // Opens a layer whose writer is gone: all of it if it is sealed, and else what was flushed.
  static Layer salvage(std::string name, File file);

  [[nodiscard]] bool is_sealed() const;
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const File& file() const { return file_; }
  [[nodiscard]] const File& reader() const { return reader_; }
  static uint64_t offset_of(uint64_t slot) { return (slot + 1) * kPageBytes; }

  // A large index is read as these two need it, so then they are for one thread at a time. The second visits
  // the parts of extents that lie in a range.
  [[nodiscard]] const ExtentMap& extents() const;
  void for_each_extent(uint64_t first_page, uint64_t page_count, const ExtentMap::Visitor& visitor) const;

  [[nodiscard]] bool has_large_index() const { return index_.has_directory(); }
  [[nodiscard]] bool was_opened_sealed() const { return was_opened_sealed_; }

  // Beyond the last page that it holds.
  [[nodiscard]] uint64_t end_page() const;

  // Reads whole pages, and checks each.
  void read(uint32_t first_slot, MutableBytes pages) const;

  // The same, but false if that would wait for the disk, or would throw.
  [[nodiscard]] bool read_if_cached(uint32_t first_slot, MutableBytes pages) const;

  // Checks every page, unless it is stopped, which is `unavailable`.
  void verify(const std::stop_token& stop = {}) const;

  void write(uint32_t first_page, Bytes pages);

  // For a layer that is written in one go and never flushed, and pages that it doesn't hold yet. Zero pages
  // become holes in the file. The second takes the pages of several runs, one after another.
  void append_sparse(uint32_t first_page, Bytes pages);
  void append_sparse(std::span<const Extent> runs, Bytes pages);
  void append_zeros(uint32_t first_page, uint32_t page_count) { extents_.assign({first_page, page_count}); }

  // Gives back the space that these pages took. They keep their slots, so a layer never outgrows its disk.
  void write_zeros(uint32_t first_page, uint32_t page_count);

  // After this, salvage() finds all that was written so far.
  void flush();

  // Makes the layer durable. After a fork, several processes know the same unsealed layer: the first to call
  // this seals it.
  void seal_and_sync();

 private:
  static constexpr uint32_t kGroupSlots = 64;
  using ChecksumGroup = std::array<uint64_t, kGroupSlots>;

  Layer(std::string name, File file) : name_(std::move(name)), file_(std::move(file)) {}

  void load_index();
  [[nodiscard]] bool copy_unsealed_checksums(uint32_t first_slot, std::span<uint64_t> target) const;
  [[nodiscard]] bool copy_remembered_checksums(uint32_t first_slot, std::span<uint64_t> target) const;
  void add_slots(uint32_t slot_count);
  void write_index_and_header();
  void sync();
  void write_again() const;
  void punch_hole(uint64_t offset, uint64_t size) const;
  void overwrite(const Extent& extent, Bytes pages);
  void require_room_for_extent() const;
  void record(const Extent& extent, Bytes pages);
  [[nodiscard]] uint32_t next_slots(uint64_t count) const;

  std::string name_;
  File file_;
  File reader_;
  mutable ExtentMap extents_;
  mutable LayerIndex index_;  // Has those that are yet to be read.
  uint32_t slot_count_ = 0;
  std::vector<uint64_t> unsealed_checksums_;
  mutable std::unordered_map<uint32_t, ChecksumGroup> remembered_checksums_;  // Of a sealed layer, by group.
  std::unique_ptr<std::mutex> checksums_mutex_ = std::make_unique<std::mutex>();  // Never held in a wait.
  Journal journal_;
  ExtentMap unjournaled_;
  bool sync_has_failed_ = false;
  bool durable_ = false;
  bool was_opened_sealed_ = false;
};

}  // namespace ramet::storage
