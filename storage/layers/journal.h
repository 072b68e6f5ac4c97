// Says where an unsealed layer's flushed pages lie, inside the layer's own file. It is a list of 16-byte
// entries, each an extent and a checksum. It begins behind the first sector of the header page, and the last
// entry of each page names the slot in which it goes on.
#pragma once

#include "ramet/storage/layers/extent_map.h"
#include "ramet/storage/layers/file.h"

namespace ramet::storage {

class Journal {
 public:
  // Visits the extents up to the first entry that was not written. Returns how many slots the file must keep
  // for the journal's sake.
  static uint32_t replay(const File& file, const ExtentMap::Visitor& visitor);

  // Whether replay() would find every entry that was appended.
  [[nodiscard]] bool is_whole(const File& file) const;

  // Doesn't sync. After a failure, the same extents may be appended again.
  void append(const File& file, const ExtentMap& extents, const std::function<uint32_t()>& take_slot);

 private:
  static constexpr uint64_t kFirstOffset = 512;

  // Returns the offset at which the entries end.
  static uint64_t walk(const File& file, const ExtentMap::Visitor& visitor);

  uint64_t offset_ = kFirstOffset;
};

}  // namespace ramet::storage
