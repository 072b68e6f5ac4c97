// Keeps the names of VMs that are being made from being given out again, by this node or by another. It is
// for the I/O thread.
#pragma once

#include <set>

#include "ramet/actors/core/cluster_hooks.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/storage/catalog/catalog.h"

namespace ramet {

class VmNames {
 public:
  using Names = std::vector<std::string>;

  // `cluster` is null while the node is in none.
  VmNames(const storage::Catalog& catalog, ClusterHooks* const& cluster)
      : catalog_(catalog), cluster_(cluster) {}

  // Claims all of them, or none. Fails with `alreadyExists`.
  Async<void> claim(std::string tenant, Names names);

  // One of these follows each claim that has succeeded: the first if the VMs are recorded. The second never
  // fails.
  void let_go(const std::string& tenant, const Names& names);
  kj::Promise<void> give_up(const std::string& tenant, const Names& names);

 private:
  const storage::Catalog& catalog_;
  ClusterHooks* const& cluster_;
  std::set<std::pair<std::string, std::string>> claimed_;  // With their tenants.
};

}  // namespace ramet
