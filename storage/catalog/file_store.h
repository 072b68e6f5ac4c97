// The directory of layers and boot files. The catalog decides which of them are in use.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include "ramet/schema/id.h"
#include "ramet/storage/layers/file.h"

namespace ramet::storage {

class FileStore {
 public:
  // A boot file's name: the beginning of its SHA-256.
  static FileId id_of_content(Bytes content);

  explicit FileStore(fs::path directory);

  [[nodiscard]] File create(const FileId& id) const;

  // A missing file is `corrupt`.
  [[nodiscard]] File open(const FileId& id, int flags = O_RDONLY) const;

  // A boot file, checked against its name.
  [[nodiscard]] std::string read_content(const FileId& id) const;

  // Zero for a missing file.
  [[nodiscard]] uint64_t allocated_bytes(const FileId& id) const;

  [[nodiscard]] uint64_t available_bytes() const { return fs::space(directory_).available; }

  // Its space is freed when the result is closed.
  [[nodiscard]] File remove(const FileId& id) const;

  // Out of the store, to the same filesystem.
  void move_out(const FileId& id, const fs::path& target) const { fs::rename(path_of(id), target); }

  void remove_partial_files() const;
  [[nodiscard]] std::vector<FileId> list() const;

  // Makes the files' names durable. Callers on several threads share one sync.
  void sync() const;

  // These two name the copy after the source's content, and do nothing if it is there already.
  FileId import_content(std::string_view content) const;
  [[nodiscard]] FileId import_ext4_image(const fs::path& source) const;

 private:
  [[nodiscard]] fs::path path_of(const FileId& id) const { return directory_ / id.str(); }
  void write_unless_there(const FileId& id, const std::function<void(File)>& write_and_sync) const;

  fs::path directory_;
  mutable std::atomic<uint64_t> names_made_ = 1;  // An earlier node may have left one unsynced.
  mutable std::mutex syncing_;
  mutable uint64_t names_synced_ = 0;
};

}  // namespace ramet::storage
