// A node's part in taking over a forgotten node's things from the bucket. forgetting.h has the steps.
#pragma once

#include "ramet/cluster/moving/moving.h"
#include "ramet/storage/bucket/rescue.h"

namespace ramet {

// In one call to a peer.
constexpr size_t kThingsAtOnce = 256;

// Damage fails the work, unless it is skipped. It is then logged.
storage::DamagePolicy damage_policy(const Services& services, bool skips);

// As `Peer.rescue`.
Async<std::vector<std::string>> rescue_orphans(Moving& moving, Message<peer::Peer::RescueParams> request);

// As `Peer.awaitSent`, here or on another node.
Async<std::vector<std::string>> await_sent_here(Moving& moving, std::vector<std::string> things);
Async<std::set<std::string>> await_sent(Moving& moving, std::string node, std::vector<std::string> things);

// The owners in etcd, by thing.
Async<std::map<std::string, std::string>> owners_of(Moving& moving, std::vector<std::string> things);

}  // namespace ramet
