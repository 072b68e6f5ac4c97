// Measures a process's anonymous memory.
#pragma once

#include "ramet/actors/host/system/proc_sizes.h"
#include "ramet/schema/error.h"

namespace ramet::testing {

// Without the program's own pages, whose share changes with each other process that runs it.
inline uint64_t anonymous_bytes(pid_t pid) {
  return read_proc_size(concat("/proc/", pid, "/status"), "RssAnon:");
}

}  // namespace ramet::testing
