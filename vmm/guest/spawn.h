#pragma once

#include "ramet/schema/api.capnp.h"
#include "ramet/storage/file.h"

namespace ramet::guest {

struct Child {
  pid_t pid = 0;
  File pidfd;
  File input;
  File output;
  File errors;
  File report;  // Ends when the program runs, or else yields a SpawnReport.
};

// Why the child didn't get to run the program.
struct SpawnReport {
  enum class Step { kPrepare, kBecomeUser, kEnterDirectory, kExecute };

  Step step;
  int error;
};

// Starts a command in a session of its own and, if `cgroup` is open, in that cgroup.
Child spawn(api::Command::Reader command, const File& cgroup);

[[noreturn]] void fail_to_spawn(api::Command::Reader command, const SpawnReport& report);

}  // namespace ramet::guest
