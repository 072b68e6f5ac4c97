#include "ramet/cluster/cluster.h"

#include <numeric>

#include "ramet/cluster/moving/bucket_duties.h"
#include "ramet/cluster/moving/transfer_receiver.h"

namespace ramet {

Cluster::Cluster(Backend& backend, const ClusterSettings& settings)
    : backend_(backend),
      endpoints_(settings.etcd.size()),
      peers_(backend.runtime, settings),
      moving_(backend, peers_),
      migrations_(moving_),
      drain_(moving_, migrations_),
      routing_(moving_),
      keys_(backend.timer, peers_, moving_.handovers, routing_.locator) {}

Async<void> Cluster::start() {
  backend_.runtime.host().join_cluster(this);
  backend_.runtime.host().idempotency.share_through(&keys_);
  route_git(routing_);
  peers_.tasks.add(
      peers_.mirror.run([this]() -> kj::Promise<void> { return peers_.registrar.send_before_connecting(); }));
  peers_.tasks.add(do_bucket_duties(moving_));
  co_await peers_.mirror.when_tried(endpoints_);
  peers_.tasks.add(peers_.registrar.run());
  peers_.members.refresh();
  peers_.tasks.add(peers_.members.run(serve_peer(moving_, migrations_, drain_),
                                      [this] { return serve_transfer_receiver(moving_); }));
  for (const storage::PreparedHandover& handover : backend_.catalog.handovers()) {
    moving_.handovers.settle_later(handover->getId());
  }
  auto meeting =
      peers_.members.when_met().exclusiveJoin(backend_.timer.afterDelay(to_kj(backend_.deadlines.peer)));
  co_await kj::mv(meeting);
  auto publishing = peers_.publisher.try_to_publish(peers_.self());
  co_await kj::mv(publishing);
  peers_.tasks.add(drain_.run());
}

void Cluster::stop() {
  backend_.runtime.host().join_cluster(nullptr);
  backend_.runtime.host().idempotency.stop();
  backend_.git_server.route_with(nullptr);
  backend_.repositories.resolve_elsewhere_with(nullptr);
  peers_.tasks.refuse_more();
  routing_.followers.close();
  peers_.tasks.stop();
}

kj::Promise<Holdings> Cluster::holdings(const std::string& tenant) {
  const auto request =
      envelope("", Message<msg::CountHoldings>::build([&](auto root) { root.setTenant(tenant); }));
  const auto ask = [this, tenant, request](const std::string& node) -> kj::Promise<Holdings> {
    if (node == peers_.self()) {
      return Holdings();
    }
    return peers_.members.send(node, request).then([this, tenant, node](const Envelope& reply) {
      auto held = content_of<msg::Holdings>(reply);
      if (held->getVms() + held->getOthers() > 0) {
        last_holdings_[{tenant, node}] = held;
      } else {
        last_holdings_.erase({tenant, node});
      }
      return held;
    });
  };
  const auto recall = [this, tenant](const std::string& node) {
    const auto last = last_holdings_.find({tenant, node});
    return kj::Promise<Holdings>(last == last_holdings_.end() || peers_.members.is_drained(node)
                                     ? Holdings()
                                     : Holdings(last->second));
  };
  return peers_.tasks.until_stopped(
      peers_.members.ask_each<Holdings>(ask, recall).then([](kj::Array<Holdings> all) {
        return std::accumulate(all.begin(), all.end(), Holdings());
      }));
}

kj::Promise<void> Cluster::claim_names(std::string_view kind, const std::string& tenant,
                                       const std::vector<std::string>& names) {
  return peers_.tasks.until_stopped<void>(peers_.directory.claim_names(std::string(kind), tenant, names));
}

kj::Promise<void> Cluster::release_names(std::string_view kind, const std::string& tenant,
                                         const std::vector<std::string>& names) {
  return peers_.tasks.until_stopped<void>(peers_.directory.release_names(std::string(kind), tenant, names));
}

}  // namespace ramet
