#include "ramet/vmm/devices/balloon.h"

#include <linux/virtio_balloon.h>

#include "ramet/schema/size.h"

namespace ramet::vmm {
namespace {

constexpr size_t kReportingQueue = 2;  // Behind those for inflating and deflating.

// Linux reports up to 32 blocks of 4 MiB at once. What lies beyond this stays as it is.
constexpr uint64_t kMaxBytesPerReport = 512 * kMiB;

}  // namespace

VirtioDevice::Description Balloon::describe() const {
  return {VIRTIO_ID_BALLOON, 1 << VIRTIO_BALLOON_F_REPORTING, kReportingQueue + 1, {}};
}

bool Balloon::work(std::span<Virtqueue> queues) {
  auto report = queues[kReportingQueue].pop();
  if (!report) {
    return false;
  }
  for (uint64_t room = kMaxBytesPerReport; room > 0 && report->writable.remaining() > 0;) {
    const MutableBytes range = report->writable.take(room);
    memory_.free(range);
    room -= range.size();
  }
  queues[kReportingQueue].complete(*report, 0);
  return true;
}

}  // namespace ramet::vmm
