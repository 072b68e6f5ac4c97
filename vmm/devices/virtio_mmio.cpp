#include "ramet/vmm/devices/virtio_mmio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "ramet/schema/error.h"

namespace ramet::vmm {
namespace {

constexpr uint64_t kIndirectDescriptors = 1ULL << 28;
constexpr uint64_t kEventIndex = 1ULL << 29;
constexpr uint64_t kVersion1 = 1ULL << VIRTIO_F_VERSION_1;

void set_half(uint64_t& target, bool high, uint32_t value) {
  target = high ? (target & UINT32_MAX) | uint64_t{value} << 32 : (target & ~uint64_t{UINT32_MAX}) | value;
}

}  // namespace

VirtioMmio::VirtioMmio(VirtioDevice& device, const GuestMemory& memory, InterruptLine interrupt)
    : device_(device),
      description_(device.describe()),
      memory_(memory),
      interrupt_(std::move(interrupt)),
      doorbell_(check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")),
      queues_(description_.queue_count, Virtqueue(memory)) {}

VirtioMmio::~VirtioMmio() {
  ring();
}

void VirtioMmio::start(Gate& gate) {
  // The first turn is unconditional: a doorbell's count is not part of the saved state.
  thread_ = gate.start_worker([this, &gate] {
    for (VirtioDevice::Interest interest; gate.enter();) {
      interest = work();
      interest.descriptors.push_back({doorbell_.get(), POLLIN, 0});
      gate.leave();
      wait_for_work(interest);
    }
  });
}

void VirtioMmio::ring() const {
  ::eventfd_write(doorbell_.get(), 1);
}

void VirtioMmio::wait_for_work(VirtioDevice::Interest& interest) const {
  std::vector<pollfd>& sources = interest.descriptors;
  ::poll(sources.data(), sources.size(), interest.timeout_millis);
  if (sources.back().revents != 0) {
    eventfd_t count = 0;
    ::eventfd_read(doorbell_.get(), &count);
  }
}

VirtioDevice::Interest VirtioMmio::work() {
  const std::lock_guard lock(mutex_);
  if (!active()) {
    return {};
  }
  try {
    if (device_.work(queues_)) {
      ring();
    }
    bool wanted = false;
    for (Virtqueue& queue : queues_) {
      wanted |= queue.take_interrupt((driver_features_ & kEventIndex) != 0);
    }
    if (wanted) {
      interrupt(VIRTIO_MMIO_INT_VRING);
    }
    return device_.interest();
  } catch (const kj::Exception&) {
    // The driver broke the protocol. The device stands still until it is reset.
    status_ |= VIRTIO_CONFIG_S_NEEDS_RESET;
    device_.reset();
    interrupt(VIRTIO_MMIO_INT_CONFIG);
    return {};
  }
}

void VirtioMmio::interrupt(uint32_t cause) {
  interrupt_status_ |= cause;
  interrupt_(true);
  interrupt_(false);
}

void VirtioMmio::change(const std::function<void(bool)>& apply) {
  const std::lock_guard lock(mutex_);
  apply(active());
  ring();
}

void VirtioMmio::announce_configuration() {
  const std::lock_guard lock(mutex_);
  description_.config = device_.describe().config;
  if (active()) {
    interrupt(VIRTIO_MMIO_INT_CONFIG);
  }
}

void VirtioMmio::read(uint64_t offset, MutableBytes target) {
  std::fill(target.begin(), target.end(), 0);
  if (offset >= VIRTIO_MMIO_CONFIG) {
    const std::lock_guard lock(mutex_);
    const Bytes config = description_.config;
    const Bytes rest = config.subspan(std::min(config.size(), offset - VIRTIO_MMIO_CONFIG));
    std::copy_n(rest.begin(), std::min(rest.size(), target.size()), target.begin());
  } else if (target.size() == sizeof(uint32_t)) {
    const uint32_t value =
        offset == VIRTIO_MMIO_INTERRUPT_STATUS ? interrupt_status_.load() : read_register(offset);
    std::memcpy(target.data(), &value, sizeof value);
  }
}

uint32_t VirtioMmio::read_register(uint64_t offset) {
  constexpr uint32_t kMagic = 0x74726976;   // "virt"
  constexpr uint32_t kVendor = 0x544d4152;  // "RAMT"
  const std::lock_guard lock(mutex_);
  const bool has_queue = queue_select_ < queues_.size();
  switch (offset) {
    case VIRTIO_MMIO_MAGIC_VALUE:
      return kMagic;
    case VIRTIO_MMIO_VERSION:
      return 2;
    case VIRTIO_MMIO_DEVICE_ID:
      return description_.id;
    case VIRTIO_MMIO_VENDOR_ID:
      return kVendor;
    case VIRTIO_MMIO_DEVICE_FEATURES:
      return device_feature_select_ < 2 ? offered_features() >> (32 * device_feature_select_) : 0;
    case VIRTIO_MMIO_QUEUE_NUM_MAX:
      return has_queue ? Virtqueue::kMaxSize : 0;
    case VIRTIO_MMIO_QUEUE_READY:
      return has_queue && queues_[queue_select_].setup().ready ? 1 : 0;
    case VIRTIO_MMIO_STATUS:
      return status_;
    default:
      return 0;
  }
}

void VirtioMmio::write(uint64_t offset, Bytes source) {
  uint32_t value = 0;
  if (source.size() != sizeof value) {
    return;
  }
  std::memcpy(&value, source.data(), sizeof value);
  if (offset == VIRTIO_MMIO_INTERRUPT_ACK) {
    interrupt_status_ &= ~value;
  } else if (offset == kDoorbellOffset) {
    ring();
  } else {
    write_register(offset, value);
  }
}

void VirtioMmio::write_register(uint64_t offset, uint32_t value) {
  const std::lock_guard lock(mutex_);
  switch (offset) {
    case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
      device_feature_select_ = value;
      break;
    case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
      driver_feature_select_ = value;
      break;
    case VIRTIO_MMIO_DRIVER_FEATURES:
      if (driver_feature_select_ < 2 && (status_ & VIRTIO_CONFIG_S_FEATURES_OK) == 0) {
        set_half(driver_features_, driver_feature_select_ == 1, value);
      }
      break;
    case VIRTIO_MMIO_QUEUE_SEL:
      queue_select_ = value;
      break;
    case VIRTIO_MMIO_STATUS:
      set_status(value);
      break;
    default:
      if (queue_select_ < queues_.size()) {
        write_queue_register(queues_[queue_select_].setup(), offset, value);
      }
  }
}

void VirtioMmio::write_queue_register(Virtqueue::Setup& queue, uint64_t offset, uint32_t value) {
  switch (offset) {
    case VIRTIO_MMIO_QUEUE_READY:
      queue.ready = value == 1;
      break;
    case VIRTIO_MMIO_QUEUE_NUM:
      queue.size = std::min<uint32_t>(value, UINT16_MAX);
      break;
    case VIRTIO_MMIO_QUEUE_DESC_LOW:
    case VIRTIO_MMIO_QUEUE_DESC_HIGH:
      set_half(queue.descriptor_table, offset == VIRTIO_MMIO_QUEUE_DESC_HIGH, value);
      break;
    case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
    case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
      set_half(queue.available_ring, offset == VIRTIO_MMIO_QUEUE_AVAIL_HIGH, value);
      break;
    case VIRTIO_MMIO_QUEUE_USED_LOW:
    case VIRTIO_MMIO_QUEUE_USED_HIGH:
      set_half(queue.used_ring, offset == VIRTIO_MMIO_QUEUE_USED_HIGH, value);
      break;
    default:
      break;
  }
}

void VirtioMmio::set_status(uint32_t status) {
  if (status == 0) {
    status_ = interrupt_status_ = 0;
    driver_features_ = 0;
    queues_.assign(queues_.size(), Virtqueue(memory_));
    device_.reset();
    ring();  // The thread may be waiting on what the device has just closed.
    return;
  }
  if ((driver_features_ & ~offered_features()) != 0 || (driver_features_ & kVersion1) == 0) {
    status &= ~uint32_t{VIRTIO_CONFIG_S_FEATURES_OK};
  }
  status_ |= status;
  ring();
}

uint64_t VirtioMmio::offered_features() const {
  return description_.features | kVersion1 | kIndirectDescriptors | kEventIndex;
}

bool VirtioMmio::active() const {
  constexpr uint32_t kReady = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;
  return (status_ & (kReady | VIRTIO_CONFIG_S_NEEDS_RESET)) == kReady;
}

void VirtioMmio::save(saved::Virtio::Builder state) const {
  const std::lock_guard lock(mutex_);
  state.setDeviceId(description_.id);
  state.setStatus(status_);
  state.setDriverFeatures(driver_features_);
  state.setDeviceFeatureSelect(device_feature_select_);
  state.setDriverFeatureSelect(driver_feature_select_);
  state.setQueueSelect(queue_select_);
  const bool owes_interrupt = std::ranges::any_of(queues_, &Virtqueue::owes_interrupt);
  state.setInterruptStatus(interrupt_status_ | (owes_interrupt ? VIRTIO_MMIO_INT_VRING : 0));
  auto queues = state.initQueues(queues_.size());
  for (unsigned index = 0; index < queues.size(); ++index) {
    queues_[index].save(queues[index]);
  }
  device_.save(state.getDevice());
}

void VirtioMmio::restore(saved::Virtio::Reader state) {
  if (state.getDeviceId() != description_.id || state.getQueues().size() != queues_.size()) {
    fail(ErrorCode::CORRUPT, "the saved machine has virtio device ", state.getDeviceId(), " with ",
         state.getQueues().size(), " queues, in the place of device ", description_.id);
  }
  status_ = state.getStatus();
  driver_features_ = state.getDriverFeatures();
  device_feature_select_ = state.getDeviceFeatureSelect();
  driver_feature_select_ = state.getDriverFeatureSelect();
  queue_select_ = state.getQueueSelect();
  for (unsigned index = 0; index < queues_.size(); ++index) {
    queues_[index].restore(state.getQueues()[index]);
  }
  device_.restore(state.getDevice());
  // KVM may have dropped an edge that the guest had yet to acknowledge.
  if (state.getInterruptStatus() != 0) {
    interrupt(state.getInterruptStatus());
  }
}

}  // namespace ramet::vmm
