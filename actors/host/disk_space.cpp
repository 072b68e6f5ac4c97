#include "ramet/actors/host/disk_space.h"

#include <algorithm>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"
#include "ramet/storage/layers/disk.h"

namespace ramet {
namespace {

// A VM's grace, its console, and the writes that its VMM makes between two looks at the disk.
constexpr uint64_t kBytesPerVm = storage::kGraceBytes + 2 * kMiB;

// A layer has a checksum, and at most one entry of its index, for each page.
constexpr uint64_t kPageBytesPerIndexByte = 128;

}  // namespace

uint64_t DiskSpace::default_floor(const fs::path& home) {
  return std::clamp<uint64_t>(fs::space(home).capacity / 10, 64 * kMiB, 4 * kGiB);
}

DiskSpace::DiskSpace(fs::path home, uint64_t floor_bytes, uint64_t host_memory_bytes)
    : home_(std::move(home)),
      base_bytes_(floor_bytes > 0 ? floor_bytes : default_floor(home_)),
      host_memory_bytes_(host_memory_bytes),
      floor_(make_memory_file("disk-floor")) {
  publish_floor();
}

uint64_t DiskSpace::floor_bytes() const {
  const std::lock_guard lock(mutex_);
  return floor_with(0, 0);
}

uint64_t DiskSpace::room_bytes() const {
  const uint64_t free = free_bytes();
  return free - std::min(free, floor_bytes());
}

uint64_t DiskSpace::bytes_to_run(size_t vms, uint64_t memory_bytes_of_each) const {
  const std::lock_guard lock(mutex_);
  return floor_with(vms, vms * memory_bytes_of_each) - floor_with(0, 0);
}

File DiskSpace::open_floor() const {
  return File::open(concat("/proc/self/fd/", floor_.get()));
}

void DiskSpace::note_running(size_t vms, uint64_t memory_bytes) {
  const std::lock_guard lock(mutex_);
  running_vms_ = vms;
  running_memory_bytes_ = memory_bytes;
  publish_floor();
}

void DiskSpace::require_room(std::string_view what, uint64_t bytes) const {
  require_free(what, bytes, floor_bytes());
}

void DiskSpace::require_room_to_run(size_t more_vms, uint64_t more_memory_bytes) const {
  const std::lock_guard lock(mutex_);
  require_free(more_vms > 1 ? concat(more_vms, " more running VMs") : "one more running VM",
               floor_with(more_vms, more_memory_bytes) - floor_with(0, 0), floor_with(0, 0));
}

void DiskSpace::require_room_for_record() const {
  const std::lock_guard lock(mutex_);
  require_free("this change", 0, base_bytes_ - base_bytes_ / 4 + bytes_to_store(running_memory_bytes_));
}

void DiskSpace::require_room_for_revocation() const {
  require_free("this change", 0, base_bytes_ / 2);
}

void DiskSpace::note_suspension() {
  const std::lock_guard lock(mutex_);
  is_overdrawn_ |= running_memory_bytes_ > host_memory_bytes_;
}

uint64_t DiskSpace::storable_memory_bytes(uint64_t available_bytes) {
  const std::lock_guard lock(mutex_);
  if (!is_overdrawn_) {
    return available_bytes;
  }
  const uint64_t free = free_bytes();
  const uint64_t spare = free - std::min(free, base_bytes_ / 2);
  is_overdrawn_ = spare < bytes_to_store(running_memory_bytes_);
  const uint64_t used = bytes_to_store(host_memory_bytes_ - std::min(host_memory_bytes_, available_bytes));
  return is_overdrawn_ ? std::min(available_bytes, spare - std::min(spare, used)) : available_bytes;
}

DiskSpace::Claim DiskSpace::claim(std::string_view what, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  require_free(what, bytes, floor_with(0, 0));
  claimed_bytes_ += bytes;
  publish_floor();
  return {this, [this, bytes](void* /*space*/) {
            const std::lock_guard release(mutex_);
            claimed_bytes_ -= bytes;
            publish_floor();
          }};
}

// Only pages that differ from a stored snapshot are written, and those are all in the host's RAM.
uint64_t DiskSpace::bytes_to_store(uint64_t memory_bytes) const {
  const uint64_t bytes = std::min(memory_bytes, host_memory_bytes_);
  return bytes + bytes / kPageBytesPerIndexByte;
}

void DiskSpace::add_unrecorded(const std::string& tenant, int64_t change) {
  const std::lock_guard lock(mutex_);
  unrecorded_[""] += change;
  if (!tenant.empty() && (unrecorded_[tenant] += change) == 0) {
    unrecorded_.erase(tenant);
  }
}

uint64_t DiskSpace::unrecorded_bytes(std::string_view tenant) const {
  const std::lock_guard lock(mutex_);
  const auto found = unrecorded_.find(tenant);
  return found == unrecorded_.end() ? 0 : found->second;
}

void DiskSpace::note_elsewhere(const std::string& tenant, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes == 0) {
    elsewhere_.erase(tenant);
  } else {
    elsewhere_[tenant] = bytes;
  }
}

uint64_t DiskSpace::bytes_elsewhere(const std::string& tenant) const {
  const std::lock_guard lock(mutex_);
  const auto found = elsewhere_.find(tenant);
  return found == elsewhere_.end() ? 0 : found->second;
}

uint64_t DiskSpace::floor_with(size_t more_vms, uint64_t more_memory_bytes) const {
  return base_bytes_ + claimed_bytes_ + (running_vms_ + more_vms) * kBytesPerVm +
         bytes_to_store(running_memory_bytes_ + more_memory_bytes);
}

void DiskSpace::publish_floor() const {
  floor_.write_at(0, object_bytes(floor_with(0, 0)));
}

void DiskSpace::require_free(std::string_view what, uint64_t bytes, uint64_t floor_bytes) const {
  if (const uint64_t free = free_bytes(); free < floor_bytes + bytes) {
    fail(ErrorCode::NO_CAPACITY, "no room on the node's disk for ", what,
         bytes > 0 ? concat(", which may need ", format_bytes(bytes)) : "", ": ", format_bytes(free),
         " is free, and ", format_bytes(floor_bytes),
         " stays free for storage.floor and to suspend the running VMs; delete VMs, snapshots or "
         "repositories");
  }
}

}  // namespace ramet
