// The virtio-mmio registers of one device, and the thread that does its work.
#pragma once

#include <atomic>
#include <thread>

#include "ramet/vmm/devices/virtio_device.h"
#include "ramet/vmm/gate.h"
#include "ramet/vmm/kvm/vm.h"

namespace ramet::vmm {

class VirtioMmio {
 public:
  static constexpr uint64_t kDoorbellOffset = 0x50;

  VirtioMmio(VirtioDevice& device, const GuestMemory& memory, InterruptLine interrupt);

  // Dismiss the gate first.
  ~VirtioMmio();

  // An eventfd, for KVM to signal.
  [[nodiscard]] const File& doorbell() const { return doorbell_; }

  // The device works while `gate` is open.
  void start(Gate& gate);

  // Any vCPU may call these.
  void read(uint64_t offset, MutableBytes target);
  void write(uint64_t offset, Bytes source);

  // Lets the host's side change the device.
  void change(const std::function<void(bool has_driver)>& apply);

  // Takes the device's configuration anew, and has the driver read it.
  void announce_configuration();

  void save(saved::Virtio::Builder state) const;

  // After the interrupt controllers.
  void restore(saved::Virtio::Reader state);

 private:
  void ring() const;
  void wait_for_work(VirtioDevice::Interest& interest) const;
  VirtioDevice::Interest work();
  void interrupt(uint32_t cause);

  [[nodiscard]] uint32_t read_register(uint64_t offset);
  void write_register(uint64_t offset, uint32_t value);
  static void write_queue_register(Virtqueue::Setup& queue, uint64_t offset, uint32_t value);
  void set_status(uint32_t status);
  [[nodiscard]] uint64_t offered_features() const;
  [[nodiscard]] bool active() const;

  VirtioDevice& device_;
  VirtioDevice::Description description_;  // Only its configuration changes, under the mutex.
  const GuestMemory& memory_;
  InterruptLine interrupt_;
  File doorbell_;

  // The guest's interrupt handler reads and clears this, and must not wait for a slow request.
  std::atomic<uint32_t> interrupt_status_ = 0;
  std::atomic<uint32_t> status_ = 0;

  mutable std::mutex mutex_;
  std::vector<Virtqueue> queues_;
  uint64_t driver_features_ = 0;
  uint32_t device_feature_select_ = 0;
  uint32_t driver_feature_select_ = 0;
  uint32_t queue_select_ = 0;

  std::jthread thread_;
};

}  // namespace ramet::vmm
