#include "ramet/api/rpc/tenant_server.h"

#include "ramet/actors/rules/paging.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/api/git/repository_server.h"
#include "ramet/api/rpc/bulk_deletion.h"
#include "ramet/api/rpc/subscription.h"
#include "ramet/api/rpc/transfers.h"
#include "ramet/api/rpc/usage.h"
#include "ramet/api/rpc/vm_server.h"
#include "ramet/storage/catalog/changes/caches.h"

namespace ramet {
namespace {

class TenantServer final : public CancellableServer<api::Tenant> {
 public:
  TenantServer(Backend& backend, Rights rights)
      : backend_(backend), runtime_(backend.runtime), catalog_(backend.catalog), rights_(std::move(rights)) {}

 private:
  kj::Promise<void> create(CreateContext context) override {
    const auto params = context.getParams();
    const auto request = Message<msg::Create>::build([&](auto root) {
      root.setSpec(params.getSpec());
      root.setResult(*blank_result(rights_.tenant(), params.getIdempotencyKey(),
                                   "create " + fingerprint(Message<api::VmSpec>(params.getSpec()))));
    });
    return pull_if_new(runtime_.services(), rights_.tenant(), thisCap(), params.getSpec().getImage(),
                       output_of(params))
        .then([this, request, params]() -> kj::Promise<IdempotentResult> {
          return backend_.builder.create(request, output_of(params));
        })
        .then([this, context](const IdempotentResult& result) mutable {
          context.getResults().setVm(serve_vm(runtime_, rights_, result->getVms()[0]));
          context.getResults().setInfo(result->getVms()[0]);
        });
  }

  kj::Promise<void> getVm(GetVmContext context) override {
    context.getResults().setVm(
        serve_vm(runtime_, rights_, *rights_.vm(catalog_, view(context.getParams().getId()))));
    return kj::READY_NOW;
  }

  kj::Promise<void> listVms(ListVmsContext context) override {
    list_vms(catalog_, rights_.visible_tenant(), context.getParams(), context.getResults());
    return kj::READY_NOW;
  }

  kj::Promise<void> getNode(GetNodeContext context) override {
    rights_.require_admin();
    context.getResults().setNode(serve_node(backend_));
    return kj::READY_NOW;
  }

  kj::Promise<void> getSnapshot(GetSnapshotContext context) override {
    const auto info = rights_.snapshot(catalog_, view(context.getParams().getIdOrName()));
    context.getResults().setSnapshot(serve_snapshot(runtime_, SnapshotId(info->getId())));
    return kj::READY_NOW;
  }

  kj::Promise<void> listSnapshots(ListSnapshotsContext context) override {
    list_snapshots(catalog_, rights_.visible_tenant(), context.getParams(), context.getResults());
    return kj::READY_NOW;
  }

  kj::Promise<void> subscribe(SubscribeContext context) override {
    begin_subscription(runtime_, rights_.visible_tenant(), context.getParams().getFrom(),
                       context.getResults());
    return kj::READY_NOW;
  }

  kj::Promise<void> beginImport(BeginImportContext context) override {
    begin_import(runtime_, rights_, context.getParams(), context.getResults());
    return kj::READY_NOW;
  }

  kj::Promise<void> info(InfoContext context) override {
    context.getResults().setTenant(*catalog_.tenant(rights_.tenant()));
    context.getResults().setToken(rights_.token());
    context.getResults().setGatewayUrl(backend_.runtime.services().settings.preview_url);
    return kj::READY_NOW;
  }

  kj::Promise<void> getAdmin(GetAdminContext context) override {
    rights_.require_admin();
    context.getResults().setAdmin(serve_admin(backend_, rights_));
    return kj::READY_NOW;
  }

  kj::Promise<void> createToken(CreateTokenContext context) override {
    return backend_.logins.issue(rights_, context.getParams())
        .then([context](const Logins::Issued& issued) mutable {
          context.getResults().setSecret(issued.secret);
          context.getResults().setInfo(*issued.info);
        });
  }

  kj::Promise<void> listTokens(ListTokensContext context) override {
    const auto page = fetch_page<TokenKind>(
        context.getParams(),
        [&](std::string_view after, size_t limit) {
          return catalog_.tokens(rights_.visible_tenant(), after, limit);
        },
        [&](api::TokenInfo::Reader token) { return rights_.sees(token) && !has_expired(token); });
    fill_structs(context.getResults().initTokens(page.records.size()), page.records);
    context.getResults().setNextCursor(page.next_cursor);
    return kj::READY_NOW;
  }

  kj::Promise<void> revokeToken(RevokeTokenContext context) override {
    return backend_.logins.revoke(rights_, TokenId(context.getParams().getId()));
  }

  kj::Promise<void> usage(UsageContext context) override {
    report_usage(runtime_.services(), rights_.tenant(), context.getParams(), context.getResults());
    return kj::READY_NOW;
  }

  kj::Promise<void> createRepository(CreateRepositoryContext context) override {
    const Message<api::Tenant::CreateRepositoryParams> wishes(context.getParams());
    return backend_.repositories.create(rights_.tenant(), wishes)
        .then([this, context](const RepositoryInfo& info) mutable {
          context.getResults().setRepository(
              serve_repository(catalog_, backend_.repositories, RepositoryId(info->getId())));
          context.getResults().setInfo(*backend_.repositories.with_url(*info));
        });
  }

  kj::Promise<void> getRepository(GetRepositoryContext context) override {
    const RepositoryId id(
        rights_.repository(catalog_, view(context.getParams().getIdOrName()))->getInfo().getId());
    context.getResults().setRepository(serve_repository(catalog_, backend_.repositories, id));
    return kj::READY_NOW;
  }

  kj::Promise<void> listRepositories(ListRepositoriesContext context) override {
    auto page = fetch_page<RepositoryKind>(context.getParams(), [&](std::string_view after, size_t limit) {
      return catalog_.repositories(rights_.visible_tenant(), after, limit);
    });
    for (RepositoryInfo& info : page.records) {
      info = backend_.repositories.with_url(*info);
    }
    fill_structs(context.getResults().initRepositories(page.records.size()), page.records);
    context.getResults().setNextCursor(page.next_cursor);
    return kj::READY_NOW;
  }

  kj::Promise<void> clearCache(ClearCacheContext context) override {
    const auto steps = std::make_shared<uint64_t>();
    auto cleared = runtime_.commit([steps, tenant = rights_.tenant()](storage::Transaction& transaction) {
      *steps = transaction.count_cached_steps(tenant);
      storage::delete_cached_steps(transaction, tenant);
    });
    return cleared.then([context, steps]() mutable { context.getResults().setSteps(*steps); });
  }

  kj::Promise<void> deleteVms(DeleteVmsContext context) override {
    return delete_labelled_vms(thisCap(), rights_.tenant(), Message<DeleteVmsParams>(context.getParams()))
        .then([context](uint64_t count) mutable { context.getResults().setCount(count); });
  }

  kj::Promise<void> addImage(AddImageContext context) override {
    backend_.images.begin(rights_.tenant(), context.getParams(), context.getResults());
    return kj::READY_NOW;
  }

  kj::Promise<void> listImages(ListImagesContext context) override {
    list_images(catalog_, rights_.visible_tenant(), context.getParams(), context.getResults());
    return kj::READY_NOW;
  }

  kj::Promise<void> deleteImage(DeleteImageContext context) override {
    return serve_snapshot(runtime_, image_id(catalog_, rights_, view(context.getParams().getName())))
        .deleteRequest()
        .send()
        .ignoreResult();
  }

  Backend& backend_;
  Runtime& runtime_;
  const storage::Catalog& catalog_;
  Rights rights_;
};

class GatewayServer final : public api::Gateway::Server {
 public:
  GatewayServer(Logins& logins, std::function<api::Tenant::Client(Rights)> serve)
      : logins_(logins), serve_(std::move(serve)) {}

 private:
  kj::Promise<void> login(LoginContext context) override {
    const std::string_view token = view(context.getParams().getToken());
    if (token.empty()) {
      context.getResults().setTenant(serve_(Rights()));
      return kj::READY_NOW;
    }
    auto session = logins_.session(token);
    auto tenant = serve_(session->rights());
    context.getResults().setTenant(capnp::membrane(kj::mv(tenant), kj::mv(session)));
    return kj::READY_NOW;
  }

  Logins& logins_;
  std::function<api::Tenant::Client(Rights)> serve_;
};

}  // namespace

SnapshotId image_id(const storage::Catalog& catalog, const Rights& rights, std::string_view name) {
  const auto id = catalog.find_image(rights.tenant(), name);
  if (!id) {
    fail(ErrorCode::NOT_FOUND, "there is no image '", printable(name), "'");
  }
  return *id;
}

api::Gateway::Client make_gateway(Logins& logins, std::function<api::Tenant::Client(Rights)> serve) {
  return kj::heap<GatewayServer>(logins, std::move(serve));
}

api::Tenant::Client serve_tenant(Backend& backend, Rights rights) {
  return kj::heap<TenantServer>(backend, std::move(rights));
}

}  // namespace ramet
