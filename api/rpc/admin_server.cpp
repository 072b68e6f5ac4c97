// The part of the API that is for administrators.

#include "ramet/actors/node/bucket_work.h"
#include "ramet/actors/rules/paging.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/api/rpc/tenant_server.h"
#include "ramet/storage/catalog/changes/tenants.h"
#include "ramet/storage/catalog/check.h"

namespace ramet {
namespace {

using storage::Transaction;

// A client that keeps its Node capability after shutDown() has had the answer by then.
constexpr auto kFarewell = 2 * kj::SECONDS;

Message<api::VmMemory> measure_vm(records::Vm::Reader vm) {
  const ProcessMemory memory = measure_sharing(vm.getVmmPid());
  return Message<api::VmMemory>::build([&](auto root) {
    root.setId(vm.getId());
    root.setSharedBytes(memory.shared_bytes);
    root.setPrivateBytes(memory.private_bytes);
  });
}

std::map<api::VmState, uint64_t> count_by_state(const storage::Catalog& catalog) {
  std::map<api::VmState, uint64_t> counts;
  catalog.for_each_vm([&](const storage::VmRecord& vm) { ++counts[storage::shown_state(*vm)]; });
  return counts;
}

class NodeServer final : public CancellableServer<api::Node> {
 public:
  explicit NodeServer(Backend& backend) : backend_(backend) {}

 private:
  kj::Promise<void> info(InfoContext context) override {
    return backend_.runtime.ask_node<api::NodeInfo>(Message<msg::DescribeNode>())
        .then([context](const Message<api::NodeInfo>& info) mutable { context.getResults().setInfo(*info); });
  }

  kj::Promise<void> shutDown(ShutDownContext context) override {
    // The node ends when the last copy of this is gone.
    using Reprieve = std::shared_ptr<void>;
    const auto problem = std::make_shared<std::string>();
    auto suspended =
        backend_.runtime.ask_node(Message<msg::SuspendAll>())
            .then([&runtime = backend_.runtime](auto&& /*done*/) { return give_bucket_a_moment(runtime); })
            .then([end = backend_.on_shut_down, problem](std::string found) {
              *problem = std::move(found);
              return Reprieve(nullptr, [end](void* /*nothing*/) { end(); });
            })
            .fork();
    // A node whose VMs are suspended must end, even if its caller is gone.
    done(suspended.addBranch()).detach([](kj::Exception&& /*the_node_runs_on*/) {});
    return suspended.addBranch().then([this, context, problem](Reprieve reprieve) mutable {
      context.getResults().setBucketProblem(*problem);
      farewell_ = backend_.timer.afterDelay(kFarewell).attach(std::move(reprieve)).eagerlyEvaluate(nullptr);
    });
  }

  kj::Promise<void> measureMemory(MeasureMemoryContext context) override {
    // The kernel walks every VMM's page tables for this.
    auto measured = backend_.runtime.in_background("", [&services = backend_.runtime.services()] {
      uint64_t bytes = 0;
      for (const VmId& vm : services.admission.vms()) {
        const auto record = services.catalog.find_vm(vm);
        bytes += record ? measure_process_bytes((*record)->getVmmPid()) : 0;
      }
      return bytes;
    });
    return measured.then([context](uint64_t bytes) mutable { context.getResults().setVmmBytes(bytes); });
  }

  kj::Promise<void> checkStore(CheckStoreContext context) override {
    auto checked = backend_.runtime.in_background("", [&services = backend_.runtime.services()] {
      return storage::check_store(services.catalog, services.stopping.get_token());
    });
    return checked.then([context](const Message<api::StoreReport>& report) mutable {
      context.getResults().setReport(*report);
    });
  }

  kj::Promise<void> vitals(VitalsContext context) override {
    Services& services = backend_.runtime.services();
    services.metrics.note_load(services.admission.vm_count());
    services.metrics.describe(services.actor_counts, context.getResults().initVitals());
    return kj::READY_NOW;
  }

  kj::Promise<void> measureVms(MeasureVmsContext context) override {
    if (context.getParams().getVms().size() > api::MAX_PAGE_SIZE) {
      fail(ErrorCode::INVALID_ARGUMENT, "one call measures up to ", api::MAX_PAGE_SIZE, " VMs");
    }
    auto measured = backend_.runtime.in_background(
        "", [params = Message<MeasureVmsParams>(context.getParams()), &catalog = backend_.catalog] {
          std::vector<Message<api::VmMemory>> measures;
          for (const auto id : params->getVms()) {
            if (const auto record = catalog.find_vm(VmId(id)); record && storage::has_vmm(**record)) {
              measures.push_back(measure_vm(**record));
            }
          }
          return measures;
        });
    return measured.then([context](const std::vector<Message<api::VmMemory>>& measures) mutable {
      fill_structs(context.getResults().initVms(measures.size()), measures);
    });
  }

  kj::Promise<void> metrics(MetricsContext context) override {
    const auto text = std::make_shared<std::string>();
    return backend_.runtime.ask_node<api::NodeInfo>(Message<msg::DescribeNode>())
        .then([text, &runtime = backend_.runtime](const Message<api::NodeInfo>& info) {
          // This reads every VM's record, unless its caller has left by then.
          return runtime.executor().run(Queue::kMetrics, [wanted = std::weak_ptr(text), info,
                                                          &services = runtime.services()] {
            if (const auto text = wanted.lock()) {
              *text = services.metrics.render(*info, count_by_state(services.catalog), services.actor_counts);
            }
          });
        })
        .then([context, text]() mutable { context.getResults().setText(*text); });
  }

  Backend& backend_;
  kj::Promise<void> farewell_ = nullptr;
};

void apply(api::QuotaChange::Reader change, api::Quota::Builder quota) {
  const auto changed = [](auto limit, uint64_t present) {
    return limit.isValue() ? limit.getValue() : present;
  };
  quota.setVms(changed(change.getVms(), quota.getVms()));
  quota.setCpus(changed(change.getCpus(), quota.getCpus()));
  quota.setMemoryBytes(changed(change.getMemoryBytes(), quota.getMemoryBytes()));
  quota.setStoredBytes(changed(change.getStoredBytes(), quota.getStoredBytes()));
}

class AdminServer final : public CancellableServer<api::Admin> {
 public:
  AdminServer(Backend& backend, Rights rights) : backend_(backend), rights_(std::move(rights)) {}

 private:
  kj::Promise<void> putTenant(PutTenantContext context) override {
    require_valid_tenant_name(context.getParams().getName());
    const auto info =
        std::make_shared<Message<api::TenantInfo>>(Message<api::TenantInfo>::build([&](auto root) {
          root.setName(context.getParams().getName());
          root.setQuota(context.getParams().getQuota());
        }));
    auto recorded = backend_.runtime.commit([info](Transaction& transaction) {
      const auto before = transaction.find_tenant(view((*info)->getName()));
      *info = info->with([&](auto root) {
        root.setCreatedUnixNanos(before ? (*before)->getCreatedUnixNanos() : unix_nanos_now());
      });
      storage::put_tenant(transaction, *info);
    });
    return recorded.then([context, info]() mutable { context.getResults().setInfo(**info); });
  }

  kj::Promise<void> updateTenant(UpdateTenantContext context) override {
    const Message<UpdateTenantParams> request(context.getParams());
    const auto info = std::make_shared<Message<api::TenantInfo>>();
    auto recorded = backend_.runtime.commit([request, info](Transaction& transaction) {
      *info = transaction.tenant(view(request->getName())).with([&](auto root) {
        apply(request->getQuota(), root.getQuota());
      });
      storage::put_tenant(transaction, *info);
    });
    return recorded.then([context, info]() mutable { context.getResults().setInfo(**info); });
  }

  kj::Promise<void> listTenants(ListTenantsContext context) override {
    const uint32_t limit = context.getParams().getLimit();
    require_valid_page_size(limit);
    auto tenants = backend_.catalog.tenants(view(context.getParams().getCursor()), limit + 1);
    if (tenants.size() > limit) {
      tenants.pop_back();
      context.getResults().setNextCursor(tenants.back()->getName());
    }
    fill_structs(context.getResults().initTenants(tenants.size()), tenants);
    return kj::READY_NOW;
  }

  kj::Promise<void> deleteTenant(DeleteTenantContext context) override {
    return backend_.runtime.commit(
        [name = std::string(context.getParams().getName())](Transaction& transaction) {
          storage::delete_tenant(transaction, name);
        });
  }

  kj::Promise<void> actAs(ActAsContext context) override {
    const auto tenant = backend_.catalog.tenant(view(context.getParams().getName()));
    context.getResults().setTenant(serve_tenant(backend_, rights_.acting_as(tenant->getName())));
    return kj::READY_NOW;
  }

  kj::Promise<void> listNodes(ListNodesContext context) override {
    return backend_.runtime.ask_node<api::NodeInfo>(Message<msg::DescribeNode>())
        .then([context](const Message<api::NodeInfo>& info) mutable {
          auto node = context.getResults().initNodes(1)[0];
          node.setId(info->getId());
          node.setReachable(true);
          node.setInfo(*info);
        });
  }

  kj::Promise<void> getNode(GetNodeContext context) override {
    if (const std::string_view id = view(context.getParams().getId()); id != backend_.catalog.node_id()) {
      fail(ErrorCode::NOT_FOUND, "there is no node '", printable(id), "'");
    }
    context.getResults().setNode(serve_node(backend_));
    return kj::READY_NOW;
  }

  kj::Promise<void> sync(SyncContext context) override {
    return sync_node(backend_.runtime, context.getParams().getThorough());
  }

  kj::Promise<void> migrate(MigrateContext /*context*/) override { fail_as_single(); }
  kj::Promise<void> cancelMigration(CancelMigrationContext /*context*/) override { fail_as_single(); }
  kj::Promise<void> drain(DrainContext /*context*/) override { fail_as_single(); }
  kj::Promise<void> undrain(UndrainContext /*context*/) override { fail_as_single(); }
  kj::Promise<void> removeNode(RemoveNodeContext /*context*/) override { fail_as_single(); }

  [[noreturn]] static void fail_as_single() {
    fail(ErrorCode::WRONG_STATE, "this node is in no cluster; `ramet up --nodes 3` starts one to try");
  }

  Backend& backend_;
  Rights rights_;
};

}  // namespace

api::Admin::Client serve_admin(Backend& backend, Rights rights) {
  return kj::heap<AdminServer>(backend, std::move(rights));
}

api::Node::Client serve_node(Backend& backend) {
  return kj::heap<NodeServer>(backend);
}

}  // namespace ramet
