// A node's standing connection with etcd. It makes the node a member, keeps its lease alive, and keeps the
// catalog's copy of the shared keys. So members, tenants, tokens and names are known while etcd is down.
#pragma once

#include <set>

#include "ramet/actors/node/runtime.h"
#include "ramet/cluster/peers/etcd.h"

namespace ramet {

class Mirror {
 public:
  Mirror(Runtime& runtime, Etcd& etcd, std::string address);

  // Never ends. Whenever the node has to join, `register_things` runs before it counts as a member. While it
  // has a lease, it vouches for the node's standing in its bucket.
  using Registration = std::function<kj::Promise<void>()>;
  Async<void> run(Registration register_things);

  // Resolves when each endpoint has had its chance. Fails if the node has never joined, and can't now.
  Async<void> when_tried(size_t endpoints);

  [[nodiscard]] bool is_connected() const { return lease_ != 0; }
  void require_etcd() const;
  [[nodiscard]] int64_t lease() const;

  // Whether the node was a member before etcd lost its data, and may still bring its part back.
  [[nodiscard]] bool awaits(const std::string& node) const;
  [[nodiscard]] bool awaits_any() const { return !awaited_.empty(); }

  // Until the copy has this change of a shared key.
  Async<void> catch_up(int64_t revision);

  // Of the copy, or of the connection.
  kj::Promise<void> when_changed() { return changed_.wait(); }

 private:
  using Copy = std::map<std::string, std::string>;

  Async<void> connect_and_follow(const Registration& register_things);
  Async<int64_t> read_all(Copy& copy);
  Async<void> join(const Copy& copy);
  Async<void> announce(int64_t lease, bool has_joined);
  void vouch(std::chrono::steady_clock::time_point asked) const;
  kj::Promise<void> apply(std::vector<Etcd::Entry> changes, int64_t revision);
  Async<void> renew(int64_t lease);

  // Never ends. It drops the awaited keys that have not come back in time.
  Async<void> give_up_awaited();

  // Fails when the watch lags behind etcd for too long, as it does on a member that is cut off.
  Async<void> check_watch();
  Async<void> when_copy_has(int64_t revision);

  Runtime& runtime_;
  const storage::Catalog& catalog_;
  Etcd& etcd_;
  kj::Timer& timer_;
  std::string address_;
  int64_t lease_ = 0;
  int64_t revision_ = 0;
  size_t failures_ = 0;
  std::set<std::string> awaited_;  // The copy keeps these keys, although etcd lacks them.
  Failure last_failure_{ErrorCode::UNAVAILABLE, "etcd has not answered yet"};
  Condition changed_;
};

}  // namespace ramet
