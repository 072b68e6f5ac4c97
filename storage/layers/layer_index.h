// The end of a sealed layer's file, which says where its pages lie:
//
//   records::LayerIndex | a directory, if there are many extents
//
// The directory has the range and the checksum of each block of extents. With it, an index of any size opens
// at once, and a block is read when its pages are first needed.
#pragma once

#include <string>
#include <vector>

#include "ramet/storage/layers/extent_map.h"
#include "ramet/storage/layers/file.h"

namespace ramet::storage {

class LayerIndex {
 public:
  // Part of a layer's header.
  struct Summary {
    uint64_t bytes = 0;
    uint64_t checksum = 0;
    uint64_t extent_count = 0;  // This and the next are zero without a directory.
    uint64_t directory_checksum = 0;
  };

  static Summary write(const File& file, uint64_t offset, const ExtentMap& extents);

  LayerIndex() = default;

  // Without a directory, all extents are read into `extents` now.
  LayerIndex(std::string layer, const File& file, uint64_t offset, const Summary& summary,
             uint32_t slot_count, ExtentMap& extents);

  // Adds those extents that touch these pages and have not been read yet, and perhaps more.
  void read(const File& file, uint64_t first_page, uint64_t page_count, ExtentMap& extents);

  [[nodiscard]] bool has_directory() const { return !blocks_.empty(); }

  // Beyond the last extent. Only with a directory.
  [[nodiscard]] uint64_t end_page() const { return blocks_.back().end_page; }

 private:
  struct Block {
    uint32_t first_page;
    uint32_t end_page;
    uint64_t checksum;
  };

  void read_whole(const File& file, const Summary& summary, ExtentMap& extents) const;
  void read_directory(const File& file, const Summary& summary);
  void read_block(const File& file, size_t index, ExtentMap& extents) const;
  void require_checksum(Bytes bytes, uint64_t expected) const;
  void require_order(uint64_t earlier, uint64_t later) const;

  std::string layer_;
  uint64_t offset_ = 0;
  uint64_t extent_count_ = 0;
  uint32_t slot_count_ = 0;
  std::vector<Block> blocks_;
  std::vector<bool> is_read_;
};

// Throws `corrupt` for an extent that no layer with so many slots can have.
void require_possible(const Extent& extent, uint32_t slot_count, const std::string& layer);

}  // namespace ramet::storage
