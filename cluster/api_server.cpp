#include "ramet/cluster/api_server.h"

#include "ramet/cluster/subscription.h"
#include "ramet/cluster/transfers.h"
#include "ramet/cluster/vm_server.h"
#include "ramet/storage/check.h"

namespace ramet {
namespace {

using Receipt = Message<records::Receipt>;

// A client that keeps its Node capability after shutDown() has had the answer by then.
constexpr auto kFarewell = 2 * kj::SECONDS;

struct Backend {
  Runtime& runtime;
  kj::Timer& timer;
  std::function<void()> on_shut_down;
};

class NodeServer final : public api::Node::Server {
 public:
  explicit NodeServer(Backend backend) : backend_(std::move(backend)) {}

 private:
  kj::Promise<void> info(InfoContext context) override {
    allow_cancellation(context);
    return backend_.runtime.ask<api::NodeInfo>(Message<msg::DescribeNode>())
        .then([context](const Message<api::NodeInfo>& info) mutable { context.getResults().setInfo(*info); });
  }

  kj::Promise<void> shutDown(ShutDownContext context) override {
    allow_cancellation(context);
    // The node ends when the last copy of this is gone.
    using Reprieve = std::shared_ptr<void>;
    auto suspended = backend_.runtime.ask<msg::Done>(Message<msg::SuspendAll>())
                         .then([end = backend_.on_shut_down](auto&& /*done*/) {
                           return Reprieve(nullptr, [end](void* /*nothing*/) { end(); });
                         })
                         .fork();
    // A node whose VMs are suspended must end, even if its caller is gone.
    done(suspended.addBranch()).detach([](kj::Exception&& /*the_node_runs_on*/) {});
    return suspended.addBranch().then([this](Reprieve reprieve) {
      farewell_ = backend_.timer.afterDelay(kFarewell).attach(std::move(reprieve)).eagerlyEvaluate(nullptr);
    });
  }

  kj::Promise<void> measureMemory(MeasureMemoryContext context) override {
    allow_cancellation(context);
    // The kernel walks every VMM's page tables for this.
    const auto bytes = std::make_shared<uint64_t>();
    auto measured = backend_.runtime.in_background(
        [bytes, &services = backend_.runtime.services()](const auto& /*stop*/) {
          for (const VmId& vm : services.admission.vms()) {
            const auto record = services.catalog.find_vm(vm);
            *bytes += record ? measure_process_bytes((*record)->getVmmPid()) : 0;
          }
        });
    return measured.then([context, bytes]() mutable { context.getResults().setVmmBytes(*bytes); });
  }

  kj::Promise<void> checkStore(CheckStoreContext context) override {
    allow_cancellation(context);
    const auto report = std::make_shared<Message<api::StoreReport>>();
    auto checked = backend_.runtime.in_background(
        [report, &catalog = backend_.runtime.services().catalog](const auto& stop) {
          *report = storage::check_store(catalog, stop);
        });
    return checked.then([context, report]() mutable { context.getResults().setReport(**report); });
  }

  Backend backend_;
  kj::Promise<void> farewell_ = nullptr;
};

class TenantServer final : public api::Tenant::Server {
 public:
  explicit TenantServer(Backend backend) : backend_(std::move(backend)), runtime_(backend_.runtime) {}

 private:
  kj::Promise<void> create(CreateContext context) override {
    allow_cancellation(context);
    const auto request = Message<msg::Create>::build([&](auto root) {
      root.setSpec(context.getParams().getSpec());
      root.setIdempotencyKey(context.getParams().getIdempotencyKey());
    });
    return runtime_.ask<records::Receipt>(request).then([this, context](const Receipt& receipt) mutable {
      const auto info = receipt->getVms()[0];
      context.getResults().setVm(serve_vm(runtime_, VmId(info.getId())));
      context.getResults().setInfo(info);
    });
  }

  kj::Promise<void> getVm(GetVmContext context) override {
    const storage::VmRecord record = runtime_.services().catalog.vm(VmId(context.getParams().getId()));
    context.getResults().setVm(serve_vm(runtime_, VmId(record->getId())));
    return kj::READY_NOW;
  }

  kj::Promise<void> listVms(ListVmsContext context) override {
    allow_cancellation(context);
    const auto request = Message<msg::ListVms>::build([&](auto root) {
      root.setCursor(context.getParams().getCursor());
      root.setLimit(context.getParams().getLimit());
      root.setStates(context.getParams().getStates());
      root.setLabels(context.getParams().getLabels());
    });
    return runtime_.ask<msg::VmPage>(request).then([context](const Message<msg::VmPage>& page) mutable {
      context.getResults().setVms(page->getVms());
      context.getResults().setNextCursor(page->getNextCursor());
    });
  }

  kj::Promise<void> getNode(GetNodeContext context) override {
    context.getResults().setNode(kj::heap<NodeServer>(backend_));
    return kj::READY_NOW;
  }

  kj::Promise<void> getSnapshot(GetSnapshotContext context) override {
    const auto info = runtime_.services().catalog.published(view(context.getParams().getIdOrName()));
    context.getResults().setSnapshot(serve_snapshot(runtime_, SnapshotId(info->getId())));
    return kj::READY_NOW;
  }

  kj::Promise<void> listSnapshots(ListSnapshotsContext context) override {
    allow_cancellation(context);
    const auto request = Message<msg::ListSnapshots>::build([&](auto root) {
      root.setCursor(context.getParams().getCursor());
      root.setLimit(context.getParams().getLimit());
      root.setLabels(context.getParams().getLabels());
    });
    return runtime_.ask<msg::SnapshotPage>(request).then(
        [context](const Message<msg::SnapshotPage>& page) mutable {
          context.getResults().setSnapshots(page->getSnapshots());
          context.getResults().setNextCursor(page->getNextCursor());
        });
  }

  kj::Promise<void> subscribe(SubscribeContext context) override {
    begin_subscription(runtime_, context.getParams().getFrom(), context.getResults());
    return kj::READY_NOW;
  }

  kj::Promise<void> beginImport(BeginImportContext context) override {
    begin_import(runtime_, context.getParams(), context.getResults());
    return kj::READY_NOW;
  }

  Backend backend_;
  Runtime& runtime_;
};

class GatewayServer final : public api::Gateway::Server {
 public:
  explicit GatewayServer(Backend backend) : backend_(std::move(backend)) {}

 private:
  kj::Promise<void> login(LoginContext context) override {
    if (context.getParams().getToken().size() > 0) {
      fail(ErrorCode::UNAUTHENTICATED, "this node doesn't know that token");
    }
    context.getResults().setTenant(kj::heap<TenantServer>(backend_));
    return kj::READY_NOW;
  }

  Backend backend_;
};

}  // namespace

api::Gateway::Client make_gateway(Runtime& runtime, kj::Timer& timer, std::function<void()> on_shut_down) {
  return kj::heap<GatewayServer>(Backend{runtime, timer, std::move(on_shut_down)});
}

}  // namespace ramet
