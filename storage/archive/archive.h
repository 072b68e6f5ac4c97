// A snapshot with all that it needs, as one zstd frame with a checksum. In it, with little-endian numbers:
//
//   "RAMETARC" | format version (4 bytes)
//   records::ArchiveHeader | kernel | initramfs      each behind its length (8 bytes)
//   the disk's bottom layer | its other layers, merged | the memory's layers, merged
//
// Each of the last three is a list of runs in ascending order, which ends with an empty one. A run is its
// first page, its count of pages, and 1 if their bytes follow or 0 if they are zero (4 bytes each).
#pragma once

#include "ramet/storage/archive/zstd_stream.h"
#include "ramet/storage/catalog/chain.h"

namespace ramet::storage {

using ArchiveHeader = Message<records::ArchiveHeader>;

// Holds its files open, so the snapshot may be deleted or merged meanwhile.
class ArchiveWriter {
 public:
  // `header` says what is exported. The durable snapshot supplies the rest.
  ArchiveWriter(const Catalog::View& view, const SnapshotId& snapshot, const ArchiveHeader& header);

  void write(const ByteWriter& output) const;

 private:
  ArchiveHeader header_;
  std::string kernel_;
  std::string initramfs_;
  LayerStack image_;
  LayerStack disk_;
  LayerStack memory_;
};

struct ImportedArchive {
  ArchiveHeader header;
  SnapshotId snapshot;  // Durable, and pinned for the caller.
};

struct ImportChecks {
  std::function<void(records::ArchiveHeader::Reader)> accept;  // May refuse it before any page is read.
  std::function<void(uint64_t bytes)> take_space;              // May refuse so many more.
};

// Stores an archive from anywhere, or nothing. A bottom layer that holds the same as `own_image` is not
// stored again.
ImportedArchive read_archive(Catalog& catalog, const ByteReader& input, const std::string& tenant,
                             std::string_view own_image, const ImportChecks& checks);

}  // namespace ramet::storage
