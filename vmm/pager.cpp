#include "ramet/vmm/pager.h"

#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace ramet::vmm {
namespace {

uffdio_range range_of(const GuestMemory& memory, size_t first_chunk, size_t count) {
  return {reinterpret_cast<uintptr_t>(memory.bytes().data()) + first_chunk * kHugePageBytes,
          count * kHugePageBytes};
}

}  // namespace

Pager::Pager(GuestMemory& memory, MemoryLoader& loader, const File& device, FailureHandler on_failure)
    : memory_(memory), loader_(loader), on_failure_(std::move(on_failure)) {
  if (std::ranges::count(loader.waiting(), true) == 0) {
    return;
  }
  faults_ =
      File(check(::ioctl(device.get(), USERFAULTFD_IOC_NEW, O_CLOEXEC | O_NONBLOCK), "make a userfaultfd"));
  uffdio_api greeting{UFFD_API, 0, 0};
  check(::ioctl(faults_.get(), UFFDIO_API, &greeting), "set a userfaultfd up");
  watch_waiting_chunks();
  ending_ = File(check(::eventfd(0, EFD_CLOEXEC), "make an eventfd"));
  gate_.open();
  thread_ = gate_.start_worker([this] { serve(); });
}

Pager::~Pager() {
  gate_.dismiss();
  if (ending_) {
    ::eventfd_write(ending_.get(), 1);
  }
}

void Pager::watch_waiting_chunks() const {
  const std::vector<bool>& waiting = loader_.waiting();
  for (auto start = std::ranges::find(waiting, true); start != waiting.end();) {
    const auto end = std::find(start, waiting.end(), false);
    uffdio_register watch{range_of(memory_, start - waiting.begin(), end - start),
                          UFFDIO_REGISTER_MODE_MISSING, 0};
    check(::ioctl(faults_.get(), UFFDIO_REGISTER, &watch), "watch the guest's RAM");
    start = std::find(end, waiting.end(), true);
  }
}

void Pager::serve() {
  std::array<pollfd, 2> events = {{{faults_.get(), POLLIN, 0}, {ending_.get(), POLLIN, 0}}};
  for (bool has_failed = false; !has_failed;) {
    ::poll(events.data(), events.size(), -1);
    if (!gate_.enter()) {
      return;
    }
    try {
      serve_fault();
    } catch (...) {
      has_failed = true;
      on_failure_(current_failure());
    }
    gate_.leave();
  }
}

void Pager::serve_fault() {
  uffd_msg fault{};
  // A toucher that was interrupted has taken its fault back.
  if (::read(faults_.get(), &fault, sizeof fault) < 0 && errno == EAGAIN) {
    return;
  }
  const size_t chunk = (fault.arg.pagefault.address - range_of(memory_, 0, 0).start) / kHugePageBytes;
  loader_.load(memory_, chunk);
  const uffdio_range loaded = range_of(memory_, chunk, 1);
  check(::ioctl(faults_.get(), UFFDIO_WAKE, &loaded), "let the guest go on");
}

void Pager::park() {
  gate_.close();
  gate_.wait_until_empty();
}

void Pager::unpark() {
  gate_.open();
}

}  // namespace ramet::vmm
