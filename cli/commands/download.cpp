// The guest chooses every name and link here. So each entry is made by its bare name in a folder that is held
// open, and no link on this side is ever followed.

#include <sys/stat.h>
#include <unistd.h>

#include <deque>

#include "ramet/api/client/blocking_io.h"
#include "ramet/cli/commands/copy.h"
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

using Listing = kj::Promise<capnp::Response<api::Files::ListResults>>;

// What is known of an entry before its turn comes, which spares it a round trip.
struct Ahead {
  std::optional<capnp::Data::Reader> content;
  std::optional<Listing> first_page;
};

Listing ask_for_page(Copying& copying, const fs::path& source, const std::string& cursor) {
  auto request = copying.files.listRequest();
  request.setPath(source.native());
  request.setCursor(cursor);
  request.setLimit(api::MAX_PAGE_SIZE);
  request.setWithContents(true);
  return request.send().dropPipeline();
}

void download_file(Copying& copying, const fs::path& source, api::FileInfo::Reader info, const Entry& entry,
                   const Ahead& ahead) {
  const Partial partial(entry);
  // Without a name until it is whole, so that Ctrl-C leaves nothing behind. Some filesystems can't do that.
  File file(::openat(entry.folder.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600));
  const bool has_name = !file && errno == EOPNOTSUPP;
  if (has_name) {
    file = File(::openat(entry.folder.get(), partial.name(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600));
  }
  entry.require(file.get());
  if (ahead.content) {
    file.write_at(0, bytes_of(*ahead.content));
  } else {
    read_into(copying, source, file);
  }
  entry.require(::fchmod(file.get(), safe_mode(info)));
  if (!has_name) {
    const std::string own_name = concat("/proc/self/fd/", file.get());
    const auto link_as = [&](const char* name) {
      return ::linkat(AT_FDCWD, own_name.c_str(), entry.folder.get(), name, AT_SYMLINK_FOLLOW);
    };
    // Most names are new, and need no replacing.
    if (link_as(entry.name.c_str()) == 0) {
      return;
    }
    entry.require(link_as(partial.name()));
  }
  partial.commit();
}

void download_entry(Copying& copying, const fs::path& source, api::FileInfo::Reader info, const Entry& entry,
                    Ahead& ahead, unsigned depth);

void download_page(Copying& copying, const fs::path& source, api::Files::ListResults::Reader page,
                   const Entry& entry, const File& folder, unsigned depth) {
  // Each may bring a whole page, so the deepest folders have fewer.
  const size_t most_listings_ahead = depth < 16 ? 8 : 1;
  const auto children = page.getEntries();
  std::deque<Ahead> ahead(children.size());
  for (const auto content : page.getContents()) {
    ahead.at(content.getEntry()).content = content.getData();
  }
  unsigned asked = 0;
  size_t listings_ahead = 0;
  for (unsigned index = 0; index < children.size(); ++index) {
    for (; asked < children.size() && listings_ahead < most_listings_ahead; ++asked) {
      if (children[asked].getKind() == Kind::DIRECTORY) {
        ahead[asked].first_page = ask_for_page(copying, source / children[asked].getName().cStr(), "");
        ++listings_ahead;
      }
    }
    // The node has refused names that are not bare.
    const std::string name = children[index].getName();
    listings_ahead -= ahead[index].first_page ? 1 : 0;
    download_entry(copying, source / name, children[index], {folder, name, entry.path / name}, ahead[index],
                   depth + 1);
  }
}

void download_folder(Copying& copying, const fs::path& source, api::FileInfo::Reader info, const Entry& entry,
                     Ahead& ahead, unsigned depth) {
  if (::mkdirat(entry.folder.get(), entry.name.c_str(), S_IRWXU) < 0 && errno != EEXIST) {
    entry.require(-1);
  }
  const File folder(
      entry.require(::openat(entry.folder.get(), entry.name.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)));
  std::optional<Listing> next =
      ahead.first_page ? kj::mv(*ahead.first_page) : ask_for_page(copying, source, "");
  while (next) {
    const auto page = next->wait(copying.client.io().waitScope);
    next.reset();
    if (page.getNextCursor().size() > 0) {
      next = ask_for_page(copying, source, page.getNextCursor());
    }
    // A request is sent only when the event loop turns.
    copying.client.io().waitScope.poll();
    download_page(copying, source, page, entry, folder, depth);
  }
  // A folder that only takes the content keeps its own mode.
  if (entry.name != ".") {
    entry.require(::fchmod(folder.get(), safe_mode(info)));
  }
}

void download_entry(Copying& copying, const fs::path& source, api::FileInfo::Reader info, const Entry& entry,
                    Ahead& ahead, unsigned depth) {
  Copying::require_depth(depth, source);
  if (info.getKind() == Kind::FILE) {
    download_file(copying, source, info, entry, ahead);
  } else if (info.getKind() == Kind::DIRECTORY) {
    download_folder(copying, source, info, entry, ahead, depth);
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
  Ahead nothing;
  download_entry(copying, source, **info, {folder, path.filename(), path}, nothing, 0);
}

}  // namespace ramet::cli
