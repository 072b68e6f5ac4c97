#include "ramet/vmm/disk_budget.h"

#include <sys/statfs.h>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::vmm {
namespace {

using Kind = control::Stall::Kind;

constexpr uint64_t kBytesPerLook = 256 * kKiB;

// Sealing adds a checksum and at most one entry of the index for each page.
constexpr uint64_t kLayerBytesPerSealByte = 128;

uint64_t free_bytes_beside(const File& file) {
  struct statfs filesystem{};
  check(::fstatfs(file.get(), &filesystem), "find the disk's free space");
  return filesystem.f_bavail * filesystem.f_frsize;
}

}  // namespace

void DiskBudget::set(File floor, uint64_t allowance_bytes, uint64_t slack_bytes) {
  const std::lock_guard lock(mutex_);
  floor_ = std::move(floor);
  allowance_bytes_ = allowance_bytes + std::min(slack_bytes, UINT64_MAX - allowance_bytes);
  slack_bytes_ = slack_bytes;
}

bool DiskBudget::allows(const storage::Disk& disk, uint64_t write_bytes) {
  std::unique_lock lock(mutex_);
  if (write_bytes > unchecked_bytes_) {
    const uint64_t step_bytes = std::max(write_bytes, kBytesPerLook);
    if (const Kind obstacle = find_obstacle(disk.layers().back(), step_bytes); obstacle != Kind::NONE) {
      lock.unlock();
      set_stall(obstacle);
      return false;
    }
    unchecked_bytes_ = step_bytes;
  }
  unchecked_bytes_ -= write_bytes;
  return true;
}

// Only growth uses the allowance up, so a guest may rewrite the same pages for ever.
Kind DiskBudget::find_obstacle(const storage::Layer& top, uint64_t step_bytes) {
  const uint64_t before = std::exchange(top_name_, top.name()) == top.name() ? top_bytes_ : 0;
  top_bytes_ = top.file().allocated_bytes();
  const uint64_t growth = top_bytes_ - std::min(top_bytes_, before);
  allowance_bytes_ -= std::min(allowance_bytes_, growth);
  if (allowance_bytes_ == 0) {
    return Kind::ALLOWANCE;
  }
  if (!floor_) {
    return Kind::NONE;
  }
  uint64_t floor_bytes = 0;
  floor_.read_at(0, writable_object_bytes(floor_bytes));
  const uint64_t needed = floor_bytes + step_bytes + top_bytes_ / kLayerBytesPerSealByte;
  const uint64_t free = free_bytes_beside(top.file()) + slack_bytes_;
  grace_bytes_ = free >= needed ? storage::kGraceBytes : grace_bytes_ - std::min(grace_bytes_, growth);
  // Far below the floor, something else has taken the space that was kept for the grace.
  const bool has_grace = grace_bytes_ >= step_bytes && free >= needed / 2;
  return free >= needed || has_grace ? Kind::NONE : Kind::FLOOR;
}

void DiskBudget::set_stall(Kind kind, const std::string& failure) {
  const std::lock_guard lock(mutex_);
  if (kind == stall_->getKind()) {
    return;
  }
  stall_ = Stall::build([&](auto root) {
    root.setKind(kind);
    root.setFailure(failure);
  });
  if (listener_) {
    std::exchange(listener_, nullptr)(stall_);
  }
}

void DiskBudget::when_stall_is_not(Kind known, std::function<void(const Stall&)> listener) {
  const std::lock_guard lock(mutex_);
  listener_ = std::move(listener);
  if (known != stall_->getKind()) {
    std::exchange(listener_, nullptr)(stall_);
  }
}

}  // namespace ramet::vmm
