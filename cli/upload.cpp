#include <sys/stat.h>
#include <unistd.h>

#include "ramet/cli/copy.h"
#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

constexpr size_t kChunkBytes = 256 * kKiB;

template <typename Request>
Request about(const fs::path& path, Request request) {
  request.setPath(path.native());
  return request;
}

template <typename Request>
Request about(const fs::path& path, mode_t mode, Request request) {
  request.setMode(mode & ALLPERMS);
  return about(path, kj::mv(request));
}

void upload_file(Copying& copying, const fs::path& source, const fs::path& target, mode_t mode) {
  const File file = File::open(source);
  auto content = copying.client.call(about(target, mode, copying.files.writeRequest())).getContent();
  std::vector<uint8_t> buffer(kChunkBytes);
  while (const ssize_t count =
             check(TEMP_FAILURE_RETRY(::read(file.get(), buffer.data(), buffer.size())), "read ", source)) {
    auto request = content.writeRequest();
    request.setData(data_of(Bytes(buffer).first(count)));
    request.send().wait(copying.client.io().waitScope);
  }
  copying.client.call(content.endRequest());
}

void upload_entry(Copying& copying, const fs::path& source, const fs::path& target, unsigned depth) {
  Copying::require_depth(depth, source);
  struct stat status{};
  check(::fstatat(AT_FDCWD, source.c_str(), &status, depth == 0 ? 0 : AT_SYMLINK_NOFOLLOW), "read ", source);
  if (S_ISREG(status.st_mode)) {
    upload_file(copying, source, target, status.st_mode);
  } else if (S_ISLNK(status.st_mode)) {
    auto request = about(target, copying.files.makeLinkRequest());
    request.setTarget(fs::read_symlink(source).native());
    copying.client.call(request);
  } else if (S_ISDIR(status.st_mode)) {
    copying.client.call(about(target, S_IRWXU, copying.files.makeDirectoryRequest()));
    for (const auto& entry : fs::directory_iterator(source)) {
      upload_entry(copying, entry.path(), target / entry.path().filename(), depth + 1);
    }
    // Last, since it may forbid writing. A folder that only takes the content keeps its own.
    if (target.filename() != ".") {
      copying.client.call(about(target, status.st_mode, copying.files.setModeRequest()));
    }
  } else {
    copying.skip(source);
  }
}

}  // namespace

void upload(Copying& copying, const fs::path& source, const fs::path& target) {
  const auto there = copying.find(target);
  const bool is_folder = there && (*there)->getKind() == api::FileInfo::Kind::DIRECTORY;
  upload_entry(copying, source, destination(source, target, is_folder, fs::is_directory(source)), 0);
}

}  // namespace ramet::cli
