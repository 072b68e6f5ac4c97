// The account of the memory and the CPUs that running VMs have reserved.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "ramet/actors/core/settings.h"
#include "ramet/actors/host/system/memory.h"
#include "ramet/schema/id.h"
#include "ramet/schema/records.capnp.h"

namespace ramet {

// What a running VM takes of its node and of its tenant's quota, or what all of a tenant's do.
struct Share {
  std::string tenant;
  uint64_t cpus = 0;
  uint64_t memory_bytes = 0;

  static Share of(records::Vm::Reader vm) {
    return {vm.getTenant(), vm.getSize().getCpus(), vm.getSize().getMemoryBytes()};
  }
};

// Decides whether a node and a tenant have room for more VMs, and keeps the account. Any thread may use it.
class Admission {
 public:
  // What a VM takes before it does any work.
  static constexpr uint64_t kStartBytes = 16 * kMiB;

  // The listener is told of every change in the reservations, and must not call back.
  using Listener = std::function<void(size_t vms, uint64_t memory_bytes)>;
  explicit Admission(AdmissionSettings settings, Listener listener = nullptr)
      : settings_(settings), listener_(std::move(listener)) {}

  // Gives all these VMs a reservation, or throws. They count as starting, and so as yet to show in `host`,
  // until they are marked.
  void admit(const std::vector<VmId>& vms, const Share& each, api::Quota::Reader quota,
             const HostMemory& host);
  void mark_started(const VmId& vm);

  // How many such VMs admit() would take now, quotas aside.
  [[nodiscard]] uint64_t room_for(uint64_t memory_bytes, const HostMemory& host) const;

  // For a VM that runs already.
  void reserve(const VmId& vm, const Share& share);

  void release(const VmId& vm);

  // A closed node admits nobody.
  void set_closed(bool closed);

  // Of one tenant, or else of all.
  [[nodiscard]] std::vector<VmId> vms(std::string_view tenant = "") const;
  [[nodiscard]] std::vector<std::string> tenants() const;
  [[nodiscard]] Share held_by(const std::string& tenant) const;
  [[nodiscard]] Share share_of(const VmId& vm) const;  // Empty without a reservation.
  [[nodiscard]] bool has_starting(std::string_view tenant) const;
  [[nodiscard]] size_t vm_count() const;
  [[nodiscard]] uint64_t committed_bytes() const;
  [[nodiscard]] uint64_t limit_bytes(const HostMemory& host) const;

  // The available memory below which one more VM is refused.
  [[nodiscard]] uint64_t needed_bytes() const;

 private:
  struct Reservation {
    Share share;
    bool starting;
  };

  void require_quota(size_t count, const Share& each, api::Quota::Reader quota) const;
  void put(const VmId& vm, const Reservation& reservation);
  void remove(const VmId& vm);
  void tell_listener() const;

  AdmissionSettings settings_;
  Listener listener_;
  mutable std::mutex mutex_;
  std::map<VmId, Reservation> reservations_;
  std::map<std::string, Share> held_;  // By tenant.
  uint64_t committed_bytes_ = 0;
  uint64_t starting_ = 0;
  bool closed_ = false;
};

}  // namespace ramet
