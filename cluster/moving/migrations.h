// The migrations of VMs away from this node. A migration is rounds of snapshots, each of which sends what has
// changed since the last while the VM runs. The last round is a suspension, and the target wakes the VM.
#pragma once

#include <map>
#include <utility>

#include "ramet/cluster/moving/moving.h"
#include "ramet/schema/id.h"
#include "ramet/schema/rpc/condition.h"

namespace ramet {

class Migrations {
 public:
  // More wait for their turn.
  static constexpr size_t kMaxAtOnce = 4;
  static constexpr size_t kMaxWaiting = 1024;

  using Watcher = std::optional<api::MigrationWatcher::Client>;

  struct Outcome {
    Message<api::VmInfo> info;
    Message<api::MigrationProgress> progress;
  };

  explicit Migrations(Moving& moving) : moving_(moving) {}

  // Without a target, to the best node. Dropping the promise cancels it, unless that is too late.
  kj::Promise<Outcome> migrate(const VmId& vm, const std::string& target, Watcher watcher);

  // Resolves when the VM is its old self again.
  kj::Promise<void> cancel(const VmId& vm);

  // As in peer.capnp.
  Async<bool> relocate(VmId vm);

 private:
  class Migration;

  kj::Promise<Outcome> begin(const VmId& vm, const std::string& target, Watcher watcher, bool is_to_run);
  kj::Promise<void> when_over(const VmId& vm);

  Moving& moving_;
  std::map<VmId, std::weak_ptr<Migration>> known_;
  size_t running_ = 0;
  Condition ended_;
};

// Sends the latest progress to a watcher, and skips it while the last is under way.
template <typename Watcher>
class Reporter {
 public:
  explicit Reporter(std::optional<typename Watcher::Client> watcher) : watcher_(kj::mv(watcher)) {}

  template <typename Progress>
  void report(const Progress& progress) {
    if (watcher_ && !std::exchange(is_busy_, true)) {
      auto request = watcher_->updateRequest();
      request.setProgress(*progress);
      sending_ = request.send()
                     .then([this](auto&&) { is_busy_ = false; })
                     .eagerlyEvaluate([](kj::Exception&& /*gone*/) {});
    }
  }

 private:
  std::optional<typename Watcher::Client> watcher_;
  bool is_busy_ = false;
  kj::Promise<void> sending_ = nullptr;
};

}  // namespace ramet
