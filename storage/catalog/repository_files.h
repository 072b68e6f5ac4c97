// The bare git repositories in HOME/repositories. git writes them, and the catalog says which ones count.
#pragma once

#include <vector>

#include "ramet/schema/id.h"
#include "ramet/storage/layers/file.h"

namespace ramet::storage {

class RepositoryFiles {
 public:
  explicit RepositoryFiles(const fs::path& home) : directory_(fs::absolute(home) / "repositories") {}

  [[nodiscard]] const fs::path& directory() const { return directory_; }
  [[nodiscard]] fs::path path_of(const RepositoryId& id) const { return directory_ / id.str(); }
  [[nodiscard]] std::vector<RepositoryId> list() const;

  // Makes the directory, for good.
  void prepare() const;

  // Makes an empty directory for the files of another node's repository.
  void begin_copy(const RepositoryId& id) const;

  // git syncs its files, but not the directories that name them. Returns what all take on disk.
  [[nodiscard]] uint64_t sync(const RepositoryId& id) const;

  // The locks and the half-received objects of a git that was killed. None may be running.
  void remove_leftovers(const RepositoryId& id) const;

  // What it can't remove is left to the next node.
  void remove(const RepositoryId& id) const;

 private:
  fs::path directory_;
};

}  // namespace ramet::storage
