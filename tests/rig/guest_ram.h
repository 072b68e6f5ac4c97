// Does to a VMM's guest RAM what a host's kernel does when it is short of memory, or of huge pages.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace ramet::testing {

// It takes root to advise the kernel about another process.
bool can_disturb_ram();

// Whether the functions below find any RAM to work on.
bool has_ram(pid_t vmm);

// Each does what it can: a page that a fork shares stays as it is, and so does a process that has ended.
void make_huge_pages(pid_t vmm);
void split_huge_pages(pid_t vmm);
void reclaim_ram(pid_t vmm);

// What of it is on huge pages.
uint64_t huge_ram_bytes(pid_t vmm);

}  // namespace ramet::testing
