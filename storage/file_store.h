#pragma once

#include <vector>

#include "ramet/schema/id.h"
#include "ramet/storage/file.h"

namespace ramet::storage {

// The directory of layers and boot files. The catalog decides which of them are in use.
class FileStore {
 public:
  explicit FileStore(fs::path directory);

  [[nodiscard]] File create(const FileId& id) const;

  // Read-only. A missing file is `corrupt`.
  [[nodiscard]] File open(const FileId& id) const;

  void remove(const FileId& id) const;
  [[nodiscard]] std::vector<FileId> list() const;

  // Makes the files' names durable.
  void sync() const;

  // These two name the copy after the source's content, and do nothing if it is there already.
  [[nodiscard]] FileId import_file(const fs::path& source) const;
  [[nodiscard]] FileId import_ext4_image(const fs::path& source) const;

 private:
  [[nodiscard]] fs::path path_of(const FileId& id) const { return directory_ / id.str(); }

  fs::path directory_;
};

}  // namespace ramet::storage
