#include "ramet/actors/host/system/pagemap.h"

#include <kj/debug.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "ramet/schema/error.h"

namespace ramet {

File open_pagemap(pid_t pid) {
  // It would show physical addresses if its opener had CAP_SYS_ADMIN. Capabilities belong to a thread.
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> own{};
  check(::syscall(SYS_capget, &header, own.data()), "read the node's capabilities");
  auto fewer = own;
  fewer[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
  check(::syscall(SYS_capset, &header, fewer.data()), "set a capability aside");
  KJ_DEFER(::syscall(SYS_capset, &header, own.data()));
  return File::open(concat("/proc/", pid, "/pagemap"));
}

}  // namespace ramet
