#include "ramet/vmm/guest/directory_pages.h"

#include <unistd.h>

#include <algorithm>
#include <optional>

#include "ramet/schema/message.h"
#include "ramet/schema/page_budget.h"
#include "ramet/vmm/guest/file_attributes.h"
#include "ramet/vmm/guest/file_worker.h"

namespace ramet::guest {
namespace {

// Nothing if it can't be read, or doesn't have the size that it claims. `Files.read` deals with those.
std::optional<std::vector<uint8_t>> read_small_file(const fs::path& path, const struct stat& status) {
  if (!S_ISREG(status.st_mode) || status.st_size > api::MAX_INLINE_BYTES) {
    return std::nullopt;
  }
  const File file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  std::vector<uint8_t> content(status.st_size + 1);
  if (!file || ::read(file.get(), content.data(), content.size()) != status.st_size) {
    return std::nullopt;
  }
  content.pop_back();
  return content;
}

}  // namespace

void describe_file(api::FileInfo::Builder info, const fs::path& path, const struct stat& status) {
  using Kind = api::FileInfo::Kind;
  info.setName((path.has_filename() ? path : path.parent_path()).filename().string());
  info.setKind(S_ISREG(status.st_mode)   ? Kind::FILE
               : S_ISDIR(status.st_mode) ? Kind::DIRECTORY
               : S_ISLNK(status.st_mode) ? Kind::LINK
                                         : Kind::OTHER);
  info.setMode(status.st_mode & ALLPERMS);
  info.setSizeBytes(status.st_size);
  info.setUid(status.st_uid);
  info.setGid(status.st_gid);
  info.setModifiedUnixNanos(status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec);
  if (std::error_code gone_meanwhile; S_ISLNK(status.st_mode)) {
    info.setLinkTarget(fs::read_symlink(path, gone_meanwhile).string());
  } else {
    describe_attributes(info, path);
  }
}

void DirectoryPages::answer(api::Files::ListParams::Reader params, api::Files::ListResults::Builder results) {
  Listing listing = take_listing(params.getPath().cStr(), params.getCursor());
  std::vector<Message<api::FileInfo>> entries;
  std::vector<std::pair<uint32_t, std::vector<uint8_t>>> contents;
  for (PageBudget budget(params.getLimit()); !budget.is_spent() && !listing.names.empty();
       listing.names.pop_back()) {
    listing.cursor = listing.names.back();
    const fs::path path = listing.directory / listing.cursor;
    struct stat status{};
    if (::lstat(path.c_str(), &status) < 0) {
      if (errno == ENOENT) {
        continue;
      }
      fail_on_path(errno, "look at", path.native());
    }
    auto content = params.getWithContents() ? read_small_file(path, status) : std::nullopt;
    entries.push_back(Message<api::FileInfo>::build([&](auto info) { describe_file(info, path, status); }));
    budget.add_bytes(entries.back().bytes().size() + (content ? content->size() : 0));
    if (content) {
      contents.emplace_back(entries.size() - 1, std::move(*content));
    }
  }

  fill_structs(results.initEntries(entries.size()), entries);
  auto next = contents.begin();
  for (auto content : results.initContents(contents.size())) {
    content.setEntry(next->first);
    content.setData(data_of(next->second));
    ++next;
  }
  if (!listing.names.empty()) {
    results.setNextCursor(listing.cursor);
    unfinished_.push_back(std::move(listing));
  }
  if (unfinished_.size() > kMaxUnfinished) {
    unfinished_.pop_front();
  }
}

DirectoryPages::Listing DirectoryPages::take_listing(const fs::path& directory, const std::string& cursor) {
  const auto kept = std::ranges::find_if(
      unfinished_, [&](const Listing& each) { return each.directory == directory && each.cursor == cursor; });
  if (kept != unfinished_.end()) {
    Listing listing = std::move(*kept);
    unfinished_.erase(kept);
    return listing;
  }
  Listing listing{directory, cursor, {}};
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; entry != end; entry.increment(error)) {
    if (std::string name = entry->path().filename(); name > cursor) {
      listing.names.push_back(std::move(name));
    }
  }
  if (error) {
    fail_on_path(error.value(), "list", directory.native());
  }
  std::ranges::sort(listing.names, std::greater());
  return listing;
}

}  // namespace ramet::guest
