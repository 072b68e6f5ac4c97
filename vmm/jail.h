// What stands between the host and a VMM that its guest has taken over. A fork tree enters it once, and its
// forks inherit it. docs/security.md gives the reasons.
#pragma once

#include <sys/types.h>

namespace ramet::vmm {

// Like fork(), for a process with one thread. The child is process 1 of new namespaces, runs as this user of
// the host without any capability, and has an empty root directory. It keeps the host's network.
pid_t fork_into_jail(uid_t uid, gid_t gid);

// From here on, a system call that system_calls.cpp does not list raises SIGSYS.
void restrict_system_calls();

}  // namespace ramet::vmm
