// An object store in a directory, such as that of a second disk. Each object is a file.
#include <unistd.h>

#include <algorithm>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/storage/bucket/objects/object_store.h"
#include "ramet/storage/layers/file.h"

namespace ramet::storage {
namespace {

// Another node may remove a folder that it finds empty, just as this one is about to use it.
constexpr int kMaxFolderRaces = 8;

class DirectoryStore final : public ObjectStore {
 public:
  explicit DirectoryStore(fs::path root) : root_(std::move(root)) {}

  void put(const std::string& name, Bytes content) override {
    // Otherwise the objects would go to the empty mount point of a disk that is away.
    if (name != kMarkerName) {
      require_marker();
    }
    const fs::path path = root_ / name;
    // One that a crash leaves is listed with its folder, and so is collected.
    const fs::path partial = path.parent_path() / ("~" + random_hex(8));
    KJ_ON_SCOPE_FAILURE(::unlink(partial.c_str()));
    const File file = create(partial);
    file.write_at(0, content);
    file.sync();
    check(::rename(partial.c_str(), path.c_str()), "make ", path);
    for (fs::path folder = path; folder != root_;) {
      folder = folder.parent_path();
      File::open(folder).sync();
    }
  }

  std::optional<std::string> get(const std::string& name) override {
    const File file(::open((root_ / name).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!file && errno == ENOENT) {
      return std::nullopt;
    }
    check(file.get(), "open ", root_ / name);
    std::string content(std::min<uint64_t>(file.size(), kMaxObjectBytes), '\0');
    file.read_at(0, writable_array_bytes<char>(content));
    return content;
  }

  void remove(const std::string& name) override {
    require_marker();
    fs::path path = root_ / name;
    if (::unlink(path.c_str()) < 0 && errno != ENOENT) {
      fail_with_errno(errno, concat("remove ", path));
    }
    do {
      path = path.parent_path();
    } while (path != root_ && ::rmdir(path.c_str()) == 0);
    if (const File folder(::open(path.c_str(), O_RDONLY | O_CLOEXEC)); folder) {
      folder.sync();
    }
  }

  void list(const std::string& prefix, const Visitor& visit) override {
    std::vector<std::string> folders = {prefix.substr(0, prefix.rfind('/') + 1)};
    while (!folders.empty()) {
      const std::string folder = std::move(folders.back());
      folders.pop_back();
      for (const std::string& name : names_in(folder)) {
        if (name.ends_with('/') && name.starts_with(prefix)) {
          folders.push_back(name);
        } else if (name.starts_with(prefix)) {
          visit(name);
        }
      }
    }
  }

 private:
  void require_marker() const {
    if (!fs::exists(root_ / kMarkerName)) {
      fail(ErrorCode::UNAVAILABLE, root_ / kMarkerName, " is missing; is its disk mounted?");
    }
  }

  static File create(const fs::path& path) {
    for (int race = 0;; ++race) {
      std::error_code shows_below;
      fs::create_directories(path.parent_path(), shows_below);
      File file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
      if (file || errno != ENOENT || race == kMaxFolderRaces) {
        check(file.get(), "write to ", path.parent_path());
        return file;
      }
    }
  }

  // Those of folders end in a slash.
  [[nodiscard]] std::vector<std::string> names_in(const std::string& folder) const {
    std::vector<std::string> names;
    std::error_code error;
    for (const auto& entry : fs::directory_iterator(root_ / folder, error)) {
      std::error_code gone_meanwhile;
      names.push_back(folder + entry.path().filename().string() +
                      (entry.is_directory(gone_meanwhile) ? "/" : ""));
    }
    if (error && error != std::errc::no_such_file_or_directory) {
      fail_with_errno(error.value(), concat("list ", root_ / folder));
    }
    std::ranges::sort(names);
    return names;
  }

  fs::path root_;
};

}  // namespace

std::shared_ptr<ObjectStore> open_directory_store(fs::path directory) {
  return std::make_shared<DirectoryStore>(std::move(directory));
}

}  // namespace ramet::storage
