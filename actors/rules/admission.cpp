#include "ramet/actors/rules/admission.h"

#include <algorithm>

#include "ramet/schema/error.h"

namespace ramet {

void Admission::admit(const std::vector<VmId>& vms, const Share& each, api::Quota::Reader quota,
                      const HostMemory& host) {
  const std::lock_guard lock(mutex_);
  if (closed_) {
    fail(ErrorCode::UNAVAILABLE, "the node is shutting down");
  }
  const size_t count = vms.size();
  const uint64_t memory_bytes = each.memory_bytes;
  require_quota(count, each, quota);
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
    put(vm, {each, true});
  }
  tell_listener();
}

void Admission::require_quota(size_t count, const Share& each, api::Quota::Reader quota) const {
  const Share held = held_.contains(each.tenant) ? held_.at(each.tenant) : Share();
  if (quota.getCpus() > 0 && held.cpus + count * each.cpus > quota.getCpus()) {
    fail(ErrorCode::QUOTA_EXCEEDED, "the running VMs of tenant ", each.tenant, " have ", held.cpus,
         " of its ", quota.getCpus(), " vCPUs, and this needs ", count * each.cpus, " more");
  }
  if (quota.getMemoryBytes() > 0 && held.memory_bytes + count * each.memory_bytes > quota.getMemoryBytes()) {
    fail(ErrorCode::QUOTA_EXCEEDED, "the running VMs of tenant ", each.tenant, " have ",
         format_bytes(held.memory_bytes), " of its ", format_bytes(quota.getMemoryBytes()),
         " of memory, and this needs ", format_bytes(count * each.memory_bytes), " more");
  }
}

uint64_t Admission::room_for(uint64_t memory_bytes, const HostMemory& host) const {
  const std::lock_guard lock(mutex_);
  const auto beyond = [](uint64_t all, uint64_t taken) { return all - std::min(all, taken); };
  const uint64_t starts = beyond(host.available_bytes, settings_.memory_floor_bytes) / kStartBytes;
  return closed_ ? 0
                 : std::min(beyond(limit_bytes(host), committed_bytes_) / memory_bytes,
                            beyond(starts, starting_));
}

void Admission::mark_started(const VmId& vm) {
  const std::lock_guard lock(mutex_);
  if (const auto found = reservations_.find(vm); found != reservations_.end()) {
    put(vm, {found->second.share, false});
  }
}

void Admission::reserve(const VmId& vm, const Share& share) {
  const std::lock_guard lock(mutex_);
  put(vm, {share, false});
  tell_listener();
}

void Admission::release(const VmId& vm) {
  const std::lock_guard lock(mutex_);
  remove(vm);
  tell_listener();
}

void Admission::tell_listener() const {
  if (listener_) {
    listener_(reservations_.size(), committed_bytes_);
  }
}

bool Admission::has_starting(std::string_view tenant) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(reservations_, [&](const auto& reservation) {
    return reservation.second.starting && reservation.second.share.tenant == tenant;
  });
}

Share Admission::share_of(const VmId& vm) const {
  const std::lock_guard lock(mutex_);
  const auto found = reservations_.find(vm);
  return found == reservations_.end() ? Share() : found->second.share;
}

void Admission::set_closed(bool closed) {
  const std::lock_guard lock(mutex_);
  closed_ = closed;
}

std::vector<VmId> Admission::vms(std::string_view tenant) const {
  const std::lock_guard lock(mutex_);
  std::vector<VmId> ids;
  for (const auto& [id, reservation] : reservations_) {
    if (tenant.empty() || reservation.share.tenant == tenant) {
      ids.push_back(id);
    }
  }
  return ids;
}

std::vector<std::string> Admission::tenants() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  names.reserve(held_.size());
  for (const auto& entry : held_) {
    names.push_back(entry.first);
  }
  return names;
}

Share Admission::held_by(const std::string& tenant) const {
  const std::lock_guard lock(mutex_);
  return held_.contains(tenant) ? held_.at(tenant) : Share();
}

size_t Admission::vm_count() const {
  const std::lock_guard lock(mutex_);
  return reservations_.size();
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

void Admission::put(const VmId& vm, const Reservation& reservation) {
  remove(vm);
  reservations_.emplace(vm, reservation);
  committed_bytes_ += reservation.share.memory_bytes;
  starting_ += reservation.starting ? 1 : 0;
  Share& held = held_[reservation.share.tenant];
  held.cpus += reservation.share.cpus;
  held.memory_bytes += reservation.share.memory_bytes;
}

void Admission::remove(const VmId& vm) {
  const auto entry = reservations_.extract(vm);
  if (!entry) {
    return;
  }
  const Share& share = entry.mapped().share;
  committed_bytes_ -= share.memory_bytes;
  starting_ -= entry.mapped().starting ? 1 : 0;
  Share& held = held_[share.tenant];
  held.cpus -= share.cpus;
  held.memory_bytes -= share.memory_bytes;
  if (held.memory_bytes == 0) {
    held_.erase(share.tenant);
  }
}

}  // namespace ramet
