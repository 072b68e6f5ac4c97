// Starts and reaps other programs.
#pragma once

#include <kj/async-io.h>

#include <optional>
#include <vector>

#include "ramet/storage/layers/file.h"

namespace ramet {

// A program to start, with default signals and no descriptors but the standard and the inherited ones.
struct Program {
  std::vector<std::string> argv;  // A bare name is looked up in PATH.
  int input = -1;                 // -1: /dev/null.
  int output = -1;
  int errors = -1;
  std::vector<int> inherited{};  // These keep their numbers.
  bool own_session = false;
  std::optional<std::vector<std::string>> environment{};  // NAME=VALUE, in place of ours.

  // The caller must reap it.
  [[nodiscard]] pid_t start() const;

  // Returns its standard output, or throws if it fails.
  [[nodiscard]] std::string run() const;
};

// These yield the status that waitpid() gives.
int wait_for_process(pid_t pid);
kj::Promise<int> reap(kj::AsyncIoContext& io, pid_t pid);

}  // namespace ramet
