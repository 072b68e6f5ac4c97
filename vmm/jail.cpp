#include "ramet/vmm/jail.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "ramet/schema/error.h"
#include "ramet/storage/layers/file.h"

namespace ramet::vmm {
namespace {

constexpr uint64_t kNamespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS;

void write_map(pid_t pid, const char* name, const std::string& text) {
  const File map = File::open(concat("/proc/", pid, "/", name), O_WRONLY);
  check(::write(map.get(), text.data(), text.size()), "write the jail's ", name);
}

// Without privileges, only this set-user-id helper can map another group, if /etc/subgid allows it.
void map_other_group(pid_t pid, gid_t gid) {
  std::array<std::string, 5> words = {"newgidmap", concat(pid), concat(gid), concat(gid), "1"};
  std::array<char*, words.size() + 1> arguments{};
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  pid_t helper = 0;
  if (::posix_spawnp(&helper, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0) {
    // This process ignores SIGCHLD, so the wait ends with the helper and gives no status.
    ::waitpid(helper, nullptr, 0);
  }
  if (read_file(concat("/proc/", pid, "/gid_map")).empty()) {
    fail(ErrorCode::INTERNAL, "newgidmap did not give the jail the group ", gid, "; is it in /etc/subgid?");
  }
}

void leave_files_behind() {
  // Any directory would do as the mount point, and every host has this one.
  check(::mount("jail", "/proc", "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0"),
        "mount the jail's root");
  check(::chroot("/proc"), "enter the jail's root");
  check(::chdir("/"), "enter the jail's root");
}

void give_up_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  check(::syscall(SYS_capset, &header, none.data()), "give up capabilities");
}

}  // namespace

pid_t fork_into_jail(uid_t uid, gid_t gid) {
  if (uid != ::geteuid()) {
    check(::setgroups(0, nullptr), "leave root's groups");
  }
  Pipe mapped = make_pipe();
  const auto child = static_cast<pid_t>(
      check(::syscall(SYS_clone, kNamespaces | SIGCHLD, nullptr, nullptr, nullptr, nullptr),
            "make the jail's namespaces (see `ramet doctor`)"));
  char signal = 0;
  if (child != 0) {
    // From outside, since only root of the host may map another user than itself.
    write_map(child, "setgroups", "deny");
    write_map(child, "uid_map", concat(uid, " ", uid, " 1"));
    if (gid == ::getegid() || ::geteuid() == 0) {
      write_map(child, "gid_map", concat(gid, " ", gid, " 1"));
    } else {
      map_other_group(child, gid);
    }
    check(::write(mapped.write_end.get(), &signal, 1), "start the jail");
    return child;
  }
  mapped.write_end = {};
  if (::read(mapped.read_end.get(), &signal, 1) != 1) {
    ::_exit(EXIT_FAILURE);  // The parent says why.
  }
  check(::setresgid(gid, gid, gid), "take the jail's group");
  check(::setresuid(uid, uid, uid), "become the jail's user");
  leave_files_behind();
  give_up_capabilities();
  // A change of user hides /proc/PID from the node, which needs the page map and the sizes.
  check(::prctl(PR_SET_DUMPABLE, 1), "show the VMM to its node");
  return 0;
}

void restrict_system_calls() {
  std::array instructions = std::to_array<sock_filter>({
#include "system_calls.inc"
  });
  const sock_fprog program{instructions.size(), instructions.data()};
  check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up new privileges");
  check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program), "restrict the VMM's system calls");
}

}  // namespace ramet::vmm
