#include "ramet/cluster/cluster.h"

#include "ramet/cluster/moving/transfer_receiver.h"
#include "ramet/cluster/routing/routed.h"

namespace ramet {

Cluster::Cluster(Backend& node, const ClusterSettings& settings)
    : backend(node),
      runtime(node.runtime),
      catalog(node.catalog()),
      timer(node.timer),
      deadlines(runtime.services().settings.deadlines),
      tls(runtime.hypervisor().io(), settings),
      etcd(tls, timer, settings.etcd, deadlines.peer),
      mirror(runtime, etcd, settings.advertise),
      registrar(runtime, etcd, mirror),
      directory(etcd, mirror, self()),
      ledger(etcd, mirror),
      members(runtime, tls, mirror, settings.listen.value()),
      relays(*this),
      handovers(*this),
      key_holds(*this),
      locator(*this),
      placement(*this),
      migrations(*this),
      endpoints_(settings.etcd.size()),
      tasks_(std::in_place, ignore_failures()) {}

Async<void> Cluster::start() {
  runtime.hypervisor().join_cluster(this);
  route_repositories(*this);
  run(mirror.run());
  co_await mirror.when_tried(endpoints_);
  run(registrar.run());
  members.refresh();
  run(members.run(serve_peer(*this), [this] { return serve_transfer_receiver(*this); }));
  for (const storage::PreparedHandover& handover : catalog.handovers()) {
    handovers.settle_later(handover->getId());
  }
  auto meeting = members.when_met().exclusiveJoin(timer.afterDelay(to_kj(deadlines.peer)));
  co_await kj::mv(meeting);
  auto publishing = failure_in(publish(self()));
  co_await kj::mv(publishing);
}

void Cluster::stop() {
  is_stopping_ = true;
  runtime.hypervisor().join_cluster(nullptr);
  backend.git_server.route_with(nullptr);
  backend.repositories.resolve_elsewhere_with(nullptr);
  stopping_.cancel(to_exception({ErrorCode::UNAVAILABLE, "the node is stopping"}));
  relays.close();
  tasks_.reset();
}

void Cluster::run(kj::Promise<void> task) {
  if (tasks_ && !is_stopping_) {
    tasks_->add(kj::mv(task));
  }
}

Async<void> Cluster::publish(std::string node) {
  auto request = members.peer(node).publishRequest();
  const auto response = co_await request.send();
  co_await share(response.getRevision());
}

Async<void> Cluster::share(int64_t revision) {
  if (revision <= shared_revision_) {
    co_return;
  }
  co_await have_all_catch_up(revision);
  shared_revision_ = std::max(shared_revision_, revision);
}

Async<std::vector<std::string>> Cluster::publish_and_count(std::string node) {
  auto request = members.peer(node).publishRequest();
  const auto response = co_await request.send();
  co_return co_await have_all_catch_up(response.getRevision());
}

Async<std::vector<std::string>> Cluster::have_all_catch_up(int64_t revision) {
  std::map<std::string, kj::Promise<std::optional<Failure>>> answers;
  for (const auto& entry : members.all()) {
    answers.emplace(entry.first, failure_in(kj::evalNow([&] {
                      auto request = members.peer(entry.first).catchUpRequest();
                      request.setRevision(revision);
                      return done(request.send());
                    })));
  }
  std::vector<std::string> missed;
  for (auto& entry : answers) {
    const std::optional<Failure> failure = co_await kj::mv(entry.second);
    if (failure) {
      missed.push_back(entry.first);
    }
  }
  co_return missed;
}

api::Tenant::Client Cluster::tenant_on(const std::string& node, const Rights& rights) {
  auto request = members.peer(node).tenantRequest();
  request.setToken(rights.token());
  if (rights.token().getScope().isAdmin() && !rights.is_admin()) {
    request.setActsAs(rights.tenant());
  }
  return request.send().getTenant();
}

kj::Promise<Holdings> Cluster::holdings(const std::string& tenant) {
  const auto ask = [this, tenant](const std::string& node) -> kj::Promise<Holdings> {
    if (node == self()) {
      return Holdings();
    }
    auto request = members.peer(node).holdingsRequest();
    request.setTenant(tenant);
    return request.send().then([this, tenant, node](auto response) {
      Holdings held(response.getHoldings());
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
    return kj::Promise<Holdings>(
        last == last_holdings_.end() || members.is_drained(node) ? Holdings() : Holdings(last->second));
  };
  return stopping_.wrap(ask_each<Holdings>(*this, ask, recall).then([](kj::Array<Holdings> all) {
    return std::accumulate(all.begin(), all.end(), Holdings());
  }));
}

kj::Promise<void> Cluster::claim_name(std::string_view kind, const std::string& tenant,
                                      const std::string& name) {
  return stopping_.wrap<void>(directory.claim_name(std::string(kind), tenant, name));
}

}  // namespace ramet
