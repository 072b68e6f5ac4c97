// An administrator's calls, for the whole cluster.
#include "ramet/cluster/moving/forgetting.h"
#include "ramet/cluster/routing/routing.h"

namespace ramet {
namespace {

using Admin = api::Admin::Client;

Async<void> require_nothing_held(Routing& routing, std::string tenant) {
  for (const auto& entry : routing.peers.members.all()) {
    if (!routing.peers.members.is_drained(entry.first)) {
      routing.peers.members.require_reachable(entry.first);
    }
  }
  const Holdings elsewhere = co_await routing.backend.runtime.host().holdings_elsewhere(tenant);
  if (elsewhere->getVms() + elsewhere->getOthers() > 0) {
    fail(ErrorCode::WRONG_STATE, "tenant ", tenant, " still has VMs (", elsewhere->getVms(),
         "), or snapshots or repositories (", elsewhere->getOthers(),
         "), on other nodes; delete those first");
  }
}

Async<void> mark_draining(Routing& routing, std::string node, bool draining) {
  const int64_t revision = co_await routing.peers.directory.set_standing(
      node, draining ? Directory::Standing::kDraining : Directory::Standing::kServing);
  co_await routing.peers.publisher.share(revision);
}

// The other nodes go on when one fails. A drained node that has been ended has nothing to send.
Async<void> sync_all(Routing& routing, bool thorough) {
  Members& members = routing.peers.members;
  std::map<std::string, kj::Promise<std::optional<Failure>>> answers;
  for (const auto& entry : members.all()) {
    if (const std::string& node = entry.first; members.is_reachable(node) || !members.is_drained(node)) {
      answers.emplace(node, failure_in(kj::evalNow([&] {
                        auto request = members.peer(node).syncRequest();
                        request.setThorough(thorough);
                        return done(request.send());
                      })));
    }
  }
  std::optional<Failure> first;
  for (auto& answer : answers) {
    const std::optional<Failure> failure = co_await kj::mv(answer.second);
    if (failure && !first) {
      const bool names_node = failure->message.find(answer.first) != std::string::npos;
      first = Failure{failure->code, concat(names_node ? "" : answer.first + ": ", failure->message)};
    }
  }
  if (first) {
    fail(first->code, first->message);
  }
}

class RoutedAdmin final : public AnnotatedServer<api::Admin> {
 public:
  RoutedAdmin(Routing& routing, Rights rights)
      : routing_(routing), rights_(std::move(rights)), own_(serve_admin(routing.backend, rights_)) {}

 private:
  std::optional<kj::Promise<void>> answer_any(const Method& method, AnyCall call) override {
    return method.route == Route::HERE ? std::optional(forward(call, own_, method)) : std::nullopt;
  }

  kj::Promise<void> putTenant(PutTenantContext context) override {
    return change(context, &Admin::putTenantRequest);
  }

  kj::Promise<void> updateTenant(UpdateTenantContext context) override {
    return change(context, &Admin::updateTenantRequest);
  }

  kj::Promise<void> deleteTenant(DeleteTenantContext context) override {
    const std::string name = routing_.backend.catalog.tenant(view(context.getParams().getName()))->getName();
    return require_nothing_held(routing_, name).then([this, context] {
      return change(context, &Admin::deleteTenantRequest);
    });
  }

  kj::Promise<void> actAs(ActAsContext context) override {
    const auto tenant = routing_.backend.catalog.tenant(view(context.getParams().getName()));
    context.getResults().setTenant(route_tenant(routing_, rights_.acting_as(tenant->getName())));
    return kj::READY_NOW;
  }

  kj::Promise<void> listNodes(ListNodesContext context) override {
    const Members& members = routing_.peers.members;
    auto list = context.getResults().initNodes(members.all().size());
    unsigned index = 0;
    for (const auto& [id, record] : members.all()) {
      auto node = list[index++];
      node.setId(id);
      node.setAddress(record->getAddress());
      node.setDraining(record->getDraining());
      node.setDrained(members.is_drained(id));
      node.setReachesEtcd(members.has_lease(id));
      if (const auto heartbeat = members.heartbeat(id)) {
        node.setReachable(true);
        node.setInfo(**heartbeat);
        node.getInfo().disownDrain();
        if (record->getDraining() && (*heartbeat)->hasDrain()) {
          node.setDrain((*heartbeat)->getDrain());
        }
      }
    }
    return kj::READY_NOW;
  }

  kj::Promise<void> getNode(GetNodeContext context) override {
    context.getResults().setNode(
        routing_.tenant_on(context.getParams().getId()).getNodeRequest().send().getNode());
    return kj::READY_NOW;
  }

  kj::Promise<void> migrate(MigrateContext context) override {
    const auto params = context.getParams();
    if (params.getNode().size() > 0) {
      routing_.peers.members.require_reachable(params.getNode());
    }
    const VmId vm = rights_.vm_in_scope(routing_.backend.catalog, view(params.getVm()));
    return at_owner(vm, [context, params, vm](peer::Peer::Client owner) {
      auto request = owner.migrateRequest();
      request.setVm(vm.str());
      request.setTarget(params.getNode());
      if (params.hasWatcher()) {
        request.setWatcher(params.getWatcher());
      }
      return request.send().then([context = context](auto response) mutable {
        context.getResults().setInfo(response.getInfo());
        context.getResults().setProgress(response.getProgress());
      });
    });
  }

  kj::Promise<void> cancelMigration(CancelMigrationContext context) override {
    const VmId vm = rights_.vm_in_scope(routing_.backend.catalog, view(context.getParams().getVm()));
    return at_owner(vm, [vm](peer::Peer::Client owner) {
      auto request = owner.cancelMigrationRequest();
      request.setVm(vm.str());
      return done(request.send());
    });
  }

  kj::Promise<void> drain(DrainContext context) override {
    const std::string node = context.getParams().getNode();
    routing_.peers.members.require_reachable(node);
    if (std::ranges::all_of(routing_.peers.members.reachable(), [&](const auto& each) {
          return each == node || routing_.peers.members.is_draining(each);
        })) {
      fail(ErrorCode::NO_CAPACITY, "no other node is reachable and takes VMs");
    }
    return mark_draining(routing_, node, true).then([this, context, node]() mutable {
      auto request = routing_.peers.members.peer(node).drainRequest();
      if (context.getParams().hasWatcher()) {
        request.setWatcher(context.getParams().getWatcher());
      }
      return request.send().then(
          [context](auto response) mutable { context.getResults().setProgress(response.getProgress()); });
    });
  }

  kj::Promise<void> undrain(UndrainContext context) override {
    return mark_draining(routing_, context.getParams().getNode(), false);
  }

  kj::Promise<void> removeNode(RemoveNodeContext context) override {
    using Things = std::vector<Message<api::Rescued>>;
    static constexpr size_t kMaxReported = 10'000;
    auto forgetting =
        forget_node(routing_.moving, context.getParams().getNode(), context.getParams().getContents());
    return routing_.peers.tasks.to_its_end<Things>(kj::mv(forgetting)).then([context](Things things) mutable {
      context.getResults().setCount(things.size());
      things.resize(std::min(things.size(), kMaxReported));
      fill_structs(context.getResults().initThings(things.size()), things);
    });
  }

  kj::Promise<void> sync(SyncContext context) override {
    return sync_all(routing_, context.getParams().getThorough());
  }

  template <typename Context, typename MakeRequest>
  kj::Promise<void> change(Context context, MakeRequest method) {
    routing_.peers.mirror.require_etcd();
    return forward(context, own_, method).then([this]() -> kj::Promise<void> {
      return routing_.peers.publisher.publish(routing_.peers.self());
    });
  }

  kj::Promise<void> at_owner(const VmId& vm,
                             const std::function<kj::Promise<void>(peer::Peer::Client)>& call) {
    return routing_.locator.at_owner(
        last_seen(vm.str()),
        [this, call](const std::string& node) { return call(routing_.peers.members.peer(node)); },
        Locator::Room::kStay);
  }

  Routing& routing_;
  Rights rights_;
  Admin own_;
};

}  // namespace

api::Admin::Client route_admin(Routing& routing, Rights rights) {
  return kj::heap<RoutedAdmin>(routing, std::move(rights));
}

}  // namespace ramet
