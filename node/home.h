// A node's home: the directory with its state, its log and its lock.
#pragma once

#include <sys/file.h>

#include "ramet/schema/error.h"
#include "ramet/storage/layers/file.h"

namespace ramet {

// What a starting node tells `ramet up`, unless it tells why it failed.
constexpr std::string_view kReady = "ready";

inline fs::path log_path(const fs::path& home) {
  return home / "node.log";
}

inline void make_home(const fs::path& home) {
  if (fs::create_directories(home)) {
    fs::permissions(home, fs::perms::owner_all);
  }
}

// A node holds this lock for as long as it uses its home. Gives no descriptor if it is taken and `flags` has
// LOCK_NB.
inline File lock_home(const fs::path& home, int flags) {
  File lock = File::open(home / "node.lock", O_RDWR | O_CREAT);
  const int result = TEMP_FAILURE_RETRY(::flock(lock.get(), LOCK_EX | flags));
  if (result < 0 && errno == EWOULDBLOCK) {
    return {};
  }
  check(result, "lock ", home);
  return lock;
}

}  // namespace ramet
