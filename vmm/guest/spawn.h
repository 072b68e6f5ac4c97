// Starts a command's first process, as its user and in its cgroup.
#pragma once

#include "ramet/schema/api.capnp.h"
#include "ramet/storage/layers/file.h"

namespace ramet::guest {

struct Child {
  pid_t pid = 0;
  File pidfd;
  File input;
  File output;
  File errors;
  File report;          // Ends when the program runs, or else yields a SpawnReport.
  File terminal;        // Its master, if the command has one.
  File terminal_slave;  // Keeps the terminal open, whatever the command closes.
};

// Why the child didn't get to run the program.
struct SpawnReport {
  enum class Step { kPrepare, kBecomeUser, kEnterDirectory, kExecute };

  Step step;
  int error;
};

// Starts a command in a session of its own and, if `cgroup` is open, in that cgroup. An open `socket` is its
// standard input and output.
Child spawn(api::Command::Reader command, const File& cgroup, const File& socket = {});

// It runs as the agent's user, whatever the default one.
Message<api::Command> own_command(const std::vector<std::string>& argv);

void resize_terminal(const File& terminal, api::TerminalSize::Reader size);

[[noreturn]] void fail_to_spawn(api::Command::Reader command, const SpawnReport& report);

}  // namespace ramet::guest
