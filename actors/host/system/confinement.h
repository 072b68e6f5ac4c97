// The node's side of the jail: whom VMMs run as, and their caps. Any thread may use it.
#pragma once

#include <spdlog/logger.h>

#include <condition_variable>
#include <deque>
#include <optional>
#include <thread>

#include "ramet/actors/core/settings.h"
#include "ramet/actors/host/system/cgroups.h"
#include "ramet/actors/host/system/vmm_process.h"

namespace ramet {

class Confinement {
 public:
  // Throws if the settings name a user or a cgroup that can't be used.
  Confinement(const NodeSettings& settings, std::shared_ptr<spdlog::logger> log);

  [[nodiscard]] JailUser user() const { return user_; }
  void describe(api::NodeInfo::Builder info) const;

  // These two take effect in the background, so that no start waits for a cgroup.
  void cap(pid_t pid, api::VmSize::Reader size);
  void note_exit();

 private:
  using Clock = std::chrono::steady_clock;

  struct Cap {
    pid_t pid;
    uint64_t memory_bytes;
    double cpus;
  };

  void work(const std::stop_token& stop);

  const NodeSettings& settings_;
  std::shared_ptr<spdlog::logger> log_;
  JailUser user_;
  std::optional<Cgroups> cgroups_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Cap> waiting_;
  std::optional<Clock::time_point> next_sweep_;
  Clock::time_point last_exit_;
  std::jthread thread_;
};

}  // namespace ramet
