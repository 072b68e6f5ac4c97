#include "ramet/vmm/guest/spawn.h"

#include <grp.h>
#include <linux/sched.h>
#include <pty.h>
#include <pwd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <fstream>
#include <map>
#include <optional>
#include <system_error>

#include "ramet/schema/agent.capnp.h"
#include "ramet/schema/error.h"

namespace ramet::guest {
namespace {

using Step = SpawnReport::Step;

struct User {
  std::string name;
  std::string home;
  std::string shell;
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
};

std::optional<uint32_t> number_in(const std::string& name) {
  uint32_t number = 0;
  const char* end = name.data() + name.size();
  const auto parsed = std::from_chars(name.data(), end, number);
  return parsed.ptr == end && parsed.ec == std::errc() && number != UINT32_MAX ? std::optional(number)
                                                                               : std::nullopt;
}

gid_t find_group(const std::string& name) {
  if (const auto number = number_in(name)) {
    return *number;
  }
  const group* entry = ::getgrnam(name.c_str());
  if (entry == nullptr) {
    fail(ErrorCode::USER_NOT_FOUND, "the guest has no group '", printable(name), "'");
  }
  return entry->gr_gid;
}

// USER or USER:GROUP. An OCI image may have no /etc/passwd, so root and a number with a group need no entry.
User find_user(const std::string& wanted) {
  const std::string name = wanted.substr(0, wanted.find(':'));
  const bool has_group = name != wanted;
  const auto number = name.empty()     ? std::optional(::geteuid())
                      : name == "root" ? std::optional(0U)
                                       : number_in(name);
  const passwd* entry = number ? ::getpwuid(*number) : ::getpwnam(name.c_str());
  User user;
  if (entry != nullptr) {
    user = {entry->pw_name, entry->pw_dir, entry->pw_shell, entry->pw_uid, entry->pw_gid, {}};
  } else if (number && (*number == 0 || has_group)) {
    user = {*number == 0 ? "root" : name, "/", "/bin/sh", *number, 0, {}};
  } else {
    fail(ErrorCode::USER_NOT_FOUND, "the guest has no user '", printable(name), "'");
  }
  if (has_group) {
    user.gid = find_group(wanted.substr(name.size() + 1));
    user.groups = {user.gid};
    return user;
  }
  int count = 0;
  // The agent's own user keeps the groups that it has.
  while (user.uid != ::geteuid() &&
         ::getgrouplist(user.name.c_str(), user.gid, user.groups.data(), &count) < 0) {
    user.groups.resize(count);
  }
  return user;
}

using Variables = std::map<std::string, std::string>;

// What the VM's spec has left for every command: items NAME=VALUE, each ended by a NUL byte.
Variables variables_of_spec() {
  Variables variables;
  for (const char* path : {"/etc/ramet/environment", "/etc/ramet/secrets"}) {
    std::ifstream file(path);
    for (std::string name; std::getline(file, name, '=');) {
      std::getline(file, variables[name], '\0');
    }
  }
  return variables;
}

// A command that names none has the spec's or the image's, unless it empties that variable, as a spec's steps
// do.
std::string user_of(api::Command::Reader command, const Variables& of_spec) {
  const std::string variable = agent::DEFAULT_USER_VARIABLE.get();
  const bool ignores_default = std::ranges::any_of(items_of(command.getEnvironment()), [&](auto each) {
    return view(each.getName()) == variable && each.getValue().size() == 0;
  });
  return command.getUser().size() == 0 && !ignores_default && of_spec.contains(variable)
             ? of_spec.at(variable)
             : command.getUser().cStr();
}

std::vector<std::string> environment_for(api::Command::Reader command, const User& user,
                                         Variables variables) {
  variables.insert({{"PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
                    {"HOME", user.home},
                    {"USER", user.name},
                    {"LOGNAME", user.name},
                    {"SHELL", user.shell},
                    {"LANG", "C.UTF-8"}});
  if (const std::string runtime = concat("/run/user/", user.uid); ::access(runtime.c_str(), F_OK) == 0) {
    variables.emplace("XDG_RUNTIME_DIR", runtime);
  }
  if (command.getStreams().isTerminal()) {
    variables.emplace("TERM", "xterm-256color");
  }
  for (const auto variable : command.getEnvironment()) {
    variables[variable.getName()] = variable.getValue();
  }
  std::vector<std::string> lines;
  lines.reserve(variables.size());
  for (const auto& [name, value] : variables) {
    lines.push_back(concat(name, "=", value));
  }
  return lines;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::transform(texts.begin(), texts.end(), pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// A process that is born in its cgroup spares the kernel a slow migration.
pid_t fork_into(const File& cgroup) {
  if (!cgroup) {
    return ::fork();
  }
  clone_args arguments{};
  arguments.flags = CLONE_INTO_CGROUP;
  arguments.exit_signal = SIGCHLD;
  arguments.cgroup = cgroup.get();
  return static_cast<pid_t>(::syscall(SYS_clone3, &arguments, sizeof arguments));
}

// Undoes what the agent, its unit and KJ have set for themselves. The high limit of open files stays, as in
// a container.
void reset_process_attributes() {
  // The system call, since glibc won't touch its own two signals, which posix_spawn() leaves ignored.
  constexpr std::array<uint64_t, 4> kDefaultAction{};
  for (int number = 1; number < NSIG; ++number) {
    ::syscall(SYS_rt_sigaction, number, &kDefaultAction, nullptr, sizeof(uint64_t));
  }
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::umask(022);

  const File score(::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
  [[maybe_unused]] const ssize_t count = ::write(score.get(), "0", 1);
}

// In the child. Returns only on failure, with the step that set errno.
Step become_command(const User& user, const std::string& start, const std::string& directory,
                    char** arguments, char** environment) {
  reset_process_attributes();
  if (!user.groups.empty() && (::setgroups(user.groups.size(), user.groups.data()) < 0 ||
                               ::setgid(user.gid) < 0 || ::setuid(user.uid) < 0)) {
    return Step::kBecomeUser;
  }
  // As at a login, a user whose home is missing starts at the root.
  if ((::chdir(start.c_str()) < 0 && ::chdir(user.home.c_str()) < 0 && ::chdir("/") < 0) ||
      (!directory.empty() && ::chdir(directory.c_str()) < 0)) {
    return Step::kEnterDirectory;
  }
  environ = environment;  // execvp() looks in this PATH.
  ::execvp(arguments[0], arguments);
  return Step::kExecute;
}

// These two set the agent's ends in `child`, and return the command's standard descriptors.
using Standard = std::array<File, 3>;

Standard wire_pipes(Child& child) {
  Pipe input = make_pipe();
  Pipe output = make_pipe();
  Pipe errors = make_pipe();
  child.input = std::move(input.write_end);
  child.output = std::move(output.read_end);
  child.errors = std::move(errors.read_end);
  return {std::move(input.read_end), std::move(output.write_end), std::move(errors.write_end)};
}

Standard wire_terminal(Child& child, api::TerminalSize::Reader size) {
  child.terminal = File::open("/dev/ptmx", O_RDWR | O_NOCTTY);
  check(::unlockpt(child.terminal.get()), "unlock a terminal");
  child.terminal_slave = File(
      check(::ioctl(child.terminal.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "open a terminal"));
  const int slave = child.terminal_slave.get();
  termios settings{};
  check(::tcgetattr(slave, &settings), "set up a terminal");
  settings.c_iflag |= IUTF8;
  check(::tcsetattr(slave, TCSANOW, &settings), "set up a terminal");
  resize_terminal(child.terminal, size);
  child.input = File::duplicate(child.terminal.get());
  child.output = File::duplicate(child.terminal.get());
  child.errors = make_pipe().read_end;
  return {File::duplicate(slave), File::duplicate(slave), File::duplicate(slave)};
}

// In the child.
bool take_descriptors(const Standard& standard, bool is_terminal) {
  return ::setsid() >= 0 && ::dup2(standard[0].get(), STDIN_FILENO) >= 0 &&
         ::dup2(standard[1].get(), STDOUT_FILENO) >= 0 && ::dup2(standard[2].get(), STDERR_FILENO) >= 0 &&
         (!is_terminal || ::ioctl(STDIN_FILENO, TIOCSCTTY, 0) >= 0);
}

}  // namespace

Message<api::Command> own_command(const std::vector<std::string>& argv) {
  return Message<api::Command>::build([&](auto root) {
    fill_texts(root.initArgv(argv.size()), argv);
    root.setUser(std::to_string(::geteuid()));
  });
}

void resize_terminal(const File& terminal, api::TerminalSize::Reader size) {
  const winsize window{size.getRows(), size.getColumns(), 0, 0};
  check(::ioctl(terminal.get(), TIOCSWINSZ, &window), "resize a terminal");
}

Child spawn(api::Command::Reader command, const File& cgroup, const File& socket) {
  if (command.getArgv().size() == 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "a command needs a program");
  }
  const Variables of_spec = variables_of_spec();
  const User user = find_user(user_of(command, of_spec));
  const std::string directory = command.getDirectory();
  std::vector<std::string> arguments;
  for (const auto argument : command.getArgv()) {
    arguments.emplace_back(view(argument));
  }
  const std::string start = of_spec.contains("RAMET_WORKDIR") ? of_spec.at("RAMET_WORKDIR") : user.home;
  std::vector<std::string> environment = environment_for(command, user, of_spec);
  std::vector<char*> argument_pointers = pointers_to(arguments);
  std::vector<char*> environment_pointers = pointers_to(environment);

  Child child;
  const bool is_terminal = command.getStreams().isTerminal();
  Standard standard =
      is_terminal ? wire_terminal(child, command.getStreams().getTerminal()) : wire_pipes(child);
  // So that the user can open /dev/stdout and its like.
  for (const File& file : standard) {
    check(::fchown(file.get(), user.uid, -1), "hand a pipe to ", printable(user.name));
  }
  if (socket) {
    standard = {File::duplicate(socket.get()), File::duplicate(socket.get()),
                File::open("/dev/null", O_WRONLY)};
  }

  Pipe report = make_pipe();
  child.pid = check(fork_into(cgroup), "start a process");
  if (child.pid == 0) {
    const bool prepared = take_descriptors(standard, is_terminal);
    const Step step = prepared ? become_command(user, start, directory, argument_pointers.data(),
                                                environment_pointers.data())
                               : Step::kPrepare;
    const SpawnReport failure{step, errno};
    [[maybe_unused]] const ssize_t count = ::write(report.write_end.get(), &failure, sizeof failure);
    ::_exit(EXIT_FAILURE);
  }
  child.pidfd = open_pidfd(child.pid);
  child.report = std::move(report.read_end);
  return child;
}

void fail_to_spawn(api::Command::Reader command, const SpawnReport& report) {
  const std::string cause = std::generic_category().message(report.error);
  const std::string program = printable(view(command.getArgv()[0]));
  const std::string directory = printable(view(command.getDirectory()));
  const bool missing = report.error == ENOENT || report.error == ENOTDIR;
  const ErrorCode code = report.error == EACCES ? ErrorCode::PERMISSION_DENIED : ErrorCode::INVALID_ARGUMENT;
  if (report.step == Step::kEnterDirectory && missing) {
    fail(ErrorCode::DIRECTORY_NOT_FOUND, "the guest has no directory '", directory, "'");
  }
  if (report.step == Step::kEnterDirectory) {
    fail(code, "cannot enter the directory '", directory, "': ", cause);
  }
  if (report.step == Step::kExecute && missing) {
    fail(ErrorCode::PROGRAM_NOT_FOUND, "the guest has no program '", program, "'");
  }
  if (report.step == Step::kExecute) {
    fail(code, "cannot run '", program, "': ", cause);
  }
  fail(ErrorCode::GUEST_FAILED, "cannot prepare a process for '", program, "': ", cause);
}

}  // namespace ramet::guest
