// A library to preload, which stands in for parts of the host. Files in the directory RAMET_SHIM turn them
// on:
//
//   meminfo, boot_id   are read in place of the kernel's
//   clock              holds the seconds by which `ramet` finds the wall clock ahead
//   no_tasks           makes KVM_RUN fail as at a limit on tasks, in the processes that start from now on
//   no_namespaces      makes mount() fail, as AppArmor does in a user namespace
//   no_userfaultfd     refuses /dev/userfaultfd, as a host does to a user who is not root
//   faults             a FaultPlan. With it, syncs don't reach the real disk, but these:
//   synced/INODE       what a file held at its last sync, or a directory's lines of "INODE NAME"
//   links/INODE        keeps such a file, and its number, after its removal
//   stale/INODE.PAGE   what the disk has for a page of a layer whose sync failed. As in Linux, it stays so
//   until that
//                      page is written again

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <netinet/in.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdlib>
#include <string>
#include <tuple>

#include "host_shim.h"

namespace ramet::testing {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string in_shim(const std::string& name) {
  return variable("RAMET_SHIM") + "/" + name;
}

int open_really(const std::string& path, int flags, mode_t mode = 0600) {
  return static_cast<int>(::syscall(SYS_openat, AT_FDCWD, path.c_str(), flags, mode));
}

FaultPlan* map_plan() {
  const int file = open_really(in_shim("faults"), O_RDWR);
  void* plan = ::mmap(nullptr, sizeof(FaultPlan), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  ::close(file);
  return plan == MAP_FAILED ? nullptr : static_cast<FaultPlan*>(plan);
}

long read_clock_offset() {
  std::array<char, 32> text{};
  const int file = open_really(in_shim("clock"), O_RDONLY);
  const bool applies = ::read(file, text.data(), text.size() - 1) > 0 &&
                       std::string_view(program_invocation_short_name) == "ramet";
  ::close(file);
  return applies ? std::atol(text.data()) : 0;
}

FaultPlan* const plan = map_plan();
const long clock_offset = read_clock_offset();
const bool has_no_tasks = ::access(in_shim("no_tasks").c_str(), F_OK) == 0;
const bool has_no_namespaces = ::access(in_shim("no_namespaces").c_str(), F_OK) == 0;

std::string path_of(int descriptor) {
  std::string path(256, 0);
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  path.resize(std::max<ssize_t>(0, ::readlink(link.c_str(), path.data(), path.size())));
  return path;
}

bool is_in(const std::string& path, const char* directory) {
  return path.starts_with(variable("RAMET_HOME") + directory);
}

bool is_in_store(const std::string& path) {
  return is_in(path, "/files") || is_in(path, "/catalog");
}

bool has_crashed() {
  return plan->has_struck && plan->fault == Fault::kHostCrash;
}

bool pauses() {
  return plan->fault == Fault::kPause || plan->fault == Fault::kStalledDisk;
}

// Returns whether the step fails, and then sets errno.
bool step_fails(std::string_view call, const std::string& path) {
  if (plan == nullptr || !(is_in_store(path) || call == "ask") ||
      (pauses() && call != "sync" && call != "ask")) {
    return false;
  }
  const bool needs_space = call == "write" || call == "create";
  std::array<char, 16> process{};
  ::prctl(PR_GET_NAME, process.data());
  const bool counts = plan->fault != Fault::kKillKeeper || std::string_view(process.data()) == "ramet-keeper";
  const bool strikes = counts && plan->steps_left > 0 && --plan->steps_left == 0;
  if (strikes) {
    plan->victim = process;
    plan->step = {};
    (std::string(call) + " " + path).copy(plan->step.data(), plan->step.size() - 1);
    plan->has_struck = true;
  }
  if (pauses()) {
    while (strikes && plan->has_struck) {
      ::usleep(1000);
    }
    return false;
  }
  if (has_crashed() || (strikes && (plan->fault == Fault::kKill || plan->fault == Fault::kKillKeeper))) {
    ::kill(::getpid(), SIGKILL);
    ::pause();
  }
  const bool fails =
      plan->fault == Fault::kFullDisk ? plan->has_struck && needs_space && is_in(path, "/files") : strikes;
  if (fails) {
    errno = plan->fault == Fault::kIoError || call == "unlink" ? EIO : ENOSPC;
  }
  return fails;
}

bool step_fails(std::string_view call, int descriptor) {
  return plan != nullptr && (plan->steps_left > 0 || plan->has_struck) &&
         step_fails(call, path_of(descriptor));
}

void note_request(int descriptor) {
  constexpr uint16_t kEtcdPort = 2379;
  sockaddr_in peer{};
  socklen_t size = sizeof peer;
  if (plan != nullptr && plan->fault == Fault::kPause &&
      ::getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
      peer.sin_family == AF_INET && ntohs(peer.sin_port) == kEtcdPort) {
    step_fails("ask", "etcd");
  }
}

std::string keep_inode(const std::string& path, ino_t inode) {
  const std::string number = std::to_string(inode);
  ::linkat(AT_FDCWD, path.c_str(), AT_FDCWD, in_shim("links/" + number).c_str(), AT_SYMLINK_FOLLOW);
  return number;
}

void write_listing(const std::string& path, int target) {
  std::string listing;
  DIR* directory = ::opendir(path.c_str());
  while (const dirent* entry = ::readdir(directory)) {
    if (entry->d_type == DT_REG) {
      listing += keep_inode(path + "/" + entry->d_name, entry->d_ino) + " " + entry->d_name + "\n";
    }
  }
  ::closedir(directory);
  ::syscall(SYS_write, target, listing.data(), listing.size());
}

constexpr off_t kPageBytes = 4096;
using Page = std::array<char, kPageBytes>;

Page read_page(int file, off_t page) {
  Page bytes{};
  std::ignore = ::pread(file, bytes.data(), bytes.size(), page * kPageBytes);
  return bytes;
}

std::string stale_path(ino_t inode, off_t page) {
  return in_shim("stale/" + std::to_string(inode) + "." + std::to_string(page));
}

void lose_dirty_pages(int descriptor) {
  struct stat status{};
  ::fstat(descriptor, &status);
  const std::string inode = keep_inode("/proc/self/fd/" + std::to_string(descriptor), status.st_ino);
  const int synced = open_really(in_shim("synced/" + inode), O_RDONLY | O_CLOEXEC);
  for (off_t page = 0; S_ISREG(status.st_mode) && page * kPageBytes < status.st_size; ++page) {
    if (const Page old = read_page(synced, page); old != read_page(descriptor, page)) {
      const int stale = open_really(stale_path(status.st_ino, page), O_WRONLY | O_CREAT | O_CLOEXEC);
      ::syscall(SYS_write, stale, old.data(), std::min(kPageBytes, status.st_size - page * kPageBytes));
      ::close(stale);
      plan->has_stale_pages = true;
    }
  }
  ::close(synced);
}

void note_write(int descriptor, off_t offset, off_t size) {
  struct stat status{};
  if (plan != nullptr && plan->has_stale_pages && ::fstat(descriptor, &status) == 0) {
    for (off_t page = offset / kPageBytes; page * kPageBytes < offset + size; ++page) {
      ::syscall(SYS_unlink, stale_path(status.st_ino, page).c_str());
    }
  }
}

void put_back_stale_pages(const struct stat& status, int copy) {
  for (off_t page = 0; plan->has_stale_pages && page * kPageBytes < status.st_size; ++page) {
    if (const int stale = open_really(stale_path(status.st_ino, page), O_RDONLY | O_CLOEXEC); stale >= 0) {
      const off_t size = std::min(kPageBytes, status.st_size - page * kPageBytes);
      ::syscall(SYS_pwrite64, copy, read_page(stale, 0).data(), size, page * kPageBytes);
      ::close(stale);
    }
  }
}

void remember_as_synced(int descriptor) {
  const int lock = open_really(in_shim("lock"), O_RDWR | O_CREAT | O_CLOEXEC);
  ::flock(lock, LOCK_EX);
  struct stat status{};
  ::fstat(descriptor, &status);
  const std::string own = "/proc/self/fd/" + std::to_string(descriptor);
  const int copy = open_really(in_shim("copy"), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC);
  if (S_ISDIR(status.st_mode)) {
    write_listing(path_of(descriptor), copy);
  } else {
    const int source = open_really(own, O_RDONLY | O_CLOEXEC);
    while (::sendfile(copy, source, nullptr, 1 << 30) > 0) {
    }
    ::close(source);
    put_back_stale_pages(status, copy);
  }
  ::close(copy);
  if (!has_crashed()) {
    ::syscall(SYS_rename, in_shim("copy").c_str(),
              in_shim("synced/" + keep_inode(own, status.st_ino)).c_str());
  }
  // A process that was forked meanwhile shares the lock.
  ::flock(lock, LOCK_UN);
  ::close(lock);
}

int sync_file(int descriptor, long call) {
  if (plan == nullptr) {
    return static_cast<int>(::syscall(call, descriptor));
  }
  if (step_fails("sync", descriptor)) {
    const int error = errno;
    if (is_in(path_of(descriptor), "/files/")) {
      lose_dirty_pages(descriptor);
    }
    errno = error;
    return -1;
  }
  if (is_in_store(path_of(descriptor))) {
    remember_as_synced(descriptor);
    if (has_crashed()) {
      step_fails("sync", descriptor);
    }
  }
  return 0;
}

int open_file(const char* name, int flags, va_list arguments) {
  std::string path = name;
  if (path == "/proc/meminfo" || path == "/proc/sys/kernel/random/boot_id") {
    const std::string stand_in = in_shim(path.substr(path.rfind('/') + 1));
    path = ::access(stand_in.c_str(), F_OK) == 0 ? stand_in : path;
  }
  if (path == "/dev/userfaultfd" && ::access(in_shim("no_userfaultfd").c_str(), F_OK) == 0) {
    errno = EACCES;
    return -1;
  }
  const bool creates = (flags & O_CREAT) != 0;
  const mode_t mode = creates || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
  return creates && step_fails("create", path) ? -1 : open_really(path, flags, mode);
}

}  // namespace
}  // namespace ramet::testing

using ramet::testing::step_fails;

extern "C" {

int open(const char* path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const int descriptor = ramet::testing::open_file(path, flags, arguments);
  va_end(arguments);
  return descriptor;
}

ssize_t write(int descriptor, const void* bytes, size_t size) {
  // Not the bare call: the thread sanitizer must see what threads hand each other through pipes.
  static const auto real = reinterpret_cast<decltype(&write)>(::dlsym(RTLD_NEXT, "write"));
  ramet::testing::note_request(descriptor);
  return step_fails("write", descriptor) ? -1 : real(descriptor, bytes, size);
}

ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  if (step_fails("write", descriptor)) {
    return -1;
  }
  ramet::testing::note_write(descriptor, offset, static_cast<off_t>(size));
  return ::syscall(SYS_pwrite64, descriptor, bytes, size, offset);
}

int ftruncate(int descriptor, off_t size) {
  return step_fails("truncate", descriptor) ? -1
                                            : static_cast<int>(::syscall(SYS_ftruncate, descriptor, size));
}

int fallocate(int descriptor, int mode, off_t offset, off_t size) {
  if (ramet::testing::plan != nullptr && mode == FALLOC_FL_KEEP_SIZE) {
    return 0;
  }
  if (step_fails("punch", descriptor)) {
    return -1;
  }
  ramet::testing::note_write(descriptor, offset, size);
  return static_cast<int>(::syscall(SYS_fallocate, descriptor, mode, offset, size));
}

int fsync(int descriptor) {
  return ramet::testing::sync_file(descriptor, SYS_fsync);
}

int fdatasync(int descriptor) {
  return ramet::testing::sync_file(descriptor, SYS_fdatasync);
}

int unlink(const char* path) {
  return step_fails("unlink", path) ? -1 : static_cast<int>(::syscall(SYS_unlink, path));
}

int rename(const char* from, const char* to) {
  return step_fails("rename", to) ? -1 : static_cast<int>(::syscall(SYS_rename, from, to));
}

int clock_gettime(clockid_t clock, timespec* time) {
  static const auto real =
      reinterpret_cast<int (*)(clockid_t, timespec*)>(::dlsym(RTLD_NEXT, "clock_gettime"));
  const int result = real(clock, time);
  time->tv_sec += clock == CLOCK_REALTIME ? ramet::testing::clock_offset : 0;
  return result;
}

int ioctl(int descriptor, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  if (request == KVM_RUN && ramet::testing::has_no_tasks) {
    errno = EAGAIN;
    return -1;
  }
  return static_cast<int>(::syscall(SYS_ioctl, descriptor, request, argument));
}

int mount(const char* source, const char* target, const char* type, unsigned long flags, const void* data) {
  if (ramet::testing::has_no_namespaces) {
    errno = EACCES;
    return -1;
  }
  return static_cast<int>(::syscall(SYS_mount, source, target, type, flags, data));
}

int open64(const char* path, int flags, ...) __attribute__((alias("open")));
ssize_t pwrite64(int descriptor, const void* bytes, size_t size, off_t offset)
    __attribute__((alias("pwrite")));
int ftruncate64(int descriptor, off_t size) __attribute__((alias("ftruncate")));
int fallocate64(int descriptor, int mode, off_t offset, off_t size) __attribute__((alias("fallocate")));

}  // extern "C"
