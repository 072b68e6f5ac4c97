#include "ramet/vmm/process.h"

#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstring>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"
#include "ramet/storage/layers/file.h"
#include "ramet/storage/layers/file_capability.h"
#include "ramet/vmm/guest_memory.h"
#include "ramet/vmm/jail.h"

namespace ramet::vmm {
namespace {

void say(std::string_view words) {
  // If this fails, the node reports a VMM that ended in silence.
  [[maybe_unused]] const ssize_t count = ::write(STDERR_FILENO, words.data(), words.size());
}

[[noreturn]] void wait_for_descendants(const char* name) {
  ::prctl(PR_SET_NAME, name);
  ::close_range(0, ~0U, 0);
  while (::wait(nullptr) >= 0 || errno == EINTR) {
  }
  ::_exit(0);
}

// It runs in another process that shares all memory with the VMM, even `errno`. So it makes only system
// calls.
int outlast_vmm(void* descriptors) {
  constexpr timespec kMoment{0, 250'000'000};
  const auto [socket, kept] = *static_cast<const std::pair<int, int>*>(descriptors);
  ::syscall(SYS_dup2, socket, 0);
  ::syscall(SYS_dup2, kept < 0 ? socket : kept, 1);
  ::syscall(SYS_close_range, 2, ~0U, 0);
  ::syscall(SYS_prctl, PR_SET_NAME, "ramet-memory");
  char nothing = 0;
  ::syscall(SYS_read, 0, &nothing, 1);
  ::syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &kMoment, nullptr);
  return 0;
}

}  // namespace

void end_process(std::string_view last_words) {
  say(last_words);
  ::_exit(0);
}

void catch_fatal_errors() {
  std::set_terminate(
      [] { end_process(std::current_exception() ? to_text(current_failure()) : "the VMM aborted"); });
  struct sigaction action{};
  action.sa_sigaction = [](int number, siginfo_t* info, void* /*context*/) {
    say("the VMM was ended by SIG");
    say(::sigabbrev_np(number));
    if (number == SIGSYS) {
      std::array<char, 16> digits{};
      say(": its jail forbids system call ");
      say({digits.begin(), std::to_chars(digits.begin(), digits.end(), info->si_syscall).ptr});
    }
    ::_exit(EXIT_FAILURE);
  };
  action.sa_flags = SA_SIGINFO;
  for (const int number :
       {SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGTERM, SIGSYS}) {
    check(::sigaction(number, &action, nullptr), "handle a signal");
  }
  ::signal(SIGXFSZ, SIG_IGN);
}

void continue_under_tree_init(control::Preparation::Reader preparation) {
  // A fork abandons its parent's threads, and would never use their arenas again.
  ::mallopt(M_ARENA_MAX, 1);
  // A fork cannot extend the heap's mapping, and adds one. fork() takes time for each, times the ancestors.
  ::mallopt(M_TOP_PAD, kMiB);
  // A disk has a descriptor for each of its layers.
  raise_open_files_limit();

  check(::setsid(), "start a session");
  check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
  // The kernel then reaps children by itself, in every descendant too, and wait() returns when none is left.
  ::signal(SIGCHLD, SIG_IGN);
  if (preparation.hasJail()) {
    if (fork_into_jail(preparation.getJail().getUid(), preparation.getJail().getGid()) != 0) {
      wait_for_descendants("ramet-jail");
    }
    restrict_system_calls();
  }
  if (check(::fork(), "start the VMM's process") != 0) {
    wait_for_descendants("ramet-tree");
  }
}

File postpone_freeing_memory(int kept) {
  // The VMM can't tell when the other process has left its stack, and so never frees that.
  constexpr size_t kStackBytes = 64 * kKiB;
  Mapping stack(kStackBytes, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1);
  auto ends = make_socket_pair();
  auto* descriptors = new (stack.bytes().data()) std::pair(ends.second.get(), kept);
  check(::clone(outlast_vmm, stack.bytes().data() + kStackBytes, CLONE_VM | SIGCHLD, descriptors),
        "start a process");
  stack.release();
  return std::move(ends.first);
}

void close_all_except(std::vector<int> descriptors) {
  std::sort(descriptors.begin(), descriptors.end());
  int first = STDERR_FILENO + 1;
  for (const int kept : descriptors) {
    if (kept > first) {
      check(::close_range(first, kept - 1, 0), "close inherited descriptors");
    }
    first = std::max(first, kept + 1);
  }
  check(::close_range(first, ~0U, 0), "close inherited descriptors");
}

}  // namespace ramet::vmm
