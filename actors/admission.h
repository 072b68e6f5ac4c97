#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "ramet/actors/host/memory.h"
#include "ramet/actors/settings.h"
#include "ramet/schema/id.h"

namespace ramet {

// Decides whether a node has room for more VMs, and keeps the account. Any thread may use it.
class Admission {
 public:
  // What a VM takes before it does any work.
  static constexpr uint64_t kStartBytes = 16 * kMiB;

  explicit Admission(AdmissionSettings settings) : settings_(settings) {}

  // Gives all these VMs a seat, or throws. They count as starting, and so as yet to show in `host`, until
  // they are marked.
  void admit(const std::vector<VmId>& vms, uint64_t memory_bytes, const HostMemory& host);
  void mark_started(const VmId& vm);

  // For a VM that runs already.
  void seat(const VmId& vm, uint64_t memory_bytes);

  void release(const VmId& vm);

  // A closed node admits nobody.
  void set_closed(bool closed);

  [[nodiscard]] std::vector<VmId> vms() const;
  [[nodiscard]] size_t vm_count() const;
  [[nodiscard]] uint64_t committed_bytes() const;
  [[nodiscard]] uint64_t limit_bytes(const HostMemory& host) const;

  // The available memory below which one more VM is refused.
  [[nodiscard]] uint64_t needed_bytes() const;

 private:
  struct Seat {
    uint64_t memory_bytes;
    bool starting;
  };

  void put(const VmId& vm, Seat seat);
  void remove(const VmId& vm);

  AdmissionSettings settings_;
  mutable std::mutex mutex_;
  std::map<VmId, Seat> seats_;
  uint64_t committed_bytes_ = 0;
  uint64_t starting_ = 0;
  bool closed_ = false;
};

}  // namespace ramet
