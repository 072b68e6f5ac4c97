#include "ramet/vmm/huge_pages.h"

#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "ramet/vmm/page_map.h"

namespace ramet::vmm {
namespace {

// A guest with this much of its own is at work, and no longer cheap anyway.
constexpr uint64_t kWorkingBytes = 32 * kMiB;

// The clock is the process's CPU time, so an idle guest is never looked at.
constexpr timespec kInterval{0, 20'000'000};

// Looking at a chunk costs about as much as a fault.
constexpr uint64_t kFaultsPerChunk = 4;

// A guest that is writing its way through a long run of chunks is likely to go on, and one copy in advance
// spares it 512 faults.
constexpr size_t kRunPerChunkAhead = 4;
constexpr size_t kMaxChunksAhead = 16;

// Neither a copy in advance nor the end of a relative leaves a chunk like this.
bool is_written_part_way(const PageSet& own) {
  return own.any() && !own.all() && (own >> own.count()).none();
}

uint64_t count_faults() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

}  // namespace

HugePages::HugePages(GuestMemory& memory, Standstill standstill)
    : memory_(memory), standstill_(std::move(standstill)), done_(memory.bytes().size() / kHugePageBytes) {
  gate_.open();
}

void HugePages::start(File pagemap) {
  pagemap_ = std::move(pagemap);
  std::jthread worker = gate_.start_worker([this, chunks = done_.size()] {
    for (uint64_t seen = 0;;) {
      ::clock_nanosleep(CLOCK_PROCESS_CPUTIME_ID, 0, &kInterval, nullptr);
      if (const uint64_t faults = count_faults(); faults - seen >= chunks * kFaultsPerChunk) {
        seen = faults;
        sweep(pagemap_);
      }
    }
  });
  worker.detach();
}

void HugePages::sweep(const File& pagemap) {
  uint64_t own_bytes = 0;
  size_t run = 0;
  size_t foreseen_end = 0;
  for (size_t index = 0; index < done_.size() && gate_.enter(); ++index) {
    const MutableBytes chunk = memory_.bytes().subspan(index * kHugePageBytes, kHugePageBytes);
    auto done = done_[index];
    const PageSet own = done ? PageSet() : unshared_pages(pagemap, chunk);
    own_bytes += own.count() * kPageBytes;
    if (is_written_part_way(own)) {
      foreseen_end = index + std::min(run / kRunPerChunkAhead, kMaxChunksAhead);
    }
    if (is_working_ && own.count() >= kChunkPages / 2) {
      done = join(chunk);
    } else if (!done && index < foreseen_end && touched_pages(pagemap, chunk).all()) {
      // The kernel would leave a shared huge page as it is. This splits it, and changes no byte.
      ::madvise(chunk.data(), kPageBytes, MADV_POPULATE_WRITE);
      done = join(chunk);
    }
    run = done ? run + 1 : 0;
    gate_.leave();
    is_copying_.wait(true);
  }
  if (!is_working_ && own_bytes >= kWorkingBytes) {
    is_working_ = true;
    memory_.allow_huge_pages(true);
    sweep(pagemap);
  }
}

bool HugePages::join(MutableBytes chunk) {
  const int error = ::madvise(chunk.data(), chunk.size(), MADV_COLLAPSE) == 0 ? 0 : errno;
  // The kernel refuses a file's mapping.
  if (error == EINVAL && memory_.has_pages_from_file(chunk)) {
    begin_copy(chunk);
  }
  return error == 0 || error == EINVAL;
}

void HugePages::begin_copy(MutableBytes chunk) {
  is_copying_ = true;
  standstill_([this, chunk] {
    memory_.copy_from_files(chunk);
    is_copying_ = false;
    is_copying_.notify_one();
  });
}

void HugePages::park() {
  gate_.close();
  gate_.wait_until_empty();
  std::fill(done_.begin(), done_.end(), false);
}

void HugePages::unpark() {
  gate_.open();
}

}  // namespace ramet::vmm
