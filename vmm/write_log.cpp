#include "ramet/vmm/write_log.h"

#include "ramet/vmm/userfaultfd.h"

namespace ramet::vmm {
namespace {

// UFFD_FEATURE_WP_UNPOPULATED and UFFD_FEATURE_WP_ASYNC, which Debian 12's headers lack.
constexpr uint64_t kAsyncProtection = 1 << 13 | 1 << 15;

}  // namespace

WriteLog::WriteLog(const GuestMemory& memory, const File& device)
    : memory_(memory), watcher_(device ? make_userfaultfd(device, kAsyncProtection) : File()) {}

std::vector<PageSet> WriteLog::read(const File& pagemap, std::vector<Bytes> loaded, Protection protection) {
  std::vector<PageSet> written(memory_.bytes().size() / kHugePageBytes);
  watched_ = std::move(loaded);
  for (const Bytes run : watched_) {
    // A mapping that has come since the last time has no protection, and so its pages count as written.
    watch(watcher_, run, UFFDIO_REGISTER_MODE_WP);
    for_each_written_run(pagemap, run, protection, [&](Bytes pages) {
      const size_t first = (pages.data() - memory_.bytes().data()) / kPageBytes;
      for (size_t page = first; page < first + pages.size() / kPageBytes; ++page) {
        written[page / kChunkPages][page % kChunkPages] = true;
      }
    });
  }
  return written;
}

// A failure is harmless: the writes just stay tracked.
void WriteLog::stop() {
  for (const Bytes run : std::exchange(watched_, {})) {
    const uffdio_range range = range_of(run);
    ::ioctl(watcher_.get(), UFFDIO_UNREGISTER, &range);
  }
}

}  // namespace ramet::vmm
