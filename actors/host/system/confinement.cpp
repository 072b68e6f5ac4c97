#include "ramet/actors/host/system/confinement.h"

#include "ramet/schema/error.h"

namespace ramet {
namespace {

// Beside the guest's RAM: the VMM itself, the kernel's tables for that RAM, and libslirp's buffers.
constexpr uint64_t kVmmBytes = 64 * kMiB;
constexpr uint64_t kRamPerTableByte = 64;
constexpr uint64_t kConnectionBytes = 256 * kKiB;

// A process with much memory takes a while to end.
constexpr std::chrono::seconds kSweepInterval{1};
constexpr std::chrono::seconds kLongestExit{5};

}  // namespace

Confinement::Confinement(const NodeSettings& settings, std::shared_ptr<spdlog::logger> log)
    : settings_(settings), log_(std::move(log)), user_(JailUser::of(settings.jail)) {
  const JailSettings& jail = settings.jail;
  const bool automatic = jail.cgroup == "auto";
  const fs::path root = automatic ? Cgroups::find_delegated() : fs::path(jail.cgroup);
  if (root.empty()) {
    return;
  }
  try {
    cgroups_.emplace(root);
  } catch (...) {
    if (!automatic) {
      fail(ErrorCode::INVALID_ARGUMENT, "cannot use jail.cgroup: ", current_failure().message);
    }
    log_->warn("VMs are not capped: {}", current_failure().message);
    return;
  }
  note_exit();
  thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

void Confinement::describe(api::NodeInfo::Builder info) const {
  info.setJailed(settings_.jail.enabled);
  if (cgroups_) {
    const Cgroups::Totals totals = cgroups_->totals();
    info.setCgroup(cgroups_->root().string());
    info.setCappedProcesses(totals.processes);
    info.setMemoryCapBytes(totals.memory_bytes);
  }
}

void Confinement::cap(pid_t pid, api::VmSize::Reader size) {
  if (!cgroups_) {
    return;
  }
  const uint64_t ram = size.getMemoryBytes();
  const uint64_t buffers = settings_.network.max_connections * kConnectionBytes;
  const std::lock_guard lock(mutex_);
  waiting_.push_back(
      {pid, ram + ram / kRamPerTableByte + kVmmBytes + buffers, settings_.jail.cpu_cap(size.getCpus())});
  changed_.notify_one();
}

void Confinement::note_exit() {
  const std::lock_guard lock(mutex_);
  last_exit_ = Clock::now();
  next_sweep_ = next_sweep_.value_or(last_exit_ + kSweepInterval);
  changed_.notify_one();
}

void Confinement::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !waiting_.empty() || next_sweep_; }) &&
         !stop.stop_requested()) {
    std::optional<Cap> cap;
    if (changed_.wait_until(lock, stop, next_sweep_.value_or(Clock::now()),
                            [this] { return !waiting_.empty(); })) {
      cap = waiting_.front();
      waiting_.pop_front();
    } else {
      const auto now = Clock::now();
      next_sweep_ = now < last_exit_ + kLongestExit ? std::optional(now + kSweepInterval) : std::nullopt;
    }
    lock.unlock();
    try {
      cap ? cgroups_->add(cap->pid, cap->memory_bytes, cap->cpus) : cgroups_->sweep();
    } catch (...) {
      log_->error("a cap is not in force: {}", current_failure().message);
    }
    lock.lock();
  }
}

}  // namespace ramet
