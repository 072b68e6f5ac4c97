// What etcd knows of where things are, and who may give out a name.
#pragma once

#include "ramet/cluster/peers/mirror.h"
#include "ramet/cluster/peers/two_phase_commit.h"

namespace ramet {

class Directory {
 public:
  using Listing = Message<records::Listing>;

  struct Page {
    std::vector<Listing> listings;
    std::string next_cursor;
  };

  Directory(Etcd& etcd, Mirror& mirror, std::string node)
      : etcd_(etcd), mirror_(mirror), node_(std::move(node)) {}

  // Empty if it has none.
  kj::Promise<std::string> owner(const std::string& thing);
  kj::Promise<std::optional<Listing>> listing(const std::string& node, const std::string& thing);

  // Of the things whose ids have this prefix, or of all.
  Async<Page> listings(std::string node, std::string kind, std::string cursor, size_t limit);

  // As ClusterHooks has them.
  Async<void> claim_names(std::string kind, std::string tenant, std::vector<std::string> names);
  Async<void> release_names(std::string kind, std::string tenant, std::vector<std::string> names);

  // Yields the revision. The last two are only for a node that is draining, so they never undo an undrain.
  enum class Standing { kServing, kDraining, kDrained, kStillDraining };
  Async<int64_t> set_standing(std::string node, Standing standing);

  // From now on, the node gets no lease. False if it has one.
  Async<bool> begin_to_forget(std::string node);

  // Makes this node the owner of a forgotten node's thing. False if its owner is no longer the one that is
  // given.
  kj::Promise<bool> take_over(const std::string& thing, const std::string& owner);

  // With all that it holds.
  Async<int64_t> remove(std::string node);

 private:
  Async<void> claim_name(std::string kind, std::string tenant, std::string name, int64_t lease);

  Etcd& etcd_;
  Mirror& mirror_;
  std::string node_;
};

class EtcdLedger final : public Ledger {
 public:
  EtcdLedger(Etcd& etcd, Mirror& mirror) : etcd_(etcd), mirror_(mirror) {}

  kj::Promise<void> open(const std::string& id) override;
  kj::Promise<bool> is_open(const std::string& id) override;
  kj::Promise<bool> commit(const Handover& handover) override;
  kj::Promise<Verdict> close(const std::string& id, const std::string& node) override;
  kj::Promise<void> forget(const std::string& id, const std::string& node) override;

 private:
  Etcd& etcd_;
  Mirror& mirror_;
};

}  // namespace ramet
