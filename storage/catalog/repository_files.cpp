#include "ramet/storage/catalog/repository_files.h"

#include <sys/stat.h>

#include <algorithm>

namespace ramet::storage {
namespace {

constexpr uint64_t kBlockBytes = 512;

// A git that runs meanwhile may remove anything.
std::vector<fs::path> entries_of(const fs::path& directory) {
  std::error_code gone;
  return {fs::directory_iterator(directory, gone), {}};
}

uint64_t sync_tree(const fs::path& root) {
  uint64_t bytes = 0;
  for (std::vector<fs::path> next = {root}; !next.empty();) {
    const fs::path path = std::move(next.back());
    next.pop_back();
    struct stat status{};
    // Another push's objects are not the repository's yet.
    if (::lstat(path.c_str(), &status) < 0 || path.filename().native().starts_with("tmp_objdir-")) {
      continue;
    }
    bytes += status.st_blocks * kBlockBytes;
    if (const File directory(S_ISDIR(status.st_mode) ? ::open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1);
        directory) {
      directory.sync();
      std::ranges::move(entries_of(path), std::back_inserter(next));
    }
  }
  return bytes;
}

}  // namespace

std::vector<RepositoryId> RepositoryFiles::list() const {
  std::vector<RepositoryId> ids;
  for (const fs::path& path : entries_of(directory_)) {
    if (is_id(RepositoryKind::kPrefix, path.filename().native())) {
      ids.emplace_back(path.filename().native());
    }
  }
  return ids;
}

void RepositoryFiles::prepare() const {
  if (fs::create_directory(directory_)) {
    File::open(directory_.parent_path()).sync();
  }
}

void RepositoryFiles::begin_copy(const RepositoryId& id) const {
  prepare();
  fs::remove_all(path_of(id));
  // git wants these even if they are empty.
  fs::create_directories(path_of(id) / "objects");
  fs::create_directories(path_of(id) / "refs");
}

uint64_t RepositoryFiles::sync(const RepositoryId& id) const {
  const uint64_t bytes = sync_tree(path_of(id));
  // git writes these two without a sync.
  for (const fs::path& path : {path_of(id) / "HEAD", path_of(id) / "config", directory_}) {
    File::open(path).sync();
  }
  return bytes;
}

void RepositoryFiles::remove_leftovers(const RepositoryId& id) const {
  std::error_code missing;
  const std::vector<fs::path> all(fs::recursive_directory_iterator(path_of(id), missing), {});
  for (const fs::path& path : all) {
    // No ref's name ends so.
    if (path.extension() == ".lock" ||
        (path.parent_path() == path_of(id) / "objects" && path.filename().native().starts_with("tmp_"))) {
      fs::remove_all(path, missing);
    }
  }
}

void RepositoryFiles::remove(const RepositoryId& id) const {
  std::error_code left;
  fs::remove_all(path_of(id), left);
}

}  // namespace ramet::storage
