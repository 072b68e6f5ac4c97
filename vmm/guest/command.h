// A command and its streams. It belongs to the agent, and to no connection.
#pragma once

#include <optional>

#include "ramet/vmm/guest/output.h"
#include "ramet/vmm/guest/spawn.h"

namespace ramet::guest {

class Command : public kj::Refcounted {
 public:
  // With an empty `cgroup` path, only the command's process group can be killed. `background` gets the work
  // that outlives the command.
  Command(kj::AsyncIoContext& io, kj::TaskSet& background, api::Command::Reader command, fs::path cgroup);

  [[nodiscard]] const std::string& summary() const { return summary_; }
  [[nodiscard]] const std::string& notes() const { return notes_; }
  [[nodiscard]] pid_t pid() const { return child_.pid; }

  // Fails if the program could not be run.
  kj::Promise<void> when_started() { return started_.addBranch(); }
  kj::Promise<void> when_ended() { return ended_.addBranch(); }
  [[nodiscard]] bool has_ended() const { return status_.has_value(); }
  void describe_exit(api::Exit::Builder exit) const;

  Output& output(agent::Agent::Stream stream) {
    return stream == agent::Agent::Stream::OUT ? output_ : errors_;
  }
  kj::Promise<void> write(uint64_t offset, Bytes data);
  kj::Promise<void> feed(Bytes data);
  kj::Promise<void> close_input();
  [[nodiscard]] uint64_t input_offset() const { return input_offset_; }

  [[nodiscard]] bool has_terminal() const { return has_terminal_; }
  void resize(api::TerminalSize::Reader size) const;

  void signal(int number) const;
  void kill();

  void set_detached(bool detached);
  [[nodiscard]] bool is_detached() const { return detached_; }
  [[nodiscard]] bool has_run_detached() const { return was_ever_detached_ && !failed_to_start_; }

 private:
  kj::Promise<void> read_report(Message<api::Command> command);
  kj::Promise<void> watch(uint64_t timeout_millis);
  kj::Promise<void> reap();
  kj::Promise<void> wait_for_killed(unsigned attempts_left);

  kj::AsyncIoContext& io_;
  kj::TaskSet& background_;
  std::string summary_;
  std::string notes_;
  bool has_terminal_;
  fs::path cgroup_;
  Child child_;
  kj::UnixEventPort::FdObserver exit_observer_;
  std::optional<int> status_;
  bool timed_out_ = false;
  bool killed_ = false;
  bool detached_ = false;
  bool was_ever_detached_ = false;
  bool failed_to_start_ = false;

  Output output_;
  Output errors_;
  kj::Own<kj::AsyncOutputStream> input_;
  uint64_t input_offset_ = 0;

  kj::ForkedPromise<void> started_;
  kj::ForkedPromise<void> ended_;
  kj::ForkedPromise<void> input_written_;
};

}  // namespace ramet::guest
