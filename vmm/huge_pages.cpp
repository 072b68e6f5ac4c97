#include "ramet/vmm/huge_pages.h"

#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "ramet/vmm/page_map.h"

namespace ramet::vmm {
namespace {

// A guest with this much of its own is at work, and no longer cheap anyway.
constexpr uint64_t kWorkingBytes = 32 * kMiB;

// A guest whose single writes have reached one in so many of all its pages is likely to go on. From then on
// that share of a chunk is enough, since one copy costs less than the faults for the rest.
constexpr size_t kRewritingShare = 8;

// The clock is the process's CPU time, so an idle guest is never looked at.
constexpr timespec kInterval{0, 20'000'000};

// Looking at a chunk costs about as much as a fault.
constexpr uint64_t kFaultsPerChunk = 4;

// A guest that is writing its way through a long run of chunks is likely to go on, and one copy in advance
// spares it 512 faults.
constexpr size_t kRunPerChunkAhead = 4;
constexpr size_t kMaxChunksAhead = 16;

// So many are joined at once. The kernel interrupts every CPU of the host for each call, and each copy from a
// file stops the guest. But a fork waits for the batch, at about half a millisecond for each chunk.
constexpr size_t kChunksPerBatch = 8;

// Neither a copy in advance nor the end of a relative leaves a chunk like this.
bool is_written_part_way(const PageSet& own) {
  return own.any() && !own.all() && (own >> own.count()).none();
}

int collapse(MutableBytes range) {
  return ::madvise(range.data(), range.size(), MADV_COLLAPSE) == 0 ? 0 : errno;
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
  Progress progress;
  for (size_t first = 0; first < done_.size() && gate_.enter(); first += kChunksPerBatch) {
    std::vector<size_t> batch;
    for (size_t index = first; index < std::min(done_.size(), first + kChunksPerBatch); ++index) {
      const bool joins = !done_[index] && deserves_joining(index, pagemap, progress);
      if (joins) {
        batch.push_back(index);
      }
      progress.run = joins || done_[index] ? progress.run + 1 : 0;
    }
    join(batch);
    gate_.leave();
    is_copying_.wait(true);
  }
  if (progress.scattered_pages >= done_.size() * kChunkPages / kRewritingShare && gate_.enter()) {
    is_rewriting_ = true;
    gate_.leave();
  }
  if (!is_working_ && progress.own_bytes >= kWorkingBytes && gate_.enter()) {
    is_working_ = true;
    memory_.allow_huge_pages(true);
    gate_.leave();
    sweep(pagemap);
  }
}

MutableBytes HugePages::chunks(size_t first, size_t count) const {
  return memory_.bytes().subspan(first * kHugePageBytes, count * kHugePageBytes);
}

bool HugePages::deserves_joining(size_t index, const File& pagemap, Progress& progress) const {
  const MutableBytes chunk = chunks(index, 1);
  const PageSet own = unshared_pages(pagemap, chunk);
  progress.own_bytes += own.count() * kPageBytes;
  if (is_written_part_way(own)) {
    progress.foreseen_end = index + std::min(progress.run / kRunPerChunkAhead, kMaxChunksAhead);
  }
  progress.scattered_pages += own.count() < kChunkPages / 2 ? own.count() : 0;
  if (is_working_ && own.count() >= kChunkPages / (is_rewriting_ ? kRewritingShare : 2)) {
    return true;
  }
  if (index >= progress.foreseen_end || !touched_pages(pagemap, chunk).all()) {
    return false;
  }
  // The kernel would leave a shared huge page as it is. This splits it, and changes no byte.
  ::madvise(chunk.data(), kPageBytes, MADV_POPULATE_WRITE);
  return true;
}

// A chunk stays undone if the next sweep should try again, as when the kernel has no huge page now.
void HugePages::join(const std::vector<size_t>& indices) {
  std::vector<MutableBytes> from_files;
  for (size_t start = 0, end = 0; start < indices.size(); start = end) {
    while (end < indices.size() && indices[end] - indices[start] == end - start) {
      ++end;
    }
    const int error_of_run = collapse(chunks(indices[start], end - start));
    for (const size_t index : std::span(indices).subspan(start, end - start)) {
      // The kernel refuses a file's mapping, at no cost, and then leaves the rest of the run alone.
      const int error = error_of_run == EINVAL ? collapse(chunks(index, 1)) : error_of_run;
      if (error == EINVAL && memory_.has_pages_from_file(chunks(index, 1))) {
        from_files.push_back(chunks(index, 1));
      }
      done_[index] = error == 0 || error == EINVAL;
    }
  }
  if (!from_files.empty()) {
    begin_copy(std::move(from_files));
  }
}

void HugePages::begin_copy(std::vector<MutableBytes> from_files) {
  is_copying_ = true;
  standstill_([this, from_files = std::move(from_files)] {
    for (const MutableBytes chunk : from_files) {
      memory_.copy_from_files(chunk);
    }
    is_copying_ = false;
    is_copying_.notify_one();
  });
}

void HugePages::park() {
  gate_.close();
  gate_.wait_until_empty();
  std::fill(done_.begin(), done_.end(), false);
  is_rewriting_ = false;
}

void HugePages::unpark() {
  gate_.open();
}

}  // namespace ramet::vmm
