// The system calls that a VMM may make. The build runs this program, which prints them as the instructions of
// a seccomp filter. Compiling that in each VMM would add half a millisecond to every start.

#include <linux/filter.h>
#include <linux/kvm.h>
#include <linux/userfaultfd.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <iostream>
#include <memory>
#include <vector>

#include "page_map.h"
#include "ramet/schema/error.h"
#include "ramet/storage/layers/file.h"

namespace ramet::vmm {
namespace {

class Filter {
 public:
  using Conditions = std::initializer_list<scmp_arg_cmp>;

  Filter() : context_(::seccomp_init(SCMP_ACT_TRAP), ::seccomp_release) {
    constexpr uint32_t kBinaryTree = 2;
    require(::seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_OPTIMIZE, kBinaryTree));
  }

  void allow(int call, Conditions conditions = {}) { add(SCMP_ACT_ALLOW, call, conditions); }
  void refuse(int call, int error, Conditions conditions = {}) {
    add(SCMP_ACT_ERRNO(error), call, conditions);
  }

  [[nodiscard]] std::vector<sock_filter> compile() const {
    const File code = make_memory_file("filter");
    require(::seccomp_export_bpf(context_.get(), code.get()));
    std::vector<sock_filter> instructions(code.size() / sizeof(sock_filter));
    code.read_at(0, {reinterpret_cast<uint8_t*>(instructions.data()), code.size()});
    return instructions;
  }

 private:
  void add(uint32_t action, int call, Conditions conditions) {
    require(::seccomp_rule_add_array(context_.get(), action, call, conditions.size(), conditions.begin()));
  }

  static void require(int result) {
    if (result < 0) {
      fail_with_errno(-result, "compile the filter of system calls");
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
        SYS_epoll_wait, SYS_epoll_pwait, SYS_eventfd2,   SYS_signalfd4, SYS_memfd_create,  SYS_fstatfs,
        SYS_preadv2,    SYS_dup3}) {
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
  for (const uint32_t request : std::array<uint32_t, 6>{kPagemapScan, USERFAULTFD_IOC_NEW, UFFDIO_API,
                                                        UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_WAKE}) {
    filter.allow(SYS_ioctl, {equals(1, request)});
  }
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
  constexpr uint64_t kNamespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS |
                                   CLONE_NEWNET | CLONE_NEWCGROUP;
  filter.allow(SYS_clone, {masked(0, kNamespaces, 0)});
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

void print_filter() {
  Filter filter;
  allow_descriptors(filter);
  allow_sockets(filter);
  allow_own_process(filter);
  for (const auto& [code, if_true, if_false, operand] : filter.compile()) {
    std::cout << "{" << code << ", " << +if_true << ", " << +if_false << ", " << operand << "},\n";
  }
}

}  // namespace
}  // namespace ramet::vmm

int main() {
  try {
    ramet::vmm::print_filter();
  } catch (...) {
    std::cerr << ramet::current_failure().message << "\n";
    return EXIT_FAILURE;
  }
  return std::cout.flush() ? EXIT_SUCCESS : EXIT_FAILURE;
}
