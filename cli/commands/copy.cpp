#include "ramet/cli/commands/copy.h"

#include "ramet/cli/commands/commands.h"
#include "ramet/schema/error.h"

namespace ramet::cli {
namespace {

struct Place {
  std::string vm;  // Empty for this host.
  fs::path path;

  // As with scp, a colon counts only before the first slash.
  static Place parse(const std::string& text) {
    const size_t colon = text.find(':');
    if (colon == std::string::npos || text.find('/') < colon) {
      return {"", text};
    }
    return {text.substr(0, colon), colon + 1 == text.size() ? "." : text.substr(colon + 1)};
  }
};

}  // namespace

void Copying::skip(const fs::path& path) {
  say(concat("skipped '", printable(path.native()), "', which is no file, folder or link"));
  has_skipped = true;
}

void Copying::require_depth(unsigned depth, const fs::path& path) {
  if (depth > kMaxDepth) {
    fail(ErrorCode::INVALID_ARGUMENT, "folders are nested more than ", kMaxDepth, " deep, at '",
         printable(path.native()), "'");
  }
}

std::optional<Message<api::FileInfo>> Copying::find(const fs::path& path) {
  auto request = files.statRequest();
  request.setPath(path.native());
  try {
    return Message<api::FileInfo>(client.call(request).getInfo());
  } catch (const kj::Exception& exception) {
    if (to_failure(exception).code != ErrorCode::FILE_NOT_FOUND) {
      throw;
    }
    return std::nullopt;
  }
}

fs::path destination(const fs::path& source, const fs::path& target, bool target_is_folder,
                     bool source_is_folder) {
  if (!target_is_folder && !target.has_filename() && !source_is_folder) {
    fail(ErrorCode::FILE_NOT_FOUND, "there is no folder '", printable(target.native()), "'");
  }
  if (!target_is_folder) {
    return target.has_filename() ? target : target.parent_path();
  }
  const fs::path name = (source.has_filename() ? source : source.parent_path()).filename();
  return target / (name.empty() || name == ".." ? "." : name);
}

namespace {

constexpr const char* kCopyHelp =
    R"(Folders are copied whole, with their modes and symbolic links. If TO is a folder, the copy goes into it.
Write FOLDER/. to copy only what it holds.)";

// One of the two is VM:PATH. Returns the exit code, since it goes on past a file that it must skip.
int copy(Client& client, const std::string& source, const std::string& target, const std::string& user) {
  Place from = Place::parse(source);
  Place to = Place::parse(target);
  // Beside an id, what looks like a VM's name is a file's that has a colon.
  if (!from.vm.empty() && !to.vm.empty() && names_vm(from.vm) != names_vm(to.vm)) {
    (names_vm(from.vm) ? to : from) = Place{"", names_vm(from.vm) ? target : source};
  }
  if (from.vm.empty() == to.vm.empty() || from.path.empty() || to.path.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "one of the two must be VM:PATH, and the other a path on this host");
  }
  auto request = client.vm(from.vm + to.vm).filesRequest();
  request.setUser(user);
  Copying copying{client, client.call(request).getFiles()};
  (from.vm.empty() ? upload : download)(copying, from.path, to.path);
  return copying.has_skipped ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace

void add_copy(Parser& parser) {
  auto& from = parser.hold<std::string>();
  auto& to = parser.hold<std::string>();
  auto& user = parser.hold<std::string>();
  parser.add("cp", "Copy a file or a folder to or from a VM")
      .footer(kCopyHelp)
      .argument("FROM", from, "PATH or VM:PATH")
      .argument("TO", to, "VM:PATH or PATH")
      .text("--user", "TEXT", user,
            "The guest's user: a name or a number (default: the spec's or the image's, or else root)")
      .calls([&](Client& client, Format /*format*/) { return copy(client, from, to, user); });
}

}  // namespace ramet::cli
