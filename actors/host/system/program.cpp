#include "ramet/actors/host/system/program.h"

#include <kj/async-unix.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

void pass_descriptors(const Program& program, posix_spawn_file_actions_t& actions) {
  int standard = STDIN_FILENO;
  for (const int source : {program.input, program.output, program.errors}) {
    if (source < 0) {
      ::posix_spawn_file_actions_addopen(&actions, standard++, "/dev/null", O_RDWR, 0);
    } else {
      ::posix_spawn_file_actions_adddup2(&actions, source, standard++);
    }
  }
  std::vector<int> kept = program.inherited;
  std::sort(kept.begin(), kept.end());
  for (const int descriptor : kept) {
    ::posix_spawn_file_actions_adddup2(&actions, descriptor, descriptor);  // Clears close-on-exec.
  }
  // Ours are all close-on-exec, but those that we inherited may not be.
  ::posix_spawn_file_actions_addclosefrom_np(&actions, kept.empty() ? standard : kept.back() + 1);
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

}  // namespace

pid_t Program::start() const {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  KJ_DEFER(::posix_spawn_file_actions_destroy(&actions));
  pass_descriptors(*this, actions);

  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  KJ_DEFER(::posix_spawnattr_destroy(&attributes));
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(
      &attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | (own_session ? POSIX_SPAWN_SETSID : 0));

  std::vector<std::string> words = argv;
  std::vector<std::string> variables = environment.value_or(std::vector<std::string>());
  pid_t pid = 0;
  if (const int error =
          ::posix_spawnp(&pid, words[0].c_str(), &actions, &attributes, pointers_to(words).data(),
                         environment ? pointers_to(variables).data() : environ)) {
    fail_with_errno(error, concat("start ", argv[0]));
  }
  return pid;
}

std::string Program::run() const {
  const File captured = make_memory_file("output");
  Program capturing = *this;
  capturing.output = captured.get();
  if (wait_for_process(capturing.start()) != 0) {
    fail(ErrorCode::INTERNAL, argv[0], " failed");
  }
  return captured.read_all();
}

int wait_for_process(pid_t pid) {
  int status = 0;
  check(TEMP_FAILURE_RETRY(::waitpid(pid, &status, 0)), "wait for process ", pid);
  return status;
}

kj::Promise<int> reap(kj::AsyncIoContext& io, pid_t pid) {
  File pidfd = open_pidfd(pid);
  auto observer = kj::heap<kj::UnixEventPort::FdObserver>(io.unixEventPort, pidfd.get(),
                                                          kj::UnixEventPort::FdObserver::OBSERVE_READ);
  auto ended = observer->whenBecomesReadable();
  return ended.attach(kj::mv(observer)).attach(std::move(pidfd)).then([pid] {
    return wait_for_process(pid);
  });
}

}  // namespace ramet
