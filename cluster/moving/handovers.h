#pragma once

#include "ramet/actors/core/runtime.h"
#include "ramet/cluster/moving/handover.h"

namespace ramet {

class Cluster;

// This node's side of the hand-overs that it takes part in.
class Handovers {
 public:
  explicit Handovers(Cluster& cluster) : cluster_(cluster) {}

  // Reserves room for the VMs that are to run, and records the prepared hand-over. `check` may refuse it in
  // the same commit.
  kj::Promise<void> give(const storage::PreparedHandover& handover,
                         std::function<void(const storage::CatalogReader&)> check = nullptr);

  // Yields the VMs that are here for it. If that fails, or there is no verdict, it goes on in the background.
  kj::Promise<Message<msg::VmPage>> settle(const std::string& id, std::optional<Verdict> verdict);
  void settle_later(const std::string& id) { std::ignore = settle(id, std::nullopt); }

  // Until a thing or a key is in no hand-over. Fails if that takes long.
  Async<void> when_settled(std::string subject);

 private:
  kj::Promise<Message<msg::VmPage>> carry_out(const std::string& id, Verdict verdict);

  Cluster& cluster_;
};

}  // namespace ramet
