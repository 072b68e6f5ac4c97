#include "ramet/vmm/guest/group_sync.h"

#include <sys/stat.h>
#include <unistd.h>

#include "ramet/vmm/guest/file_worker.h"

namespace ramet::guest {
namespace {

// Beyond this, one sync of their filesystem is quicker, although it writes other programs' data too.
constexpr size_t kMaxSingleSyncs = 8;

}  // namespace

kj::Promise<void> GroupSync::add(std::initializer_list<fs::path> paths) {
  if (paths_.empty()) {
    synced_ = kj::evalLast([this] { sync(); }).fork();
  }
  for (const fs::path& path : paths) {
    paths_.insert(path.empty() ? "." : path);
  }
  return synced_.addBranch();
}

void GroupSync::sync() {
  const std::set<fs::path> paths = std::exchange(paths_, {});
  const bool singly = paths.size() <= kMaxSingleSyncs;
  std::set<dev_t> synced_filesystems;
  for (const fs::path& path : paths) {
    struct stat status{};
    // Opening a device or a pipe has effects.
    const bool is_plain =
        ::stat(path.c_str(), &status) == 0 && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode));
    if (is_plain && !singly && !synced_filesystems.insert(status.st_dev).second) {
      continue;
    }
    const File file(is_plain ? ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1);
    if (!file) {
      // This user may not read it, or it has been renamed since.
      ::sync();
      return;
    }
    // Some filesystems, such as /proc, have nothing to sync, and say EINVAL.
    if ((singly ? ::fsync(file.get()) : ::syncfs(file.get())) < 0 && errno != EINVAL) {
      fail_on_path(errno, "sync", path.native());
    }
  }
}

}  // namespace ramet::guest
