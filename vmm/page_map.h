// What /proc/PID/pagemap says of a chunk of guest RAM, which is as large as a huge page. The file must be
// this process's own.
#pragma once

#include <bitset>
#include <functional>

#include "ramet/schema/size.h"
#include "ramet/storage/layers/file.h"

namespace ramet::vmm {

constexpr size_t kChunkPages = kHugePageBytes / kPageBytes;
using PageSet = std::bitset<kChunkPages>;

// The pages that have memory of their own, which the others have not had since they were loaded.
PageSet touched_pages(const File& pagemap, Bytes chunk);

// Those of them that no other process shares, or that are swapped out.
PageSet unshared_pages(const File& pagemap, Bytes chunk);

// Those for which the kernel has put its one page of zeros. Before Linux 6.7, which can't say, it is all of
// them.
PageSet maybe_zero_pages(const File& pagemap, Bytes chunk);

// Visits the runs of pages that have lost a userfaultfd's asynchronous write protection, or never had it.
// Some kernels leave out what has no page table yet. The range may be of any size.
enum class Protection { kLeave, kRenew };
void for_each_written_run(const File& pagemap, Bytes range, Protection protection,
                          const std::function<void(Bytes)>& visit);

// The request of those two, which Debian 12's headers lack.
constexpr uint32_t kPagemapScan = 0xc0606610;

}  // namespace ramet::vmm
