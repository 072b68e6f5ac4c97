#include "ramet/storage/layers/file.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

#include "ramet/schema/error.h"

namespace ramet {

File& File::operator=(File&& other) noexcept {
  const File previous(std::exchange(descriptor_, other.release()));
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) {
    ::close(descriptor_);
  }
}

File File::open(const fs::path& path, int flags, mode_t mode) {
  return File(check(::open(path.c_str(), flags | O_CLOEXEC, mode), "open ", path));
}

File File::duplicate(int descriptor) {
  return File(check(::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "duplicate a descriptor"));
}

uint64_t File::size() const {
  return check(::lseek(descriptor_, 0, SEEK_END), "find a file's size");
}

uint64_t File::allocated_bytes() const {
  struct stat status{};
  check(::fstat(descriptor_, &status), "find a file's size");
  return static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
}

void File::read_at(uint64_t offset, MutableBytes target) const {
  while (!target.empty()) {
    const ssize_t count =
        check(TEMP_FAILURE_RETRY(::pread(descriptor_, target.data(), target.size(), offset)), "read a file");
    if (count == 0) {
      fail(ErrorCode::CORRUPT, "a file ends before byte ", offset);
    }
    offset += count;
    target = target.subspan(count);
  }
}

bool File::read_cached_at(uint64_t offset, MutableBytes target) const {
  const iovec whole{target.data(), target.size()};
  return ::preadv2(descriptor_, &whole, 1, static_cast<off_t>(offset), RWF_NOWAIT) == std::ssize(target);
}

void File::write_at(uint64_t offset, Bytes source) const {
  while (!source.empty()) {
    const ssize_t count = check(
        TEMP_FAILURE_RETRY(::pwrite(descriptor_, source.data(), source.size(), offset)), "write to a file");
    offset += count;
    source = source.subspan(count);
  }
}

std::string File::read_all() const {
  std::string content;
  std::array<char, 16384> buffer{};
  while (const ssize_t count =
             check(TEMP_FAILURE_RETRY(::pread(descriptor_, buffer.data(), buffer.size(), content.size())),
                   "read a file")) {
    content.append(buffer.data(), count);
  }
  return content;
}

void File::sync() const {
  check(::fdatasync(descriptor_), "sync a file");
}

void File::set_nonblocking() const {
  check(::fcntl(descriptor_, F_SETFL, ::fcntl(descriptor_, F_GETFL) | O_NONBLOCK), "set O_NONBLOCK");
}

std::string read_file(const fs::path& path) {
  return File::open(path).read_all();
}

void replace_file(const fs::path& path, std::string_view content, mode_t mode) {
  const fs::path partial = path.string() + ".partial";
  const File file = File::open(partial, O_WRONLY | O_CREAT | O_TRUNC, mode);
  file.write_at(0, bytes_of(content));
  file.sync();
  fs::rename(partial, path);
  File::open(path.parent_path()).sync();
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  check(::pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  return {File(ends[0]), File(ends[1])};
}

File make_memory_file(const char* name) {
  return File(check(::memfd_create(name, MFD_CLOEXEC), "make a file in memory"));
}

File open_pidfd(pid_t pid) {
  return File(check(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)), "open a pidfd"));
}

void raise_open_files_limit() {
  rlimit files{};
  check(::getrlimit(RLIMIT_NOFILE, &files), "read the limit of open files");
  files.rlim_cur = files.rlim_max;
  check(::setrlimit(RLIMIT_NOFILE, &files), "raise the limit of open files");
}

}  // namespace ramet
