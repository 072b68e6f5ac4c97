// E2B's service filesystem.Filesystem, without its watches.

#include "ramet/api/e2b/envd.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet::e2b {
namespace {

using Kind = api::FileInfo::Kind;
using Links = api::Files::Links;
using FileInfo = Message<api::FileInfo>;

// E2B's answer has no pages.
constexpr size_t kMaxListBytes = 32 * kMiB;

struct Listing {
  Json entries = Json::array();
  size_t bytes = 0;
};

Async<Place> take_place(EnvdCall& call, const char* field) {
  const std::string path = call.request.text(field);
  co_return co_await call.session.files.locate(call.user, path);
}

Async<Json> entry_at(EnvdCall& call, std::string path) {
  Json answer;
  answer["entry"] = co_await call.session.files.describe(path);
  co_return answer;
}

// Each directory is followed by what it holds.
Async<void> add_entries(GuestFiles& files, std::string directory, uint32_t depth, Listing& listing) {
  std::string cursor;
  do {
    auto request = files.client().listRequest();
    request.setPath(directory);
    request.setCursor(cursor);
    request.setLimit(api::MAX_PAGE_SIZE);
    auto page = co_await request.send();
    cursor = page.getNextCursor();
    const std::vector<api::FileInfo::Reader> found = items_of(page.getEntries());
    if (found.empty() && !cursor.empty()) {
      fail(ErrorCode::GUEST_FAILED, "the guest's list of a directory doesn't end");
    }
    for (const api::FileInfo::Reader& each : found) {
      const FileInfo info(each);
      const std::string path = join_path(directory, view(info->getName()));
      Json entry = co_await files.describe(path, info);
      if (listing.bytes += to_json_text(entry).size(); listing.bytes > kMaxListBytes) {
        fail(ErrorCode::INVALID_ARGUMENT, "a list may have ", format_bytes(kMaxListBytes),
             "; ask for less depth");
      }
      listing.entries.push_back(std::move(entry));
      if (info->getKind() == Kind::DIRECTORY && depth > 1) {
        // It may have been removed meanwhile.
        auto adding =
            if_present<bool>(add_entries(files, path, depth - 1, listing).then([] { return true; }));
        co_await kj::mv(adding);
      }
    }
  } while (!cursor.empty());
}

}  // namespace

Async<Json> stat_path(EnvdCall& call) {
  const Place place = co_await take_place(call, "path");
  co_return co_await entry_at(call, place.path);
}

Async<Json> make_directory(EnvdCall& call) {
  GuestFiles& files = call.session.files;
  const Place place = co_await take_place(call, "path");
  auto looking = if_present<FileInfo>(files.stat(place.path, Links::FOLLOW));
  if (const std::optional<FileInfo> present = co_await kj::mv(looking); present) {
    const bool is_directory = (*present)->getKind() == Kind::DIRECTORY;
    fail(is_directory ? ErrorCode::ALREADY_EXISTS : ErrorCode::INVALID_ARGUMENT, "'", printable(place.path),
         is_directory ? "' exists already" : "' exists, and is not a directory");
  }
  co_await files.make_directory(place);
  co_return co_await entry_at(call, place.path);
}

Async<Json> move_path(EnvdCall& call) {
  GuestFiles& files = call.session.files;
  const Place source = co_await take_place(call, "source");
  const Place target = co_await take_place(call, "destination");
  const Place parent{parent_of(target.path), target.owner};
  co_await files.stat(source.path, Links::KEEP);
  co_await files.make_directory(parent);
  auto request = files.client().renameRequest();
  request.setFrom(source.path);
  request.setTo(target.path);
  co_await request.send();
  co_return co_await entry_at(call, target.path);
}

Async<Json> list_directory(EnvdCall& call) {
  const uint32_t depth = call.request.number("depth").value_or(1);
  const Place place = co_await take_place(call, "path");
  Listing listing;
  co_await add_entries(call.session.files, place.path, depth, listing);
  Json answer;
  answer["entries"] = std::move(listing.entries);
  co_return answer;
}

Async<Json> remove_path(EnvdCall& call) {
  const Place place = co_await take_place(call, "path");
  auto request = call.session.files.client().removeRequest();
  request.setPath(place.path);
  request.setDepth(api::Files::Depth::RECURSIVE);
  auto removing = if_present<bool>(request.send().then([](auto&& /*nothing*/) { return true; }));
  co_await kj::mv(removing);
  co_return Json::object();
}

}  // namespace ramet::e2b
