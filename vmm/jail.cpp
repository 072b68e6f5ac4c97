#include "ramet/vmm/jail.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/kvm.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "ramet/schema/error.h"
#include "ramet/storage/file.h"

namespace ramet::vmm {
namespace {

constexpr uint64_t kNamespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS;

void write_map(pid_t pid, const char* name, const std::string& text) {
  const File map = File::open(concat("/proc/", pid, "/", name), O_WRONLY);
  check(::write(map.get(), text.data(), text.size()), "write the jail's ", name);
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

class Filter {
 public:
  using Conditions = std::initializer_list<scmp_arg_cmp>;

  Filter() : context_(::seccomp_init(SCMP_ACT_TRAP), ::seccomp_release) {}

  void allow(int call, Conditions conditions = {}) { add(SCMP_ACT_ALLOW, call, conditions); }
  void refuse(int call, int error, Conditions conditions = {}) {
    add(SCMP_ACT_ERRNO(error), call, conditions);
  }
  void load() { require(::seccomp_load(context_.get())); }

 private:
  void add(uint32_t action, int call, Conditions conditions) {
    require(::seccomp_rule_add_array(context_.get(), action, call, conditions.size(), conditions.begin()));
  }

  static void require(int result) {
    if (result < 0) {
      fail_with_errno(-result, "restrict the VMM's system calls");
    }
  }

  std::unique_ptr<void, void (*)(void*)> context_;
};

scmp_arg_cmp masked(unsigned argument, uint64_t mask, uint64_t value) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

// For an `int`, whose upper half the kernel ignores.
scmp_arg_cmp equals(unsigned argument, uint32_t value) {
  return masked(argument, UINT32_MAX, value);
}

void allow_descriptors(Filter& filter) {
  for (const int call :
       {SYS_read,       SYS_write,       SYS_readv,      SYS_writev,    SYS_pread64,       SYS_pwrite64,
        SYS_lseek,      SYS_fstat,       SYS_newfstatat, SYS_fdatasync, SYS_fallocate,     SYS_ftruncate,
        SYS_close,      SYS_close_range, SYS_dup2,       SYS_poll,      SYS_epoll_create1, SYS_epoll_ctl,
        SYS_epoll_wait, SYS_epoll_pwait, SYS_eventfd2,   SYS_signalfd4, SYS_memfd_create}) {
    filter.allow(call);
  }
  // Not those that name an owner, to whom the kernel would send signals.
  for (const int command : {F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_SETLK, F_SETLKW}) {
    filter.allow(SYS_fcntl, {equals(1, command)});
  }
  for (const int request : {FIONREAD, FIONBIO, FIOCLEX}) {
    filter.allow(SYS_ioctl, {equals(1, request)});
  }
  filter.allow(SYS_ioctl, {masked(1, _IOC_TYPEMASK << _IOC_TYPESHIFT, KVMIO << _IOC_TYPESHIFT)});
  // Libraries look for files that they can do without.
  filter.refuse(SYS_openat, EACCES);
}

void allow_sockets(Filter& filter) {
  for (const int call : {SYS_accept4, SYS_connect, SYS_shutdown, SYS_sendto, SYS_sendmsg, SYS_recvfrom,
                         SYS_recvmsg, SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername}) {
    filter.allow(call);
  }
  constexpr uint64_t kTypeMask = 0xf;
  // No unix socket that could still be connected: the host's abstract ones have no file to hide.
  filter.allow(SYS_socketpair, {equals(0, AF_UNIX), masked(1, kTypeMask, SOCK_STREAM)});
  for (const int family : {AF_INET, AF_INET6}) {
    filter.allow(SYS_socket, {equals(0, family), masked(1, kTypeMask, SOCK_STREAM), equals(2, 0)});
    for (const int protocol : std::array<int, 3>{IPPROTO_IP, IPPROTO_ICMP, IPPROTO_ICMPV6}) {
      filter.allow(SYS_socket, {equals(0, family), masked(1, kTypeMask, SOCK_DGRAM), equals(2, protocol)});
    }
    // libslirp tries one for a ping, where the host allows no other way.
    filter.refuse(SYS_socket, EPERM, {equals(0, family), masked(1, kTypeMask, SOCK_RAW)});
  }
}

void allow_own_process(Filter& filter) {
  for (const int call : {SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise, SYS_futex, SYS_sched_yield}) {
    filter.allow(call);
  }
  for (const int call : {SYS_set_robust_list, SYS_rseq, SYS_wait4, SYS_exit, SYS_exit_group, SYS_getpid,
                         SYS_getppid, SYS_gettid, SYS_getrandom}) {
    filter.allow(call);
  }
  for (const int call : {SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_restart_syscall,
                         SYS_timer_create, SYS_timer_settime, SYS_timer_delete, SYS_clock_gettime,
                         SYS_gettimeofday, SYS_clock_nanosleep, SYS_getrusage}) {
    filter.allow(call);
  }
  filter.allow(SYS_mmap, {masked(2, PROT_EXEC, 0)});
  filter.allow(SYS_mprotect, {masked(2, PROT_EXEC, 0)});
  filter.allow(SYS_clone, {masked(0, kNamespaces | CLONE_NEWNET | CLONE_NEWCGROUP, 0)});
  filter.allow(SYS_prctl, {equals(0, PR_SET_NAME)});
  filter.allow(SYS_setpriority, {equals(0, PRIO_PROCESS), equals(1, 0)});
  // A filter can't see its flags, and glibc falls back on clone().
  filter.refuse(SYS_clone3, ENOSYS);
  // abort() tries it, and has another way.
  filter.refuse(SYS_tgkill, EPERM);
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  for (const int call : {SYS_sigaltstack, SYS_sched_getaffinity, SYS_nanosleep}) {
    filter.allow(call);
  }
#endif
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
    write_map(child, "gid_map", concat(gid, " ", gid, " 1"));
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
  Filter filter;
  allow_descriptors(filter);
  allow_sockets(filter);
  allow_own_process(filter);
  filter.load();
}

}  // namespace ramet::vmm
