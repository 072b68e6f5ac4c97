#include <sys/stat.h>
#include <unistd.h>

#include <deque>

#include "ramet/cli/commands/copy.h"
#include "ramet/schema/error.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

constexpr size_t kChunkBytes = 256 * kKiB;
constexpr size_t kMaxCallsUnderWay = 256;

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

// Sends a tree one level after another, with many calls under way at once. Each is on the guest's disk when
// it is answered, and those that arrive together share that wait.
class Upload {
 public:
  explicit Upload(Copying& copying) : copying_(copying), wait_scope_(copying.client.io().waitScope) {}

  void run(const fs::path& source, const fs::path& target) {
    send(source, target, 0);
    for (unsigned depth = 0; depth < levels_.size(); ++depth) {
      wait_until_at_most(0);
      for (const Folder& folder : std::vector(levels_[depth])) {
        for (const auto& entry : fs::directory_iterator(folder.source)) {
          send(entry.path(), folder.target / entry.path().filename(), depth + 1);
        }
      }
    }
    // Last, and from the bottom up, since a mode may forbid writing or entering.
    for (; !levels_.empty(); levels_.pop_back()) {
      wait_until_at_most(0);
      for (const Folder& folder : levels_.back()) {
        // A folder that only takes the content keeps its own.
        if (folder.target.filename() != ".") {
          begin(done(about(folder.target, folder.mode, copying_.files.setModeRequest()).send()));
        }
      }
    }
    wait_until_at_most(0);
  }

 private:
  struct Folder {
    fs::path source;
    fs::path target;
    mode_t mode;
  };

  void send(const fs::path& source, const fs::path& target, unsigned depth) {
    Copying::require_depth(depth, source);
    struct stat status{};
    check(::fstatat(AT_FDCWD, source.c_str(), &status, depth == 0 ? 0 : AT_SYMLINK_NOFOLLOW), "read ",
          source);
    if (S_ISREG(status.st_mode)) {
      send_file(source, target, status.st_mode);
    } else if (S_ISLNK(status.st_mode)) {
      auto request = about(target, copying_.files.makeLinkRequest());
      request.setTarget(fs::read_symlink(source).native());
      begin(done(request.send()));
    } else if (S_ISDIR(status.st_mode)) {
      begin(done(about(target, S_IRWXU, copying_.files.makeDirectoryRequest()).send()));
      levels_.resize(std::max<size_t>(levels_.size(), depth + 1));
      levels_[depth].push_back({source, target, status.st_mode});
    } else {
      copying_.skip(source);
    }
  }

  void send_file(const fs::path& source, const fs::path& target, mode_t mode) {
    const File file = File::open(source);
    auto opened = about(target, mode, copying_.files.writeRequest()).send();
    api::ByteSink::Client content = opened.getContent();
    kj::Promise<void> written = done(kj::mv(opened));
    bool is_first = true;
    while (const ssize_t count = check(TEMP_FAILURE_RETRY(::read(file.get(), buffer_.data(), buffer_.size())),
                                       "read ", source)) {
      // A large file goes at the guest's pace.
      if (!std::exchange(is_first, false)) {
        std::exchange(written, kj::READY_NOW).wait(wait_scope_);
      }
      auto request = content.writeRequest();
      request.setData(data_of(Bytes(buffer_).first(count)));
      written = written.then([sent = request.send()]() mutable { return kj::mv(sent); });
    }
    auto ended = done(content.endRequest().send());
    begin(written.then([ended = kj::mv(ended)]() mutable { return kj::mv(ended); }).attach(kj::mv(content)));
  }

  void begin(kj::Promise<void> call) {
    under_way_.push_back(kj::mv(call));
    if (under_way_.size() >= kMaxCallsUnderWay) {
      wait_until_at_most(kMaxCallsUnderWay / 2);
    }
  }

  void wait_until_at_most(size_t calls) {
    for (; under_way_.size() > calls; under_way_.pop_front()) {
      under_way_.front().wait(wait_scope_);
    }
  }

  Copying& copying_;
  kj::WaitScope& wait_scope_;
  std::vector<uint8_t> buffer_ = std::vector<uint8_t>(kChunkBytes);
  std::vector<std::vector<Folder>> levels_;
  std::deque<kj::Promise<void>> under_way_;
};

}  // namespace

void upload(Copying& copying, const fs::path& source, const fs::path& target) {
  const auto there = copying.find(target);
  const bool is_folder = there && (*there)->getKind() == api::FileInfo::Kind::DIRECTORY;
  Upload(copying).run(source, destination(source, target, is_folder, fs::is_directory(source)));
}

}  // namespace ramet::cli
