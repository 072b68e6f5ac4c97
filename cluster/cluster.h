#pragma once

#include <algorithm>
#include <numeric>

#include "ramet/api/rpc/tenant_server.h"
#include "ramet/cluster/moving/handovers.h"
#include "ramet/cluster/moving/migrations.h"
#include "ramet/cluster/moving/placement.h"
#include "ramet/cluster/peers/directory.h"
#include "ramet/cluster/peers/members.h"
#include "ramet/cluster/peers/registrar.h"
#include "ramet/cluster/routing/key_holds.h"
#include "ramet/cluster/routing/locator.h"
#include "ramet/cluster/routing/relays.h"

namespace ramet {

// A node's part in its cluster. It is for the I/O thread. peers/ keeps it in touch with etcd and the other
// nodes, routing/ serves the API for the whole cluster, and moving/ takes things from one node to another.
class Cluster final : public ClusterHooks {
 public:
  Cluster(Backend& node, const ClusterSettings& settings);
  Cluster(const Cluster&) = delete;
  ~Cluster() = default;

  // Resolves when the node can serve, which doesn't take etcd unless it has yet to join.
  Async<void> start();

  // Closes all connections. Let their calls unwind before destroying this.
  void stop();

  // For work that goes on if its caller is gone. It ends only with stop().
  void run(kj::Promise<void> task);
  template <typename Value>
  kj::Promise<Value> to_its_end(kj::Promise<Value> work) {
    auto shared = stopping_.wrap(kj::mv(work)).fork();
    if constexpr (std::is_void_v<Value>) {
      run(shared.addBranch());
    } else {
      run(done(shared.addBranch()));
    }
    return shared.addBranch();
  }

  // Resolves when etcd has what this node has changed so far, and the other nodes have their copies.
  // Those that can't be told now catch up when they reach etcd again. The last one yields them.
  Async<void> publish(std::string node);
  Async<void> share(int64_t revision);
  Async<std::vector<std::string>> publish_and_count(std::string node);

  // A node's own part of the API.
  api::Tenant::Client tenant_on(const std::string& node, const Rights& rights = Rights());

  kj::Promise<Holdings> holdings(const std::string& tenant) override;
  kj::Promise<void> claim_name(std::string_view kind, const std::string& tenant,
                               const std::string& name) override;

  [[nodiscard]] const std::string& self() const { return catalog.node_id(); }

  Backend& backend;
  Runtime& runtime;
  storage::Catalog& catalog;
  kj::Timer& timer;
  const Deadlines& deadlines;
  MutualTls tls;
  Etcd etcd;
  Mirror mirror;
  Registrar registrar;
  Directory directory;
  EtcdLedger ledger;
  Members members;
  Relays relays;
  Handovers handovers;
  KeyHolds key_holds;
  Locator locator;
  Placement placement;
  Migrations migrations;

 private:
  // Yields the nodes that have not caught up.
  Async<std::vector<std::string>> have_all_catch_up(int64_t revision);

  size_t endpoints_;
  int64_t shared_revision_ = 0;
  std::map<std::pair<std::string, std::string>, Holdings> last_holdings_;  // By tenant and node.
  bool is_stopping_ = false;
  kj::Canceler stopping_;
  std::optional<kj::TaskSet> tasks_;
};

// Yields what each node answers, or else what `absent` does for one that is unreachable.
template <typename Value>
kj::Promise<kj::Array<Value>> ask_each(Cluster& cluster,
                                       const std::function<kj::Promise<Value>(const std::string&)>& ask,
                                       const std::function<kj::Promise<Value>(const std::string&)>& absent) {
  auto answers = kj::heapArrayBuilder<kj::Promise<Value>>(cluster.members.all().size());
  for (const auto& entry : cluster.members.all()) {
    answers.add(kj::evalNow([&] {
                  return ask(entry.first);
                }).catch_([absent, node = entry.first](kj::Exception&& failure) -> kj::Promise<Value> {
      return to_failure(failure).code == ErrorCode::UNAVAILABLE ? absent(node) : kj::mv(failure);
    }));
  }
  return kj::joinPromises(answers.finish());
}

}  // namespace ramet
