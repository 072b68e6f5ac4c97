// Decides which node gets a VM, a snapshot or a repository.
#pragma once

#include <map>

#include "ramet/cluster/peers/peers.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/storage/catalog/catalog_reader.h"

namespace ramet {

using Need = Message<peer::Need>;

// What a VM needs where it is to go, and one that starts from this snapshot.
Need need_of(const storage::CatalogReader& catalog, records::Vm::Reader vm);
Need need_of(const storage::CatalogReader& catalog, const SnapshotId& snapshot);

// Chooses among the nodes that are reachable, reach etcd, and are not being drained.
// What this node would have to receive or fetch.
uint64_t missing_bytes(const storage::CatalogReader& catalog, peer::Need::Reader need);

class Placement {
 public:
  // So many are asked or tried for one request, which keeps a refusal quick.
  static constexpr size_t kMaxCandidates = 16;

  struct Offer {
    std::string node;
    uint32_t room = 0;
    uint64_t missing_bytes = 0;
  };

  Placement(Runtime& runtime, Peers& peers) : runtime_(runtime), peers_(peers) {}

  // By their heartbeats, the one with the most free memory first. Requests with the same `affinity` begin
  // with the same node. Throws `noCapacity` if there is none.
  [[nodiscard]] std::vector<std::string> candidates(std::string_view affinity = "") const;

  // Until the node's next heartbeat, which has it.
  void note_placed(const std::string& node, uint64_t memory_bytes);

  // Of the nodes that can take at least one, but for `except`. The one that lacks the least comes first.
  // Throws `noCapacity` or `incompatible` if there is none.
  Async<std::vector<Offer>> offers(Need need, std::string except);

  Async<Offer> offer_of(std::string node, Need need);
  Async<Offer> own_offer(Need need);

 private:
  struct Recent {
    Message<api::NodeInfo> since;
    uint64_t memory_bytes = 0;
  };

  [[nodiscard]] uint64_t recent_bytes(const std::string& node, const Message<api::NodeInfo>& heartbeat) const;

  Runtime& runtime_;
  Peers& peers_;
  std::map<std::string, Recent> recent_;
};

}  // namespace ramet
