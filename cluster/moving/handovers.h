// This node's side of the hand-overs that it takes part in.
#pragma once

#include "ramet/actors/node/runtime.h"
#include "ramet/cluster/moving/relays.h"
#include "ramet/cluster/peers/peers.h"

namespace ramet {

class Handovers {
 public:
  Handovers(Backend& backend, Peers& peers, Relays& relays)
      : backend_(backend), peers_(peers), relays_(relays), ledger_(peers.etcd, peers.mirror) {}

  // These three are for the source. The first makes a hand-over of a thing that this node has.
  [[nodiscard]] Handover of(const std::string& thing, const std::string& target) const;
  Party own_party(const std::string& handover, std::function<kj::Promise<void>()> prepare);

  kj::Promise<void> run(const Handover& handover, const std::vector<Party>& parties,
                        std::function<kj::Promise<void>()> approve = nullptr) {
    return hand_over(ledger_, handover, parties, std::move(approve));
  }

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

  Backend& backend_;
  Peers& peers_;
  Relays& relays_;
  EtcdLedger ledger_;
};

}  // namespace ramet
