#pragma once

#include <memory>

#include "ramet/actors/host/memory.h"
#include "ramet/actors/settings.h"

namespace ramet {

// Decides whether a node has room for more VMs, and keeps the account.
class Admission {
 public:
  // What a VM takes before it does any work.
  static constexpr uint64_t kStartBytes = 16 * kMiB;

  // One VM's place, which is free again when the last copy is gone.
  using Seat = std::shared_ptr<void>;

  explicit Admission(AdmissionSettings settings) : settings_(settings) {}

  // Seats for all the VMs, or `noCapacity`. `starting` VMs have seats, and don't show in `host` yet.
  std::vector<Seat> admit(uint32_t count, uint64_t memory_bytes, uint64_t starting, const HostMemory& host);

  // For a VM that runs already.
  Seat seat(uint64_t memory_bytes);

  [[nodiscard]] uint32_t vm_count() const { return account_->vms; }
  [[nodiscard]] uint64_t committed_bytes() const { return account_->bytes; }
  [[nodiscard]] uint64_t limit_bytes(const HostMemory& host) const;

 private:
  struct Account {
    uint32_t vms = 0;
    uint64_t bytes = 0;
  };

  AdmissionSettings settings_;
  std::shared_ptr<Account> account_ = std::make_shared<Account>();
};

}  // namespace ramet
