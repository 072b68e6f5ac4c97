// A guest's RAM, which is reached only through checked ranges.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "ramet/storage/layers/file.h"

namespace ramet::vmm {

// Owns a range of this process's address space.
class Mapping {
 public:
  Mapping(size_t size, int flags, int descriptor);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&&) = delete;
  ~Mapping();

  [[nodiscard]] MutableBytes bytes() const { return bytes_; }

  // The range is the caller's from now on.
  void release() { bytes_ = {}; }

 private:
  MutableBytes bytes_;
};

// Backs pages with a file that never changes. Writes stay private.
void map_file(MutableBytes range, const File& file, uint64_t file_offset);

// From core dumps, and from the kernel's merging of pages. Each new mapping of guest RAM needs it.
void keep_private(MutableBytes range);

// A guest's RAM: one private mapping, so that fork() makes a copy-on-write snapshot of it.
class GuestMemory {
 public:
  struct Region {
    uint64_t guest_address;
    MutableBytes bytes;
  };

  explicit GuestMemory(uint64_t size_bytes);

  // All of it, without the gap that the guest sees below 4 GiB. Layers number their pages in this order.
  [[nodiscard]] MutableBytes bytes() const { return bytes_; }

  [[nodiscard]] std::vector<Region> regions() const;

  // The one way from a guest's address to its bytes. Throws `guestFailed` unless all of them are RAM.
  [[nodiscard]] MutableBytes at(uint64_t guest_address, uint64_t size) const;

  template <typename Value>
  [[nodiscard]] Value load(uint64_t guest_address) const {
    Value value;
    std::memcpy(&value, at(guest_address, sizeof value).data(), sizeof value);
    return value;
  }

  void write(uint64_t guest_address, Bytes source) const {
    std::copy(source.begin(), source.end(), at(guest_address, source.size()).begin());
  }

  // Moves one mapping to a part of bytes(), at one instant.
  void move_in(MutableBytes mapping, MutableBytes range) const;

  // Puts anonymous memory with the same content in their place. Nothing else may touch it meanwhile.
  void copy_from_files(MutableBytes range) const;

  // For the pages that are touched from now on. At first they are allowed.
  void allow_huge_pages(bool allowed) const;
  [[nodiscard]] bool allows_huge_pages() const { return *allows_huge_pages_; }

  // Whether the child of a fork() gets the RAM, as it does at first. Without it, a fork() is quick at any
  // size.
  void pass_to_children(bool passes) const;

  // Gives the host back the whole pages in this part of bytes(), whose content the guest no longer needs.
  void free(MutableBytes range);

  // Whether a file was ever mapped into any of the chunks of 2 MiB that this part of bytes() touches.
  [[nodiscard]] bool has_pages_from_file(Bytes range) const;
  void note_file(Bytes range);

  // It stays true after the guest has written to the page.
  [[nodiscard]] bool was_freed(uint64_t page) const { return page < freed_.size() && freed_[page]; }
  [[nodiscard]] bool has_freed_any() const { return !freed_.empty(); }

 private:
  [[nodiscard]] std::pair<size_t, size_t> chunks_of(Bytes range) const;

  Mapping reservation_;
  MutableBytes bytes_;
  std::unique_ptr<std::atomic<bool>> allows_huge_pages_ = std::make_unique<std::atomic<bool>>();
  std::vector<std::atomic<bool>> from_file_;
  std::vector<bool> freed_;
};

}  // namespace ramet::vmm
