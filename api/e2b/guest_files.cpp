#include "ramet/api/e2b/guest_files.h"

#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <filesystem>

#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/size.h"

namespace ramet::e2b {
namespace {

namespace fs = std::filesystem;
using Kind = api::FileInfo::Kind;

// For the guest's lists of users and groups, and what /proc says.
constexpr size_t kMaxTextBytes = 256 * kKiB;

// The lines of /etc/passwd or /etc/group that have at least so many fields.
std::vector<std::vector<std::string>> records_in(std::string_view text, size_t field_count) {
  std::vector<std::vector<std::string>> records;
  while (!text.empty()) {
    std::vector<std::string> fields;
    boost::split(fields, take_field(text, '\n'), boost::is_any_of(":"));
    if (fields.size() >= field_count) {
      records.push_back(std::move(fields));
    }
  }
  return records;
}

uint32_t id_in(const std::string& field) {
  return std::strtoul(field.c_str(), nullptr, 10);
}

const char* type_of(Kind kind) {
  switch (kind) {
    case Kind::FILE:
      return "FILE_TYPE_FILE";
    case Kind::DIRECTORY:
      return "FILE_TYPE_DIRECTORY";
    case Kind::LINK:
      return "FILE_TYPE_SYMLINK";
    default:
      return "FILE_TYPE_UNSPECIFIED";
  }
}

// As Go prints a file's mode.
std::string permissions_of(api::FileInfo::Reader info) {
  std::string text = "rwxrwxrwx";
  for (size_t index = 0; index < text.size(); ++index) {
    text[index] = (info.getMode() & (0400U >> index)) != 0 ? text[index] : '-';
  }
  return (info.getKind() == Kind::DIRECTORY ? "d" : info.getKind() == Kind::LINK ? "L" : "-") + text;
}

TextMap metadata_of(api::FileInfo::Reader info) {
  TextMap metadata;
  for (const auto& [name, value] : to_map(info.getAttributes())) {
    if (name.starts_with(kMetadataPrefix)) {
      metadata.emplace(name.substr(kMetadataPrefix.size()), value);
    }
  }
  return metadata;
}

}  // namespace

std::string parent_of(const std::string& path) {
  return join_path(path, "..");
}

std::string join_path(const std::string& directory, std::string_view name) {
  const fs::path joined = (fs::path(directory) / name).lexically_normal();
  return joined.empty() ? "." : joined.has_filename() ? joined : joined.parent_path();
}

api::Files::Client& GuestFiles::client() {
  if (!client_) {
    auto request = vm_.filesRequest();
    request.setUser(defaults_.user.empty() ? "" : "root");
    client_ = request.send().getFiles();
  }
  return *client_;
}

Async<std::string> GuestFiles::read_text(std::string path) {
  const auto text = std::make_shared<std::string>();
  auto request = client().readRequest();
  request.setPath(path);
  request.setLimit(kMaxTextBytes);
  request.setContent(sink_to([text](std::string_view more) { *text += more; }));
  co_await request.send();
  co_return *text;
}

Async<void> GuestFiles::load_accounts() {
  auto reading_users = if_present<std::string>(read_text("/etc/passwd"));
  auto reading_groups = if_present<std::string>(read_text("/etc/group"));
  const std::optional<std::string> users = co_await kj::mv(reading_users);
  const std::optional<std::string> groups = co_await kj::mv(reading_groups);
  accounts_.clear();
  user_names_.clear();
  group_names_.clear();
  for (const auto& fields : records_in(users.value_or(""), 6)) {
    accounts_.emplace(fields[0], Account{id_in(fields[2]), id_in(fields[3]), fields[5]});
    user_names_.emplace(id_in(fields[2]), fields[0]);
  }
  for (const auto& fields : records_in(groups.value_or(""), 3)) {
    group_names_.emplace(id_in(fields[2]), fields[0]);
  }
}

Async<Place> GuestFiles::locate(std::string user, std::string path) {
  user = user.empty() ? defaults_.user : user;
  Place place;
  std::string home;
  if (!user.empty()) {
    if (!accounts_.contains(user)) {
      co_await load_accounts();
    }
    const auto account = accounts_.find(user);
    if (account == accounts_.end()) {
      fail(ErrorCode::USER_NOT_FOUND, "the sandbox has no user '", printable(user), "'");
    }
    home = account->second.home;
    place.owner = Message<api::Files::Owner>::build([&](auto root) {
      root.setUid(account->second.uid);
      root.setGid(account->second.gid);
    });
  }
  if (path == "~" || path.starts_with("~/")) {
    path.front() = '.';
  }
  place.path = join_path(home, path.empty() ? defaults_.directory : path);
  co_return place;
}

Async<Message<api::FileInfo>> GuestFiles::stat(std::string path, api::Files::Links links) {
  auto request = client().statRequest();
  request.setPath(path);
  request.setLinks(links);
  auto found = co_await request.send();
  co_return Message<api::FileInfo>(found.getInfo());
}

Async<void> GuestFiles::make_directory(Place place) {
  auto request = client().makeDirectoryRequest();
  request.setPath(place.path);
  if (place.owner) {
    request.setOwner(**place.owner);
  }
  co_await request.send();
}

Async<Json> GuestFiles::describe(std::string path, Message<api::FileInfo> info) {
  Message<api::FileInfo> target = info;
  if (info->getKind() == Kind::LINK) {
    // A link that leads nowhere, or in a circle, stays a link.
    auto following =
        stat(path, api::Files::Links::FOLLOW).catch_([info](kj::Exception&& /*failure*/) { return info; });
    target = co_await kj::mv(following);
  }
  if (!user_names_.contains(info->getUid()) || !group_names_.contains(info->getGid())) {
    co_await load_accounts();
    user_names_.emplace(info->getUid(), std::to_string(info->getUid()));
    group_names_.emplace(info->getGid(), std::to_string(info->getGid()));
  }
  Json entry;
  entry["name"] = view(info->getName());
  entry["path"] = path;
  entry["type"] = type_of(target->getKind());
  entry["size"] = std::to_string(info->getSizeBytes());
  entry["mode"] = target->getMode() & 0777U;
  entry["permissions"] = permissions_of(*info);
  entry["owner"] = user_names_.at(info->getUid());
  entry["group"] = group_names_.at(info->getGid());
  entry["modifiedTime"] = format_time(info->getModifiedUnixNanos());
  if (info->getKind() == Kind::LINK) {
    entry["symlinkTarget"] = join_path(parent_of(path), view(info->getLinkTarget()));
  }
  if (const TextMap metadata = metadata_of(*target); !metadata.empty()) {
    entry["metadata"] = metadata;
  }
  co_return entry;
}

Async<Json> GuestFiles::describe(std::string path) {
  const Message<api::FileInfo> info = co_await stat(path, api::Files::Links::KEEP);
  co_return co_await describe(path, info);
}

}  // namespace ramet::e2b
