// Whether a node may run its VMs. In a cluster with a bucket, other nodes can take them over, so the node
// needs a recent word that they haven't: from etcd or from the bucket. Whoever forgets it waits until any
// such word has run out. Any thread may use this.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>

namespace ramet::storage {

class Standing {
 public:
  using Clock = std::chrono::steady_clock;

  // How long a word holds, from when it was asked for. A single node needs none.
  explicit Standing(std::optional<Clock::duration> term)
      : term_(term), until_(term ? Clock::time_point::min() : Clock::time_point::max()) {}

  // From the fence until the node's VMs stand still. It allows for a late timer, and a slow clock.
  static constexpr Clock::duration time_to_stop(Clock::duration term) { return term + term / 2; }

  void vouch(Clock::time_point asked) {
    const std::lock_guard lock(mutex_);
    until_ = term_ ? std::max(until_, asked + *term_) : until_;
  }

  // No word counts until this is undone with an empty reason.
  void revoke(std::string reason) {
    const std::lock_guard lock(mutex_);
    revocation_ = std::move(reason);
  }

  // Why the node may not run its VMs, or else empty.
  [[nodiscard]] std::string doubt(Clock::time_point now = Clock::now()) const {
    const std::lock_guard lock(mutex_);
    return !revocation_.empty() || now < until_
               ? revocation_
               : "this node reaches neither etcd nor its bucket, so other nodes may have taken its VMs over";
  }

 private:
  const std::optional<Clock::duration> term_;
  mutable std::mutex mutex_;
  Clock::time_point until_;
  std::string revocation_;
};

}  // namespace ramet::storage
