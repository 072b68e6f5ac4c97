#include "ramet/vmm/guest/file_worker.h"

#include <sys/stat.h>
#include <unistd.h>

#include <optional>

#include "ramet/schema/agent.capnp.h"
#include "ramet/schema/id.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/vmm/guest/directory_pages.h"
#include "ramet/vmm/guest/file_attributes.h"
#include "ramet/vmm/guest/file_watch.h"
#include "ramet/vmm/guest/group_sync.h"

namespace ramet::guest {
namespace {

using Status = struct stat;

void require_success(const std::error_code& error, std::string_view action, std::string_view path) {
  if (error) {
    fail_on_path(error.value(), action, path);
  }
}

void require_regular(const Status& status, std::string_view path) {
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(path), "' is ",
         S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
  }
}

// The directory that has this entry, whether or not the path ends in a slash.
fs::path parent_of(const fs::path& path) {
  return (path.has_filename() ? path : path.parent_path()).parent_path();
}

// A name beside `path`, from which something takes its place at once. Otherwise that is removed.
class Replacement {
 public:
  explicit Replacement(fs::path path)
      : path_(std::move(path)), partial_(path_.parent_path() / concat(kPartialPrefix, random_hex(8))) {}
  Replacement(const Replacement&) = delete;
  ~Replacement() { ::unlink(partial_.c_str()); }

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] const char* partial() const { return partial_.c_str(); }
  void commit() const { check_path(::rename(partial(), path_.c_str()), "replace", path_.native()); }

 private:
  fs::path path_;
  fs::path partial_;
};

// Where a write to this path would go, even if nothing is there yet.
fs::path through_links(fs::path path) {
  constexpr int kMaxLinks = 40;
  for (int links = 0; links < kMaxLinks; ++links) {
    std::error_code no_link;
    const fs::path target = fs::read_symlink(path, no_link);
    if (no_link) {
      return path.has_parent_path() ? path : "." / path;
    }
    path = path.parent_path() / target;
  }
  fail_on_path(ELOOP, "write", path.native());
}

using WriteRequest = api::Files::WriteParams::Reader;

void write_whole(const File& file, const fs::path& path, Bytes bytes) {
  while (!bytes.empty()) {
    bytes =
        bytes.subspan(check_path(::write(file.get(), bytes.data(), bytes.size()), "write", path.native()));
  }
}

void set_owner_and_attributes(const File& file, const fs::path& path, WriteRequest params) {
  if (params.hasOwner()) {
    check_path(::fchown(file.get(), params.getOwner().getUid(), params.getOwner().getGid()),
               "set the owner of", path.native());
  }
  if (params.hasAttributes()) {
    replace_attributes(file, path, params.getAttributes());
  }
}

class InPlaceWriter final : public api::ByteSink::Server {
 public:
  InPlaceWriter(WriteRequest params, GroupSync& sync) : path_(params.getPath().cStr()), sync_(sync) {
    // A pipe would wait for its reader.
    constexpr int kFlags = O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    file_ = File(check_path(::open(path_.c_str(), kFlags, 0644), "write", path_.native()));
    set_owner_and_attributes(file_, path_, params);
    if (params.getMode() != api::DEFAULT_MODE) {
      check_path(::fchmod(file_.get(), params.getMode() & ALLPERMS), "set the mode of", path_.native());
    }
  }

 private:
  kj::Promise<void> write(WriteContext context) override {
    write_whole(file_, path_, bytes_of(context.getParams().getData()));
    return kj::READY_NOW;
  }

  kj::Promise<void> end(EndContext /*context*/) override {
    check_path(::close(file_.release()), "write", path_.native());
    return sync_.add({path_, parent_of(through_links(path_))});
  }

  fs::path path_;
  GroupSync& sync_;
  File file_;
};

class ReplacingWriter final : public api::ByteSink::Server {
 public:
  ReplacingWriter(WriteRequest params, GroupSync& sync)
      : replacement_(through_links(params.getPath().cStr())), mode_(params.getMode()), sync_(sync) {
    const fs::path path = params.getPath().cStr();
    const fs::path& target = replacement_.path();
    if (::stat(target.c_str(), &old_.emplace()) < 0) {
      old_.reset();
    } else {
      require_regular(*old_, path.native());
      check_path(::access(target.c_str(), W_OK), "write", path.native());
    }
    // Without a name, it leaves nothing behind if this process is killed. Some filesystems can't do that.
    file_ = File(::open(target.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600));
    has_name_ = !file_ && errno == EOPNOTSUPP;
    if (has_name_) {
      file_ = File(::open(replacement_.partial(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600));
    }
    check_path(file_.get(), "write", path.native());
    if (old_) {
      std::ignore = ::fchown(file_.get(), old_->st_uid, old_->st_gid);
    }
    set_owner_and_attributes(file_, path, params);
  }

 private:
  kj::Promise<void> write(WriteContext context) override {
    write_whole(file_, replacement_.path(), bytes_of(context.getParams().getData()));
    return kj::READY_NOW;
  }

  kj::Promise<void> end(EndContext /*context*/) override {
    const mode_t default_mode = old_ ? old_->st_mode : 0644;
    require(::fchmod(file_.get(), (mode_ == api::DEFAULT_MODE ? default_mode : mode_) & ALLPERMS));
    if (!has_name_) {
      const std::string own_name = concat("/proc/self/fd/", file_.get());
      require(::linkat(AT_FDCWD, own_name.c_str(), AT_FDCWD, replacement_.partial(), AT_SYMLINK_FOLLOW));
    }
    require(::close(file_.release()));
    // ext4 writes a file's data before it lets that file replace another, so a crash leaves one of the two.
    replacement_.commit();
    return sync_.add({replacement_.path(), parent_of(replacement_.path())});
  }

  ssize_t require(ssize_t result) const { return check_path(result, "write", replacement_.path().native()); }

  Replacement replacement_;
  uint16_t mode_;
  GroupSync& sync_;
  std::optional<Status> old_;
  File file_;
  bool has_name_ = false;
};

class Reader final : public agent::FileWorker::Reader::Server {
 public:
  Reader(std::string path, File file) : path_(std::move(path)), file_(std::move(file)) {}

 private:
  kj::Promise<void> read(ReadContext context) override {
    const uint32_t limit = std::min(context.getParams().getLimit(), agent::MAX_CHUNK_BYTES);
    auto results = context.getResults(capnp::MessageSize{limit / sizeof(capnp::word) + 8, 0});
    auto data = capnp::Orphanage::getForMessageContaining(results).newOrphan<capnp::Data>(limit);
    data.truncate(check_path(::read(file_.get(), data.get().begin(), limit), "read", path_));
    results.adoptData(kj::mv(data));
    return kj::READY_NOW;
  }

  std::string path_;
  File file_;
};

class Worker final : public agent::FileWorker::Server {
 public:
  Worker(kj::AsyncIoContext& io, GroupSync& sync, std::string accounts)
      : io_(io), sync_(sync), accounts_(std::move(accounts)) {}

  DispatchCallResult dispatchCall(uint64_t interface_id, uint16_t method_id,
                                  capnp::CallContext<capnp::AnyPointer, capnp::AnyPointer> context) override {
    if (stamp_of_accounts() != accounts_) {
      fail(ErrorCode::UNAVAILABLE, "the guest's users or groups have changed");
    }
    return agent::FileWorker::Server::dispatchCall(interface_id, method_id, context);
  }

 private:
  kj::Promise<void> open(OpenContext context) override {
    const std::string path = context.getParams().getPath();
    // A pipe would wait for its writer.
    File file(check_path(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC), "read", path));
    Status status{};
    check_path(::fstat(file.get(), &status), "read", path);
    require_regular(status, path);
    if (const uint64_t offset = context.getParams().getOffset(); offset > 0) {
      check_path(::lseek(file.get(), static_cast<off_t>(offset), SEEK_SET), "seek in", path);
    }
    describe_file(context.getResults().initInfo(), path, status);
    context.getResults().setReader(kj::heap<Reader>(path, std::move(file)));
    return kj::READY_NOW;
  }

  kj::Promise<void> write(WriteContext context) override {
    const auto params = context.getParams();
    if (params.getMethod() == api::Files::Method::IN_PLACE) {
      context.getResults().setContent(kj::heap<InPlaceWriter>(params, sync_));
    } else {
      context.getResults().setContent(kj::heap<ReplacingWriter>(params, sync_));
    }
    return kj::READY_NOW;
  }

  kj::Promise<void> stat(StatContext context) override {
    const std::string path = context.getParams().getPath();
    const bool follows = context.getParams().getLinks() == api::Files::Links::FOLLOW;
    Status status{};
    check_path(::fstatat(AT_FDCWD, path.c_str(), &status, follows ? 0 : AT_SYMLINK_NOFOLLOW), "look at",
               path);
    describe_file(context.getResults().initInfo(), path, status);
    return kj::READY_NOW;
  }

  kj::Promise<void> list(ListContext context) override {
    pages_.answer(context.getParams(), context.getResults());
    return kj::READY_NOW;
  }

  kj::Promise<void> makeDirectory(MakeDirectoryContext context) override {
    const std::string path = context.getParams().getPath();
    const uint16_t mode = context.getParams().getMode();
    std::error_code absent;
    std::vector<fs::path> missing;
    for (fs::path each = path; each.has_relative_path() && !fs::exists(each, absent);
         each = parent_of(each)) {
      missing.push_back(each);
    }
    std::error_code error;
    const bool made = fs::create_directories(path, error);
    require_success(error && fs::exists(path, absent) ? make_error_code(std::errc::file_exists) : error,
                    "make the directory", path);
    if (context.getParams().hasOwner()) {
      const auto owner = context.getParams().getOwner();
      for (const fs::path& each : missing) {
        check_path(::lchown(each.c_str(), owner.getUid(), owner.getGid()), "set the owner of", each.native());
      }
    }
    if (made && mode != api::DEFAULT_MODE) {
      check_path(::chmod(path.c_str(), mode & ALLPERMS), "set the mode of", path);
    }
    // The journal keeps its order, so the parents that were made are durable with the last.
    return sync_.add({path, parent_of(path)});
  }

  kj::Promise<void> makeLink(MakeLinkContext context) override {
    const Replacement link(context.getParams().getPath().cStr());
    check_path(::symlink(context.getParams().getTarget().cStr(), link.partial()), "make the link",
               link.path().native());
    link.commit();
    return sync_.add({parent_of(link.path())});
  }

  kj::Promise<void> setMode(SetModeContext context) override {
    const std::string path = context.getParams().getPath();
    check_path(::chmod(path.c_str(), context.getParams().getMode() & ALLPERMS), "set the mode of", path);
    return sync_.add({path});
  }

  kj::Promise<void> rename(RenameContext context) override {
    const std::string from = context.getParams().getFrom();
    const std::string to = context.getParams().getTo();
    const std::string action = concat("rename '", printable(from), "' to");
    check_path(::rename(from.c_str(), to.c_str()), action, to);
    return sync_.add({parent_of(from), parent_of(to)});
  }

  kj::Promise<void> remove(RemoveContext context) override {
    const std::string path = context.getParams().getPath();
    if (::remove(path.c_str()) == 0) {
      return sync_.add({parent_of(path)});
    }
    // Not for "/", "." or "..", which rm(1) refuses too.
    if (errno != ENOTEMPTY || context.getParams().getDepth() != api::Files::Depth::RECURSIVE ||
        (fs::path(path) / "").parent_path().filename() == "..") {
      fail_on_path(errno, "remove", path);
    }
    std::error_code error;
    fs::remove_all(path, error);
    require_success(error, "remove", path);
    return sync_.add({parent_of(path)});
  }

  kj::Promise<void> watch(WatchContext context) override {
    const auto params = context.getParams();
    context.getResults().setWatch(watch_directory(io_, params.getPath().cStr(), params.getDepth()));
    return kj::READY_NOW;
  }

  kj::AsyncIoContext& io_;
  GroupSync& sync_;
  std::string accounts_;
  DirectoryPages pages_;
};

class StandardStreams final : public kj::AsyncIoStream {
 public:
  explicit StandardStreams(kj::LowLevelAsyncIoProvider& io)
      : input_(io.wrapInputFd(STDIN_FILENO)), output_(io.wrapOutputFd(STDOUT_FILENO)) {
    // A chunk then passes in one go. Without this it takes a few more turns.
    for (const int pipe : {STDIN_FILENO, STDOUT_FILENO}) {
      ::fcntl(pipe, F_SETPIPE_SZ, 2 * agent::MAX_CHUNK_BYTES);
    }
  }

  kj::Promise<size_t> tryRead(void* buffer, size_t min_bytes, size_t max_bytes) override {
    return input_->tryRead(buffer, min_bytes, max_bytes);
  }
  kj::Promise<void> write(const void* buffer, size_t size) override { return output_->write(buffer, size); }
  kj::Promise<void> write(kj::ArrayPtr<const kj::ArrayPtr<const kj::byte>> pieces) override {
    return output_->write(pieces);
  }
  kj::Promise<void> whenWriteDisconnected() override { return output_->whenWriteDisconnected(); }
  void shutdownWrite() override {}

 private:
  kj::Own<kj::AsyncInputStream> input_;
  kj::Own<kj::AsyncOutputStream> output_;
};

ErrorCode code_for(int error) {
  switch (error) {
    case ENOENT:
      return ErrorCode::FILE_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
      return ErrorCode::PERMISSION_DENIED;
    case EEXIST:
      return ErrorCode::ALREADY_EXISTS;
    case ENOSPC:
    case EDQUOT:
    case EMFILE:
    case ENOMEM:
      return ErrorCode::NO_CAPACITY;
    case EIO:
      return ErrorCode::GUEST_FAILED;
    default:
      return ErrorCode::INVALID_ARGUMENT;
  }
}

}  // namespace

void fail_on_path(int error, std::string_view action, std::string_view path) {
  fail(code_for(error), "cannot ", action, " '", printable(path),
       "' in the guest: ", std::generic_category().message(error));
}

std::string stamp_of_accounts() {
  std::string stamp;
  for (const char* path : {"/etc/passwd", "/etc/group"}) {
    Status status{};
    ::stat(path, &status);
    for (const int64_t part : {static_cast<int64_t>(status.st_ino), status.st_size, status.st_ctim.tv_sec,
                               status.st_ctim.tv_nsec}) {
      stamp += std::to_string(part) + ".";
    }
  }
  return stamp;
}

void serve_files(const std::string& accounts) {
  auto io = kj::setupAsyncIo();
  GroupSync sync;
  auto connection = Connection::plain(kj::heap<StandardStreams>(*io.lowLevelProvider),
                                      capnp::Capability::Client(kj::heap<Worker>(io, sync, accounts)));
  connection->when_closed().wait(io.waitScope);
}

}  // namespace ramet::guest
