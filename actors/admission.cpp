#include "ramet/actors/admission.h"

#include "ramet/schema/error.h"

namespace ramet {

void Admission::admit(const std::vector<VmId>& vms, uint64_t memory_bytes, const HostMemory& host) {
  const std::lock_guard lock(mutex_);
  if (closed_) {
    fail(ErrorCode::UNAVAILABLE, "the node is shutting down");
  }
  const size_t count = vms.size();
  const std::string wanted = concat(count, count == 1 ? " VM of " : " VMs of ", format_bytes(memory_bytes));
  if (committed_bytes_ + count * memory_bytes > limit_bytes(host)) {
    fail(ErrorCode::NO_CAPACITY, "no room for ", wanted, ": the node's VMs have ",
         format_bytes(committed_bytes_), " of the ", format_bytes(limit_bytes(host)),
         " that admission.overcommit allows");
  }
  if (host.available_bytes < settings_.memory_floor_bytes + (starting_ + count) * kStartBytes) {
    fail(ErrorCode::NO_CAPACITY, "no room for ", wanted, ": ", format_bytes(host.available_bytes),
         " of memory is available, each VM needs ", format_bytes(kStartBytes),
         " to start, and admission.memory_floor is ", format_bytes(settings_.memory_floor_bytes));
  }
  for (const VmId& vm : vms) {
    put(vm, {memory_bytes, true});
  }
}

void Admission::mark_started(const VmId& vm) {
  const std::lock_guard lock(mutex_);
  if (const auto found = seats_.find(vm); found != seats_.end()) {
    put(vm, {found->second.memory_bytes, false});
  }
}

void Admission::seat(const VmId& vm, uint64_t memory_bytes) {
  const std::lock_guard lock(mutex_);
  put(vm, {memory_bytes, false});
}

void Admission::release(const VmId& vm) {
  const std::lock_guard lock(mutex_);
  remove(vm);
}

void Admission::set_closed(bool closed) {
  const std::lock_guard lock(mutex_);
  closed_ = closed;
}

std::vector<VmId> Admission::vms() const {
  const std::lock_guard lock(mutex_);
  std::vector<VmId> ids;
  ids.reserve(seats_.size());
  for (const auto& entry : seats_) {
    ids.push_back(entry.first);
  }
  return ids;
}

size_t Admission::vm_count() const {
  const std::lock_guard lock(mutex_);
  return seats_.size();
}

uint64_t Admission::committed_bytes() const {
  const std::lock_guard lock(mutex_);
  return committed_bytes_;
}

uint64_t Admission::limit_bytes(const HostMemory& host) const {
  return static_cast<uint64_t>(static_cast<double>(host.total_bytes) * settings_.overcommit);
}

uint64_t Admission::needed_bytes() const {
  const std::lock_guard lock(mutex_);
  return settings_.memory_floor_bytes + (starting_ + 1) * kStartBytes;
}

void Admission::put(const VmId& vm, Seat seat) {
  remove(vm);
  seats_.emplace(vm, seat);
  committed_bytes_ += seat.memory_bytes;
  starting_ += seat.starting ? 1 : 0;
}

void Admission::remove(const VmId& vm) {
  if (const auto entry = seats_.extract(vm)) {
    committed_bytes_ -= entry.mapped().memory_bytes;
    starting_ -= entry.mapped().starting ? 1 : 0;
  }
}

}  // namespace ramet
