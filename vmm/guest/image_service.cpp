#include "ramet/vmm/guest/image_service.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"
#include "ramet/vmm/guest/spawn.h"

namespace ramet::guest {
namespace {

constexpr int kRestartMillis = 1000;
constexpr unsigned kGraceSeconds = 10;

// It has the latest output, and NAME.log.old as much again before that. A full disk only loses output.
class Log {
 public:
  explicit Log(const std::string& name) : path_(concat("/var/log/ramet/", name, ".log")) { open(); }

  void write(std::string_view text) {
    constexpr std::streamoff kMaxBytes = 4 * kMiB;
    file_.clear();
    if (file_.tellp() >= kMaxBytes) {
      std::ignore = std::rename(path_.c_str(), concat(path_.native(), ".old").c_str());
      open();
    }
    file_ << text << std::flush;
  }

 private:
  void open() {
    std::error_code full;
    fs::create_directories(path_.parent_path(), full);
    file_ = std::ofstream(path_, std::ios::app | std::ios::ate);
  }

  fs::path path_;
  std::ofstream file_;
};

// Its file has the user, the directory, the port and the arguments, each ended by a NUL byte.
Message<api::Command> command_of(const std::string& name) {
  std::ifstream file("/etc/ramet/services/" + name);
  std::string user;
  std::string directory;
  std::string port;
  std::getline(std::getline(std::getline(file, user, '\0'), directory, '\0'), port, '\0');
  std::vector<std::string> argv;
  for (std::string argument; std::getline(file, argument, '\0');) {
    argv.push_back(argument);
  }
  return Message<api::Command>::build([&](auto root) {
    root.setUser(user);
    root.setDirectory(directory);
    fill_texts(root.initArgv(argv.size()), argv);
    if (!port.empty()) {
      root.initEnvironment(1)[0].setName("PORT");
      root.getEnvironment()[0].setValue(port);
    }
  });
}

void copy_output(pollfd& pipe, Log& log) {
  std::array<char, 64 * kKiB> buffer;
  const ssize_t count = ::read(pipe.fd, buffer.data(), buffer.size());
  if (count == 0) {
    pipe.fd = -1;
  }
  log.write({buffer.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))});
}

// Returns whether it has succeeded, or was told to end.
bool run_once(api::Command::Reader command, const File& signals, Log& log) {
  Child child = spawn(command, File());
  child.input = {};
  if (SpawnReport report{}; ::read(child.report.get(), &report, sizeof report) == sizeof report) {
    ::waitpid(child.pid, nullptr, 0);
    fail_to_spawn(command, report);
  }
  child.output.set_nonblocking();
  child.errors.set_nonblocking();
  pollfd output{child.output.get(), POLLIN, 0};
  pollfd errors{child.errors.get(), POLLIN, 0};
  bool is_told = false;
  int status = 0;
  while (::waitpid(child.pid, &status, WNOHANG) == 0) {
    std::array<pollfd, 4> events = {
        output, errors, {child.pidfd.get(), POLLIN, 0}, {signals.get(), POLLIN, 0}};
    ::poll(events.data(), events.size(), -1);
    copy_output(output, log);
    copy_output(errors, log);
    if (signalfd_siginfo signal{}; ::read(signals.get(), &signal, sizeof signal) > 0) {
      ::kill(-child.pid, signal.ssi_signo == SIGALRM ? SIGKILL : SIGTERM);
      if (!std::exchange(is_told, true)) {
        ::alarm(kGraceSeconds);
      }
    }
  }
  ::kill(-child.pid, SIGKILL);
  copy_output(output, log);
  copy_output(errors, log);
  return is_told || status == 0;
}

}  // namespace

void supervise_service(const std::string& name) {
  sigset_t wanted;
  ::sigemptyset(&wanted);
  ::sigaddset(&wanted, SIGTERM);
  ::sigaddset(&wanted, SIGALRM);
  ::sigprocmask(SIG_BLOCK, &wanted, nullptr);
  const File signals(check(::signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK), "make a signalfd"));
  const std::string state = "/dev/.ramet/services/" + name;
  Log log(name);
  replace_file(state, concat(::getpid(), " 0\n"), 0644);
  for (unsigned failures = 1;; ++failures) {
    try {
      if (run_once(*command_of(name), signals, log)) {
        break;
      }
    } catch (...) {
      log.write(concat("ramet: ", current_failure().message, "\n"));
    }
    replace_file(state, concat(::getpid(), " ", failures, "\n"), 0644);
    if (pollfd told{signals.get(), POLLIN, 0}; ::poll(&told, 1, kRestartMillis) > 0) {
      break;
    }
  }
  replace_file(state, "ended 0\n", 0644);
}

}  // namespace ramet::guest
