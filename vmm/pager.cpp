#include "ramet/vmm/pager.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>

#include "ramet/vmm/userfaultfd.h"

namespace ramet::vmm {

Pager::Pager(GuestMemory& memory, MemoryLoader& loader, const File& device, FailureHandler on_failure)
    : memory_(memory), loader_(loader), on_failure_(std::move(on_failure)) {
  const std::vector<Bytes> waiting = loader.runs(memory, MemoryLoader::State::kWaiting);
  if (waiting.empty()) {
    return;
  }
  faults_ = make_userfaultfd(device, 0);
  for (const Bytes run : waiting) {
    watch(faults_, run, UFFDIO_REGISTER_MODE_MISSING);
  }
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
  const size_t chunk = (fault.arg.pagefault.address - range_of(memory_.bytes()).start) / kHugePageBytes;
  loader_.load(memory_, chunk);
  const uffdio_range loaded = range_of(memory_.bytes().subspan(chunk * kHugePageBytes, kHugePageBytes));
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
