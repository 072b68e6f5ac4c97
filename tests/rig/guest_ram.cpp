#include "ramet/tests/rig/guest_ram.h"

#include <linux/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <fstream>

#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {
namespace {

struct Range {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t huge_bytes = 0;
};

// A sanitizer keeps its terabytes of shadow out of core dumps too. They lie in the lower half of the address
// space, and it gives the program's mappings the upper. Without a sanitizer, RAM may lie in either.
bool is_shadow([[maybe_unused]] const Range& range) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return range.start < uint64_t{1} << 46;
#else
  return false;
#endif
}

// Guest RAM is the writable memory that a VMM keeps out of its core dumps.
std::vector<Range> ram_of(pid_t vmm) {
  std::vector<Range> found;
  Range range;
  std::ifstream lines(concat("/proc/", vmm, "/smaps"));
  for (std::string line; std::getline(lines, line);) {
    if (line.find('-') < line.find(':')) {
      range = {std::stoull(line, nullptr, 16), std::stoull(line.substr(line.find('-') + 1), nullptr, 16)};
    } else if (line.starts_with("AnonHugePages:")) {
      range.huge_bytes = std::stoull(line.substr(line.find(':') + 1)) * kKiB;
    } else if (line.starts_with("VmFlags: rd wr") && line.find(" dd") != std::string::npos &&
               !is_shadow(range)) {
      found.push_back(range);
    }
  }
  return found;
}

// Gives the advice for the first bytes of each huge page's worth.
void advise(pid_t vmm, int advice, uint64_t bytes) {
  const File process(static_cast<int>(::syscall(SYS_pidfd_open, vmm, 0)));
  for (const Range& range : ram_of(vmm)) {
    const uint64_t first = (range.start + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
    for (uint64_t start = first; start + kHugePageBytes <= range.end; start += kHugePageBytes) {
      const iovec piece{reinterpret_cast<void*>(start), bytes};  // NOLINT(performance-no-int-to-ptr)
      ::syscall(SYS_process_madvise, process.get(), &piece, 1, advice, 0);
    }
  }
}

}  // namespace

bool can_disturb_ram() {
  return ::geteuid() == 0;
}

void make_huge_pages(pid_t vmm) {
  advise(vmm, MADV_COLLAPSE, kHugePageBytes);
}

// The kernel splits a huge page of which only a part is said to be cold.
void split_huge_pages(pid_t vmm) {
  advise(vmm, MADV_COLD, kPageBytes);
}

void reclaim_ram(pid_t vmm) {
  advise(vmm, MADV_PAGEOUT, kHugePageBytes);
}

bool has_ram(pid_t vmm) {
  return !ram_of(vmm).empty();
}

uint64_t huge_ram_bytes(pid_t vmm) {
  uint64_t bytes = 0;
  for (const Range& range : ram_of(vmm)) {
    bytes += range.huge_bytes;
  }
  return bytes;
}

}  // namespace ramet::testing
