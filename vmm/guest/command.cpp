#include "ramet/vmm/guest/command.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "ramet/schema/error.h"

namespace ramet::guest {
namespace {

// A process that is stuck in the kernel may never die, and the command is reported as ended all the same.
constexpr unsigned kKillChecks = 500;
constexpr auto kKillCheckInterval = 2 * kj::MILLISECONDS;

constexpr char kEndOfFile = 4;  // Ctrl-D

File make_cgroup(const fs::path& path) {
  if (path.empty()) {
    return {};
  }
  check(::mkdir(path.c_str(), 0755), "make the cgroup ", path);
  return File::open(path, O_DIRECTORY);
}

std::string summarize(api::Command::Reader command) {
  std::string line;
  for (const auto argument : command.getArgv()) {
    line.append(line.empty() ? "" : " ").append(view(argument));
  }
  return printable(line);
}

}  // namespace

Command::Command(kj::AsyncIoContext& io, kj::TaskSet& background, api::Command::Reader command,
                 fs::path cgroup)
    : io_(io),
      background_(background),
      summary_(summarize(command)),
      notes_(command.getNotes()),
      has_terminal_(command.getStreams().isTerminal()),
      cgroup_(std::move(cgroup)),
      child_(spawn(command, make_cgroup(cgroup_))),
      exit_observer_(io.unixEventPort, child_.pidfd.get(), kj::UnixEventPort::FdObserver::OBSERVE_READ),
      output_(io, std::move(child_.output)),
      errors_(io, std::move(child_.errors)),
      input_(io.lowLevelProvider->wrapOutputFd(kj::AutoCloseFd(child_.input.release()))),
      started_(read_report(Message<api::Command>(command)).fork()),
      ended_(watch(command.getTimeoutMillis()).fork()),
      input_written_(kj::Promise<void>(kj::READY_NOW).fork()) {}

kj::Promise<void> Command::read_report(Message<api::Command> command) {
  auto pipe = io_.lowLevelProvider->wrapInputFd(kj::AutoCloseFd(child_.report.release()));
  auto report = kj::heap<SpawnReport>();
  auto read = pipe->tryRead(report.get(), sizeof *report, sizeof *report);
  return read.attach(kj::mv(pipe))
      .then([this, command = std::move(command), report = kj::mv(report)](size_t size) {
        if (size > 0) {
          failed_to_start_ = true;
          fail_to_spawn(*command, *report);
        }
      });
}

kj::Promise<void> Command::watch(uint64_t timeout_millis) {
  kj::Promise<void> timeout = kj::NEVER_DONE;
  if (timeout_millis > 0 && timeout_millis <= agent::MAX_TIMEOUT_MILLIS) {
    timeout = io_.provider->getTimer().afterDelay(timeout_millis * kj::MILLISECONDS).then([this] {
      timed_out_ = true;
      kill();
      return kj::Promise<void>(kj::NEVER_DONE);
    });
  }
  return exit_observer_.whenBecomesReadable().exclusiveJoin(kj::mv(timeout)).then([this] { return reap(); });
}

kj::Promise<void> Command::reap() {
  int status = 0;
  check(::waitpid(child_.pid, &status, 0), "wait for a command");
  status_ = status;
  background_.add(output_.finish());
  background_.add(errors_.finish());
  child_.terminal_slave = {};
  child_.terminal = {};
  return killed_ ? wait_for_killed(kKillChecks) : kj::READY_NOW;
}

kj::Promise<void> Command::wait_for_killed(unsigned attempts_left) {
  // A cgroup can be removed once it is empty.
  if (cgroup_.empty() || ::rmdir(cgroup_.c_str()) == 0 || errno != EBUSY || attempts_left == 0) {
    return kj::READY_NOW;
  }
  return io_.provider->getTimer().afterDelay(kKillCheckInterval).then([this, attempts_left] {
    return wait_for_killed(attempts_left - 1);
  });
}

void Command::describe_exit(api::Exit::Builder exit) const {
  const int status = status_.value_or(0);
  if (timed_out_) {
    exit.setTimedOut();
  } else if (WIFSIGNALED(status)) {
    exit.setSignal(WTERMSIG(status));
  } else {
    exit.setCode(WEXITSTATUS(status));
  }
}

kj::Promise<void> Command::write(uint64_t offset, Bytes data) {
  if (offset > input_offset_) {
    fail(ErrorCode::INVALID_ARGUMENT, "the command's input has a gap before byte ", offset);
  }
  const Bytes fresh = data.subspan(std::min(data.size(), input_offset_ - offset));
  input_offset_ += fresh.size();
  return feed(fresh);
}

kj::Promise<void> Command::feed(Bytes data) {
  auto written = input_written_.addBranch().then(
      [this, fresh = kj::heapArray<kj::byte>(data_of(data))]() mutable -> kj::Promise<void> {
        if (input_.get() == nullptr || has_ended()) {
          return kj::READY_NOW;
        }
        auto writing = input_->write(fresh.begin(), fresh.size());
        return writing.attach(kj::mv(fresh)).exclusiveJoin(when_ended());
      });
  // A command may close its input whenever it likes.
  input_written_ = written.catch_([](kj::Exception&& /*broken_pipe*/) {}).fork();
  return input_written_.addBranch();
}

kj::Promise<void> Command::close_input() {
  // A terminal stays open, for whoever attaches next.
  const auto close = [this]() -> kj::Promise<void> {
    if (!has_terminal_ || has_ended()) {
      input_ = nullptr;
      return kj::READY_NOW;
    }
    return input_->write(&kEndOfFile, 1).exclusiveJoin(when_ended());
  };
  input_written_ =
      input_written_.addBranch().then(kj::cp(close)).catch_([](kj::Exception&& /*hung_up*/) {}).fork();
  return input_written_.addBranch();
}

void Command::resize(api::TerminalSize::Reader size) const {
  if (!has_terminal_) {
    fail(ErrorCode::INVALID_ARGUMENT, "the command has no terminal");
  }
  if (!has_ended()) {
    resize_terminal(child_.terminal, size);
  }
}

void Command::signal(int number) const {
  // Until it is reaped, the first process keeps its id from being reused. It may not lead its group just yet.
  if (!has_ended() && ::kill(-child_.pid, number) < 0 && ::kill(child_.pid, number) < 0) {
    fail(ErrorCode::INVALID_ARGUMENT, number, " is not a signal");
  }
}

void Command::kill() {
  if (has_ended()) {
    return;
  }
  killed_ = true;
  signal(SIGKILL);
  if (!cgroup_.empty()) {
    File::open(cgroup_ / "cgroup.kill", O_WRONLY).write_at(0, bytes_of(std::string_view("1")));
  }
}

void Command::set_detached(bool detached) {
  detached_ = detached;
  was_ever_detached_ |= detached;
  output_.set_detached(detached);
  errors_.set_detached(detached);
}

}  // namespace ramet::guest
