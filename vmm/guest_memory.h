// A guest's RAM, which is reached only through checked ranges.
#pragma once

#include <algorithm>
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

 private:
  MutableBytes bytes_;
};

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

  // Backs pages with a file that never changes. The guest's writes stay private.
  void map_file(uint64_t first_page, uint64_t page_count, const File& file, uint64_t file_offset);

  // Puts anonymous memory with the same content in their place. Nothing else may touch it meanwhile.
  void copy_from_files(MutableBytes range) const;

  // For the pages that are touched from now on. At first they are allowed.
  void allow_huge_pages(bool allowed) const;

  // From core dumps, and from the kernel's merging of pages. Again after files were mapped.
  void keep_private() const;

  // Gives the host back the whole pages in this part of bytes(), whose content the guest no longer needs.
  void free(MutableBytes range);

  // Each stays true after the guest has written to the page.
  [[nodiscard]] bool was_mapped_from_file(uint64_t page) const {
    return page < from_file_.size() && from_file_[page];
  }
  [[nodiscard]] bool has_pages_from_file(Bytes range) const;
  [[nodiscard]] bool was_freed(uint64_t page) const { return page < freed_.size() && freed_[page]; }

 private:
  Mapping reservation_;
  MutableBytes bytes_;
  std::vector<bool> from_file_;
  std::vector<bool> freed_;
};

}  // namespace ramet::vmm
