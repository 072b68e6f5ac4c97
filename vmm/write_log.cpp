#include "ramet/vmm/write_log.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "ramet/schema/error.h"

namespace ramet::vmm {
namespace {

// UFFD_FEATURE_WP_UNPOPULATED and UFFD_FEATURE_WP_ASYNC, which Debian 12's headers lack.
constexpr uint64_t kAsyncProtection = 1 << 13 | 1 << 15;

uffdio_range range_of(Bytes bytes) {
  return {reinterpret_cast<uintptr_t>(bytes.data()), bytes.size()};
}

// The others belong to the pager's userfaultfd.
std::vector<Bytes> loaded_runs(const GuestMemory& memory, const std::vector<bool>& waiting) {
  if (waiting.empty()) {
    return {memory.bytes()};
  }
  std::vector<Bytes> runs;
  for (auto start = std::ranges::find(waiting, false); start != waiting.end();) {
    const auto end = std::find(start, waiting.end(), true);
    runs.emplace_back(
        memory.bytes().subspan((start - waiting.begin()) * kHugePageBytes, (end - start) * kHugePageBytes));
    start = std::find(end, waiting.end(), false);
  }
  return runs;
}

}  // namespace

WriteLog::WriteLog(const GuestMemory& memory, const File& device) : memory_(memory) {
  if (!device) {
    return;
  }
  File watcher(check(::ioctl(device.get(), USERFAULTFD_IOC_NEW, O_CLOEXEC), "make a userfaultfd"));
  if (uffdio_api greeting{UFFD_API, kAsyncProtection, 0};
      ::ioctl(watcher.get(), UFFDIO_API, &greeting) == 0) {
    watcher_ = std::move(watcher);
  }
}

std::vector<PageSet> WriteLog::read(const File& pagemap, const std::vector<bool>& waiting,
                                    Protection protection) {
  std::vector<PageSet> written(memory_.bytes().size() / kHugePageBytes);
  watched_ = loaded_runs(memory_, waiting);
  for (const Bytes run : watched_) {
    // A mapping that has come since the last time has no protection, and so all its pages count as written.
    uffdio_register watch{range_of(run), UFFDIO_REGISTER_MODE_WP, 0};
    check(::ioctl(watcher_.get(), UFFDIO_REGISTER, &watch), "watch the guest's writes");
    for_each_written_run(pagemap, run, protection, [&](Bytes pages) {
      const size_t first = (pages.data() - memory_.bytes().data()) / kPageBytes;
      for (size_t page = first; page < first + pages.size() / kPageBytes; ++page) {
        written[page / kChunkPages][page % kChunkPages] = true;
      }
    });
  }
  return written;
}

// If this fails, the log only stays right.
void WriteLog::stop() {
  for (const Bytes run : std::exchange(watched_, {})) {
    const uffdio_range range = range_of(run);
    ::ioctl(watcher_.get(), UFFDIO_UNREGISTER, &range);
  }
}

}  // namespace ramet::vmm
