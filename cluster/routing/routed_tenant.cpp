#include <boost/algorithm/string/join.hpp>

#include "ramet/cluster/routing/merged.h"
#include "ramet/cluster/routing/routed.h"

namespace ramet {
namespace {

using Tenant = api::Tenant::Client;
using Location = Locator::Location;

class RoutedImport final : public api::Import::Server {
 public:
  RoutedImport(Cluster& cluster, Rights rights, std::string node, api::Import::Client import,
               peer::Hold::Client hold)
      : cluster_(cluster),
        rights_(std::move(rights)),
        node_(std::move(node)),
        import_(kj::mv(import)),
        hold_(kj::mv(hold)) {}

 private:
  kj::Promise<void> wait(WaitContext context) override {
    allow_cancellation(context);
    auto imported = forward(context, import_, &api::Import::Client::waitRequest).attach(kj::mv(hold_));
    return imported.then([this, context]() mutable {
      auto results = context.getResults();
      const auto what = results.asReader().getImported();
      if (what.isVm()) {
        results.setVm(route_vm(cluster_, rights_, what.getVm()));
      } else {
        results.setSnapshot(route_snapshot(cluster_, what.getSnapshot().getId(), node_));
      }
      // After a repeated key, it may be gone.
      const std::string id = what.isVm() ? what.getVm().getId() : what.getSnapshot().getId();
      return try_to_publish(cluster_, node_).then([this, id] {
        return done<Location>(cluster_.locator.locate(id, rights_.tenant()));
      });
    });
  }

  Cluster& cluster_;
  Rights rights_;
  std::string node_;
  api::Import::Client import_;
  peer::Hold::Client hold_;
};

class RoutedTenant final : public api::Tenant::Server {
 public:
  RoutedTenant(Cluster& cluster, Rights rights)
      : cluster_(cluster), rights_(std::move(rights)), own_(serve_tenant(cluster.backend, rights_)) {}

 private:
  kj::Promise<void> create(CreateContext context) override {
    allow_cancellation(context);
    const auto params = context.getParams();
    auto placed = place_vm(cluster_, rights_, Message<api::VmSpec>(params.getSpec()),
                           std::string(view(params.getIdempotencyKey())),
                           params.hasOutput() ? OptionalSink(params.getOutput()) : std::nullopt);
    return placed.then([this, context](const Message<api::VmInfo>& info) mutable {
      context.getResults().setVm(route_vm(cluster_, rights_, *info));
      context.getResults().setInfo(*info);
    });
  }

  kj::Promise<void> getVm(GetVmContext context) override {
    allow_cancellation(context);
    const std::string id = rights_.vm_in_scope(view(context.getParams().getId())).str();
    return cluster_.locator.locate(id, rights_.visible_tenant())
        .then([this, context, id](const Location& location) mutable {
          context.getResults().setVm(route_vm(cluster_, rights_, id, location.tenant, location.node));
        });
  }

  kj::Promise<void> getSnapshot(GetSnapshotContext context) override {
    allow_cancellation(context);
    const std::string id =
        cluster_.catalog.snapshot_id(rights_.tenant(), view(context.getParams().getIdOrName())).str();
    return cluster_.locator.locate(id, rights_.visible_tenant())
        .then([this, context, id](const Location& location) mutable {
          context.getResults().setSnapshot(route_snapshot(cluster_, id, location.node));
        });
  }

  kj::Promise<void> getRepository(GetRepositoryContext context) override {
    const auto record = rights_.repository(cluster_.catalog, view(context.getParams().getIdOrName()));
    context.getResults().setRepository(route_repository(cluster_, record->getInfo().getId(), ""));
    return kj::READY_NOW;
  }

  kj::Promise<void> listVms(ListVmsContext context) override {
    return list_everywhere(cluster_, rights_, context);
  }
  kj::Promise<void> listSnapshots(ListSnapshotsContext context) override {
    return list_everywhere(cluster_, rights_, context);
  }
  kj::Promise<void> listRepositories(ListRepositoriesContext context) override {
    return list_everywhere(cluster_, rights_, context);
  }
  kj::Promise<void> usage(UsageContext context) override {
    return list_everywhere(cluster_, rights_, context);
  }
  kj::Promise<void> subscribe(SubscribeContext context) override {
    return subscribe_everywhere(cluster_, rights_, context);
  }

  kj::Promise<void> getNode(GetNodeContext context) override {
    return here(context, &Tenant::getNodeRequest);
  }
  kj::Promise<void> info(InfoContext context) override { return here(context, &Tenant::infoRequest); }
  kj::Promise<void> listTokens(ListTokensContext context) override {
    return here(context, &Tenant::listTokensRequest);
  }

  kj::Promise<void> getAdmin(GetAdminContext context) override {
    rights_.require_admin();
    context.getResults().setAdmin(route_admin(cluster_, rights_));
    return kj::READY_NOW;
  }

  kj::Promise<void> beginImport(BeginImportContext context) override {
    allow_cancellation(context);
    cluster_.mirror.require_etcd();
    const std::string node = cluster_.placement.candidates().front();
    kj::Promise<peer::Hold::Client> held = peer::Hold::Client(nullptr);
    if (const auto key = context.getParams().getIdempotencyKey(); key.size() > 0) {
      auto request = cluster_.members.peer(node).holdKeyRequest();
      request.setTenant(rights_.tenant());
      request.setKey(key);
      held = request.send().then([](auto response) { return response.getHold(); });
    }
    return held.then([this, context, node](peer::Hold::Client hold) {
      return forward(context, cluster_.tenant_on(node, rights_), &Tenant::beginImportRequest)
          .then([this, context = context, node, hold]() mutable {
            auto results = context.getResults();
            results.setImport(kj::heap<RoutedImport>(cluster_, rights_, node, results.getImport(), hold));
          });
    });
  }

  // A token for one thing is made at that thing's node, so that it ends with it.
  kj::Promise<void> createToken(CreateTokenContext context) override {
    allow_cancellation(context);
    const Locator::Attempt make = [this, context](const std::string& node) {
      cluster_.members.require_lease(node);
      return forward(context, cluster_.tenant_on(node, rights_), &Tenant::createTokenRequest)
          .then([this, node] { return try_to_publish(cluster_, node); });
    };
    const auto scope = context.getParams().getScope();
    if (!scope.isVm() && !scope.isRepository()) {
      return make(cluster_.self());
    }
    const std::string id =
        scope.isVm() ? VmId(scope.getVm()).str()
                     : std::string(rights_.repository(cluster_.catalog, view(scope.getRepository().getId()))
                                       ->getInfo()
                                       .getId());
    return cluster_.locator.locate(id, rights_.visible_tenant())
        .then([this, id, make](const Location& location) -> kj::Promise<void> {
          return cluster_.locator.at_owner(last_seen(id, location.node), make, Locator::Room::kStay);
        });
  }

  kj::Promise<void> revokeToken(RevokeTokenContext context) override {
    cluster_.mirror.require_etcd();
    return here(context, &Tenant::revokeTokenRequest)
        .then([this]() -> kj::Promise<std::vector<std::string>> {
          return cluster_.publish_and_count(cluster_.self());
        })
        .then([](const std::vector<std::string>& missed) {
          if (!missed.empty()) {
            fail(ErrorCode::UNAVAILABLE,
                 "the token is revoked, but these nodes were not told, and honour it until they reach etcd "
                 "again: ",
                 boost::join(missed, ", "));
          }
        });
  }

  // A fork is made where its origin is.
  kj::Promise<void> createRepository(CreateRepositoryContext context) override {
    allow_cancellation(context);
    const auto params = context.getParams();
    const Locator::Attempt make = [this, context, key = std::string(view(params.getIdempotencyKey()))](
                                      const std::string& node) -> kj::Promise<void> {
      return make_on(cluster_, node, rights_.tenant(), key, [this, context, node](bool /*is_answered*/) {
        return forward(context, cluster_.tenant_on(node, rights_), &Tenant::createRepositoryRequest)
            .then([this, context = context, node]() mutable {
              auto results = context.getResults();
              results.setRepository(route_repository(cluster_, results.asReader().getInfo().getId(), node));
              results.setInfo(*cluster_.backend.repositories.with_url(results.getInfo()));
            });
      });
    };
    const auto origin =
        params.getOrigin().isFork()
            ? cluster_.catalog.find_repository(rights_.tenant(), view(params.getOrigin().getFork()))
            : std::nullopt;
    if (origin) {
      return cluster_.locator.at_owner(last_seen((*origin)->getInfo().getId()), make);
    }
    // A retry goes to the node that has claimed the name.
    return make(cluster_.placement
                    .candidates(params.getName().size() > 0 ? rights_.tenant() + params.getName().cStr()
                                                            : random_hex(8))
                    .front());
  }

  kj::Promise<void> clearCache(ClearCacheContext context) override {
    allow_cancellation(context);
    auto cleared = ask_each<uint64_t>(
        cluster_,
        [this](const std::string& node) {
          return cluster_.tenant_on(node, rights_).clearCacheRequest().send().then([](auto response) {
            return response.getSteps();
          });
        },
        [](const std::string& node) -> kj::Promise<uint64_t> {
          fail(ErrorCode::UNAVAILABLE, node, " is unreachable, and keeps its cached steps");
        });
    return cleared.then([context](kj::Array<uint64_t> steps) mutable {
      context.getResults().setSteps(std::accumulate(steps.begin(), steps.end(), uint64_t{0}));
    });
  }

  template <typename Context, typename Method>
  kj::Promise<void> here(Context context, Method method) {
    allow_cancellation(context);
    return forward(context, own_, method);
  }

  Cluster& cluster_;
  Rights rights_;
  Tenant own_;
};

}  // namespace

api::Tenant::Client route_tenant(Cluster& cluster, Rights rights) {
  return kj::heap<RoutedTenant>(cluster, std::move(rights));
}

}  // namespace ramet
