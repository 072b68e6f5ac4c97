#include "ramet/vmm/devices/entropy.h"

#include <linux/virtio_ids.h>

#include "ramet/schema/id.h"
#include "ramet/schema/size.h"

namespace ramet::vmm {

VirtioDevice::Description Entropy::describe() const {
  return {VIRTIO_ID_RNG, 0, 1, {}};
}

bool Entropy::work(std::span<Virtqueue> queues) {
  constexpr uint64_t kMaxBytesPerRequest = 4 * kKiB;
  auto chain = queues[0].pop();
  if (!chain) {
    return false;
  }
  const MutableBytes target = chain->writable.take(kMaxBytesPerRequest);
  fill_random(target);
  queues[0].complete(*chain, target.size());
  return true;
}

}  // namespace ramet::vmm
