// A snapshot on any node.
#include "ramet/cluster/routing/routed_thing.h"

namespace ramet {
namespace {

class RoutedSnapshot final : public RoutedThing<api::Snapshot> {
 public:
  using RoutedThing::RoutedThing;

 private:
  api::Snapshot::Client open_on(const std::string& node) override {
    auto request = routing_.tenant_on(node).getSnapshotRequest();
    request.setIdOrName(thing_->id);
    return request.send().getSnapshot();
  }
};

}  // namespace

api::Snapshot::Client route_snapshot(Routing& routing, const std::string& id, const std::string& node) {
  return kj::heap<RoutedSnapshot>(routing, last_seen(id, node));
}

}  // namespace ramet
