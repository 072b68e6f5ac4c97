// A tenant's calls, for the whole cluster.
#include <boost/algorithm/string/join.hpp>
#include <numeric>

#include "ramet/api/rpc/bulk_deletion.h"
#include "ramet/cluster/routing/creation.h"
#include "ramet/cluster/routing/merged_lists.h"

namespace ramet {
namespace {

using Tenant = api::Tenant::Client;
using Location = Locator::Location;

class RoutedImport final : public CancellableServer<api::Import> {
 public:
  RoutedImport(Routing& routing, Rights rights, std::string node, api::Import::Client import)
      : routing_(routing), rights_(std::move(rights)), node_(std::move(node)), import_(kj::mv(import)) {}

 private:
  kj::Promise<void> wait(WaitContext context) override {
    auto imported = forward(context, import_, &api::Import::Client::waitRequest);
    return imported.then([this, context]() mutable {
      auto results = context.getResults();
      const auto what = results.asReader().getImported();
      if (what.isVm()) {
        results.setVm(route_vm(routing_, rights_, what.getVm()));
      } else {
        results.setSnapshot(route_snapshot(routing_, what.getSnapshot().getId(), node_));
      }
      return routing_.peers.publisher.try_to_publish(node_);
    });
  }

  Routing& routing_;
  Rights rights_;
  std::string node_;
  api::Import::Client import_;
};

class RoutedAddition final : public CancellableServer<api::ImageAddition> {
 public:
  RoutedAddition(Routing& routing, std::string node, api::ImageAddition::Client addition)
      : routing_(routing), node_(std::move(node)), addition_(kj::mv(addition)) {}

 private:
  kj::Promise<void> wait(WaitContext context) override {
    return forward(context, addition_, &api::ImageAddition::Client::waitRequest).then([this] {
      return routing_.peers.publisher.try_to_publish(node_);
    });
  }

  Routing& routing_;
  std::string node_;
  api::ImageAddition::Client addition_;
};

class RoutedTenant final : public AnnotatedServer<api::Tenant> {
 public:
  RoutedTenant(Routing& routing, Rights rights)
      : routing_(routing), rights_(std::move(rights)), own_(serve_tenant(routing.backend, rights_)) {}

 private:
  std::optional<kj::Promise<void>> answer_any(const Method& method, AnyCall call) override {
    return method.route == Route::HERE ? std::optional(forward(call, own_, method)) : std::nullopt;
  }

  kj::Promise<void> create(CreateContext context) override {
    const auto params = context.getParams();
    auto placed = pull_if_new(routing_.backend.runtime.services(), rights_.tenant(), thisCap(),
                              params.getSpec().getImage(), output_of(params))
                      .then([this, params]() -> kj::Promise<Message<api::VmInfo>> {
                        return place_vm(routing_, rights_, Message<api::VmSpec>(params.getSpec()),
                                        std::string(view(params.getIdempotencyKey())), output_of(params));
                      });
    return placed.then([this, context](const Message<api::VmInfo>& info) mutable {
      context.getResults().setVm(route_vm(routing_, rights_, *info));
      context.getResults().setInfo(*info);
    });
  }

  kj::Promise<void> getVm(GetVmContext context) override {
    const std::string id =
        rights_.vm_in_scope(routing_.backend.catalog, view(context.getParams().getId())).str();
    return routing_.locator.locate(id, rights_.visible_tenant())
        .then([this, context, id](const Location& location) mutable {
          context.getResults().setVm(route_vm(routing_, rights_, id, location.tenant, location.node));
        });
  }

  kj::Promise<void> getSnapshot(GetSnapshotContext context) override {
    const std::string id =
        routing_.backend.catalog.snapshot_id(rights_.tenant(), view(context.getParams().getIdOrName())).str();
    return routing_.locator.locate(id, rights_.visible_tenant())
        .then([this, context, id](const Location& location) mutable {
          context.getResults().setSnapshot(route_snapshot(routing_, id, location.node));
        });
  }

  kj::Promise<void> getRepository(GetRepositoryContext context) override {
    const auto record = rights_.repository(routing_.backend.catalog, view(context.getParams().getIdOrName()));
    context.getResults().setRepository(route_repository(routing_, record->getInfo().getId(), ""));
    return kj::READY_NOW;
  }

  kj::Promise<void> listVms(ListVmsContext context) override {
    return list_everywhere(routing_, rights_, context);
  }
  kj::Promise<void> listSnapshots(ListSnapshotsContext context) override {
    return list_everywhere(routing_, rights_, context);
  }
  kj::Promise<void> listRepositories(ListRepositoriesContext context) override {
    return list_everywhere(routing_, rights_, context);
  }
  kj::Promise<void> usage(UsageContext context) override {
    return list_everywhere(routing_, rights_, context);
  }
  kj::Promise<void> subscribe(SubscribeContext context) override {
    return subscribe_everywhere(routing_, rights_, context);
  }

  kj::Promise<void> getAdmin(GetAdminContext context) override {
    rights_.require_admin();
    context.getResults().setAdmin(route_admin(routing_, rights_));
    return kj::READY_NOW;
  }

  kj::Promise<void> beginImport(BeginImportContext context) override {
    routing_.peers.mirror.require_etcd();
    const std::string node = routing_.placement.candidates().front();
    return forward(context, routing_.tenant_on(node, rights_), &Tenant::beginImportRequest)
        .then([this, context, node]() mutable {
          auto results = context.getResults();
          results.setImport(kj::heap<RoutedImport>(routing_, rights_, node, results.getImport()));
        });
  }

  // A token for one thing is made at that thing's node, so that it ends with it.
  kj::Promise<void> createToken(CreateTokenContext context) override {
    const Locator::Attempt make = [this, context](const std::string& chosen) {
      return routing_.make_on(chosen, [this, context](const std::string& node) {
        return forward(context, routing_.tenant_on(node, rights_), &Tenant::createTokenRequest);
      });
    };
    const auto scope = context.getParams().getScope();
    if (!scope.isVm() && !scope.isRepository()) {
      return make(routing_.peers.self());
    }
    const std::string id =
        scope.isVm()
            ? rights_.vm_in_scope(routing_.backend.catalog, view(scope.getVm())).str()
            : std::string(rights_.repository(routing_.backend.catalog, view(scope.getRepository().getId()))
                              ->getInfo()
                              .getId());
    return routing_.locator.locate(id, rights_.visible_tenant())
        .then([this, id, make](const Location& location) -> kj::Promise<void> {
          return routing_.locator.at_owner(last_seen(id, location.node), make, Locator::Room::kStay);
        });
  }

  kj::Promise<void> revokeToken(RevokeTokenContext context) override {
    routing_.peers.mirror.require_etcd();
    return forward(context, own_, &Tenant::revokeTokenRequest)
        .then([this]() -> kj::Promise<std::vector<std::string>> {
          return routing_.peers.publisher.publish_and_count(routing_.peers.self());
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
    const auto params = context.getParams();
    const Locator::Attempt make = [this, context](const std::string& chosen) {
      return routing_.make_on(chosen, [this, context](const std::string& node) {
        return forward(context, routing_.tenant_on(node, rights_), &Tenant::createRepositoryRequest)
            .then([this, context = context, node]() mutable {
              auto results = context.getResults();
              results.setRepository(route_repository(routing_, results.asReader().getInfo().getId(), node));
              results.setInfo(*routing_.backend.repositories.with_url(results.getInfo()));
            });
      });
    };
    const auto origin =
        params.getOrigin().isFork()
            ? routing_.backend.catalog.find_repository(rights_.tenant(), view(params.getOrigin().getFork()))
            : std::nullopt;
    if (origin) {
      return routing_.locator.at_owner(last_seen((*origin)->getInfo().getId()), make);
    }
    // A retry goes to the node that has claimed the name.
    return make(routing_.placement
                    .candidates(params.getName().size() > 0 ? rights_.tenant() + params.getName().cStr()
                                                            : random_hex(8))
                    .front());
  }

  kj::Promise<void> clearCache(ClearCacheContext context) override {
    auto cleared = routing_.peers.members.ask_each<uint64_t>(
        [this](const std::string& node) {
          return routing_.tenant_on(node, rights_).clearCacheRequest().send().then([](auto response) {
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

  kj::Promise<void> deleteVms(DeleteVmsContext context) override {
    return delete_labelled_vms(thisCap(), rights_.tenant(), Message<DeleteVmsParams>(context.getParams()))
        .then([context](uint64_t count) mutable { context.getResults().setCount(count); });
  }

  // An image is replaced where it is. A tenant's new ones go to one node, which has their layers cached.
  kj::Promise<void> addImage(AddImageContext context) override {
    routing_.peers.mirror.require_etcd();
    const Locator::Attempt begin = [this, context](const std::string& node) {
      routing_.peers.members.require_lease(node);
      return forward(context, routing_.tenant_on(node, rights_), &Tenant::addImageRequest)
          .then([this, context = context, node]() mutable {
            auto results = context.getResults();
            results.setAddition(kj::heap<RoutedAddition>(routing_, node, results.getAddition()));
          });
    };
    const auto present =
        routing_.backend.catalog.find_image(rights_.tenant(), view(context.getParams().getName()));
    return present ? routing_.locator.at_owner(last_seen(present->str()), begin)
                   : begin(routing_.placement.candidates(rights_.tenant()).front());
  }

  kj::Promise<void> listImages(ListImagesContext context) override {
    return list_everywhere(routing_, rights_, context);
  }

  kj::Promise<void> deleteImage(DeleteImageContext context) override {
    routing_.peers.mirror.require_etcd();
    const SnapshotId id = image_id(routing_.backend.catalog, rights_, view(context.getParams().getName()));
    return done(route_snapshot(routing_, id.str(), "").deleteRequest().send());
  }

  Routing& routing_;
  Rights rights_;
  Tenant own_;
};

}  // namespace

api::Tenant::Client route_tenant(Routing& routing, Rights rights) {
  return kj::heap<RoutedTenant>(routing, std::move(rights));
}

}  // namespace ramet
