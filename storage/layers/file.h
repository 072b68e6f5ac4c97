// Descriptors, files and unix sockets, with errors that name their cause.
#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include <filesystem>
#include <string>
#include <utility>

#include "ramet/schema/message.h"

namespace ramet {

namespace fs = std::filesystem;

// Owns a file descriptor. Its methods move all the bytes or throw.
class File {
 public:
  File() = default;
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(other.release()) {}
  File& operator=(File&& other) noexcept;
  ~File();

  static File open(const fs::path& path, int flags = O_RDONLY, mode_t mode = 0600);
  static File duplicate(int descriptor);

  [[nodiscard]] int get() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }
  explicit operator bool() const { return descriptor_ >= 0; }

  // Works for block devices too.
  [[nodiscard]] uint64_t size() const;

  // What it takes on disk: holes don't count.
  [[nodiscard]] uint64_t allocated_bytes() const;

  void read_at(uint64_t offset, MutableBytes target) const;
  void write_at(uint64_t offset, Bytes source) const;

  // False unless the page cache has all of it. It never waits for the disk, and never throws.
  [[nodiscard]] bool read_cached_at(uint64_t offset, MutableBytes target) const;

  // From the start to the end, whatever the size claims: files in /proc claim none.
  [[nodiscard]] std::string read_all() const;

  void sync() const;
  void set_nonblocking() const;

 private:
  int descriptor_ = -1;
};

std::string read_file(const fs::path& path);

// Readers see the old content or the new. The new is durable on return.
void replace_file(const fs::path& path, std::string_view content, mode_t mode = 0600);

struct Pipe {
  File read_end;
  File write_end;
};
Pipe make_pipe();

File make_memory_file(const char* name);
File open_pidfd(pid_t pid);
void raise_open_files_limit();

}  // namespace ramet
