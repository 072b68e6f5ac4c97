// Finds the node that has a VM, a snapshot or a repository: this one, the one that etcd names, or else
// whichever says so.
#pragma once

#include "ramet/cluster/moving/handovers.h"
#include "ramet/schema/id.h"
#include "ramet/schema/rpc/async.h"

namespace ramet {

class Locator {
 public:
  struct Location {
    std::string node;
    std::string tenant;
    std::optional<Message<records::Listing>> unreachable{};  // What etcd knows of it, if its node is.
  };

  // Asking all nodes finds what etcd is yet to be told of. A stranger's request doesn't get that, unless etcd
  // is down.
  enum class Search { kThorough, kQuick };

  // A thing, and where it was last.
  struct LastSeen {
    std::string id;
    std::string node{};
    Search search = Search::kThorough;
  };

  using Attempt = std::function<kj::Promise<void>(const std::string& node)>;

  Locator(const storage::Catalog& catalog, Peers& peers, Handovers& handovers)
      : catalog_(catalog), peers_(peers), handovers_(handovers) {}

  // Throws `notFound`, also for what is another tenant's than the one that is given, if any.
  Async<Location> locate(std::string id, std::string tenant = "", Search search = Search::kThorough);

  // What becomes of a VM that finds no room to wake.
  enum class Room { kMove, kStay };

  // Makes a call at the thing's node, and again wherever it has moved.
  Async<void> at_owner(std::shared_ptr<LastSeen> thing, Attempt attempt, Room room = Room::kMove);

 private:
  Async<std::optional<Location>> search_for(std::string id, Search search);
  Async<std::optional<Location>> ask(std::string node, std::string id);
  Async<std::optional<Location>> ask_all(std::string id, bool has_etcd);
  Async<bool> relocate(std::string node, std::string id);

  const storage::Catalog& catalog_;
  Peers& peers_;
  Handovers& handovers_;
};

inline std::shared_ptr<Locator::LastSeen> last_seen(std::string id, std::string node = "") {
  return std::make_shared<Locator::LastSeen>(Locator::LastSeen{std::move(id), std::move(node)});
}

}  // namespace ramet
