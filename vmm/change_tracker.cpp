#include "ramet/vmm/change_tracker.h"

namespace ramet::vmm {
namespace {

// To copy so much takes about as long as to fork a GiB of small pages.
constexpr uint64_t kMaxCopiedBytes = 32 * kMiB;

}  // namespace

Changes ChangeTracker::note(const Cut& cut) {
  if (!cut.pagemap) {
    stop();
    return {};
  }
  if (!is_tracking()) {
    // In a huge page that the kernel made, a page that was its shared one of zeros could pass for unchanged.
    allowed_huge_pages_ = memory_.allows_huge_pages();
    memory_.allow_huge_pages(false);
  }
  Changes changes{std::exchange(last_cut_, cut.name).value_or("")};
  if (!log_) {
    log_.emplace(memory_, device_);
  }
  if (!log_->is_available()) {
    if (!changes.since.empty()) {
      changes.unshared = find_unshared_pages(memory_, cut.pagemap);
    }
    return changes;
  }
  // A guest that stays paused is not expected to run here again. If it does, its next cut has these pages
  // too.
  const Protection protection = cut.stays_paused ? Protection::kLeave : Protection::kRenew;
  WrittenPages written{
      log_->read(cut.pagemap, loader_.runs(memory_, MemoryLoader::State::kLoaded), protection)};
  if (!cut.base.empty() && cut.base == changes.since && written.count() * kPageBytes <= kMaxCopiedBytes) {
    written.copy_from(memory_);
  }
  changes.written = std::move(written);
  return changes;
}

void ChangeTracker::stop() {
  if (std::exchange(last_cut_, std::nullopt)) {
    if (log_) {
      log_->stop();
    }
    memory_.allow_huge_pages(allowed_huge_pages_);
  }
}

}  // namespace ramet::vmm
