// How a change that spans nodes happens on all of them or on none. It is a two-phase commit whose verdict
// lies in etcd, so no node waits for another's return:
//
//   1. The source opens the hand-over in the ledger.
//   2. Each node prepares, durably, the source first. What is in a hand-over neither runs nor changes.
//   3. The source commits, which works only while the hand-over is open.
//   4. Each node carries out the verdict. One that isn't told it closes the hand-over, and so learns it.
//
// Nothing here knows etcd, the disk or the network, so that tests can run it under any schedule.
#pragma once

#include <string>
#include <vector>

#include "ramet/schema/records.capnp.h"
#include "ramet/schema/rpc/async.h"

namespace ramet {

using records::Verdict;

struct Handover {
  std::string id;
  std::vector<std::string> nodes;  // The source first.
  std::string thing{};             // What goes from the first node to the last, if anything.
  std::string listing{};           // Its new one.
};

// Each is atomic. One that has failed may take effect at any later time.
class Ledger {
 public:
  virtual kj::Promise<void> open(const std::string& id) = 0;
  virtual kj::Promise<bool> is_open(const std::string& id) = 0;
  virtual kj::Promise<bool> commit(const Handover& handover) = 0;

  // Aborts it, unless it is committed. A verdict can be read until this node forgets it.
  virtual kj::Promise<Verdict> close(const std::string& id, const std::string& node) = 0;
  virtual kj::Promise<void> forget(const std::string& id, const std::string& node) = 0;

 protected:
  ~Ledger() = default;
};

// A node, as the source sees it.
struct Party {
  std::function<kj::Promise<void>()> prepare;

  // Without a verdict, or if this fails, the node must find it out by itself.
  std::function<kj::Promise<void>(std::optional<Verdict>)> tell;
};

// On the source. `parties` are in the order of the nodes, and `approve` has the last word before the commit.
// Fails unless it is committed. Must not be dropped while its node runs.
Async<void> hand_over(Ledger& ledger, Handover handover, std::vector<Party> parties,
                      std::function<kj::Promise<void>()> approve = nullptr);

// A node, as it sees itself.
struct Site {
  std::string node;
  std::function<kj::Promise<void>(Verdict)> carry_out;  // Does nothing once the prepared hand-over is gone.
  std::function<kj::Promise<void>()> pause;
};

// On a node that has prepared. Tries until it has succeeded.
Async<void> settle(Ledger& ledger, std::string id, Site site, std::optional<Verdict> verdict);

}  // namespace ramet
