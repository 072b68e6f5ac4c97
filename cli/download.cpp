// The guest chooses every name and link here. So each entry is made by its bare name in a folder that is held
// open, and no link on this side is ever followed.

#include <sys/stat.h>
#include <unistd.h>

#include "ramet/cli/copy.h"
#include "ramet/cli/relay.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"

namespace ramet::cli {
namespace {

using Kind = api::FileInfo::Kind;

// An entry on this host.
struct Entry {
  const File& folder;
  std::string name;
  fs::path path;  // For messages.

  template <typename Result>
  Result require(Result result) const {
    return check(result, "write '", printable(path.native()), "'");
  }
};

// Takes an entry's place at once, or else is removed.
class Partial {
 public:
  explicit Partial(const Entry& entry) : entry_(entry), name_(".ramet-partial-" + random_hex(8)) {}
  Partial(const Partial&) = delete;
  ~Partial() { ::unlinkat(entry_.folder.get(), name(), 0); }

  [[nodiscard]] const char* name() const { return name_.c_str(); }

  void commit() const {
    entry_.require(::renameat(entry_.folder.get(), name(), entry_.folder.get(), entry_.name.c_str()));
  }

 private:
  const Entry& entry_;
  std::string name_;
};

// A guest must not leave a set-user-id program on this host.
mode_t safe_mode(api::FileInfo::Reader info) {
  return info.getMode() & (ACCESSPERMS | S_ISVTX);
}

void read_into(Copying& copying, const fs::path& source, const File& file) {
  auto request = copying.files.readRequest();
  request.setPath(source.native());
  request.setContent(sink_for(file.get()));
  copying.client.call(request);
}

void download_file(Copying& copying, const fs::path& source, api::FileInfo::Reader info, const Entry& entry) {
  const Partial partial(entry);
  // Without a name until it is whole, so that Ctrl-C leaves nothing behind. Some filesystems can't do that.
  File file(::openat(entry.folder.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600));
  const bool has_name = !file && errno == EOPNOTSUPP;
  if (has_name) {
    file = File(::openat(entry.folder.get(), partial.name(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600));
  }
  entry.require(file.get());
  read_into(copying, source, file);
  entry.require(::fchmod(file.get(), safe_mode(info)));
  if (!has_name) {
    const std::string own_name = concat("/proc/self/fd/", file.get());
    entry.require(
        ::linkat(AT_FDCWD, own_name.c_str(), entry.folder.get(), partial.name(), AT_SYMLINK_FOLLOW));
  }
  partial.commit();
}

void download_entry(Copying& copying, const fs::path& source, api::FileInfo::Reader info, const Entry& entry,
                    unsigned depth);

void download_folder(Copying& copying, const fs::path& source, api::FileInfo::Reader info, const Entry& entry,
                     unsigned depth) {
  if (::mkdirat(entry.folder.get(), entry.name.c_str(), S_IRWXU) < 0 && errno != EEXIST) {
    entry.require(-1);
  }
  const File folder(
      entry.require(::openat(entry.folder.get(), entry.name.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)));
  std::string cursor;
  do {
    auto request = copying.files.listRequest();
    request.setPath(source.native());
    request.setCursor(cursor);
    request.setLimit(api::MAX_PAGE_SIZE);
    const auto page = copying.client.call(request);
    for (const auto child : page.getEntries()) {
      // The node has refused names that are not bare.
      const std::string name = child.getName();
      download_entry(copying, source / name, child, {folder, name, entry.path / name}, depth + 1);
    }
    cursor = page.getNextCursor();
  } while (!cursor.empty());
  // A folder that only takes the content keeps its own mode.
  if (entry.name != ".") {
    entry.require(::fchmod(folder.get(), safe_mode(info)));
  }
}

void download_entry(Copying& copying, const fs::path& source, api::FileInfo::Reader info, const Entry& entry,
                    unsigned depth) {
  Copying::require_depth(depth, source);
  if (info.getKind() == Kind::FILE) {
    download_file(copying, source, info, entry);
  } else if (info.getKind() == Kind::DIRECTORY) {
    download_folder(copying, source, info, entry, depth);
  } else if (info.getKind() == Kind::LINK) {
    const Partial partial(entry);
    entry.require(::symlinkat(info.getLinkTarget().cStr(), entry.folder.get(), partial.name()));
    partial.commit();
  } else {
    copying.skip(source);
  }
}

}  // namespace

void download(Copying& copying, const fs::path& source, const fs::path& target) {
  const auto info = copying.find(source);
  if (!info) {
    fail(ErrorCode::FILE_NOT_FOUND, "the guest has nothing at '", printable(source.native()), "'");
  }
  // The next copy to the same target would follow it.
  if ((*info)->getKind() == Kind::LINK) {
    fail(ErrorCode::GUEST_FAILED, "the guest answers with a link, which it was asked to follow");
  }
  // Such as /dev/stdout, which must not be replaced.
  if (std::error_code absent; fs::is_other(target, absent) || target == "/dev/stdout") {
    read_into(copying, source, File::open(target, O_WRONLY | O_APPEND));
    return;
  }
  const fs::path path =
      destination(source, target, fs::is_directory(target), (*info)->getKind() == Kind::DIRECTORY);
  const File folder = File::open(path.has_parent_path() ? path.parent_path() : ".", O_DIRECTORY | O_PATH);
  download_entry(copying, source, **info, {folder, path.filename(), path}, 0);
}

}  // namespace ramet::cli
