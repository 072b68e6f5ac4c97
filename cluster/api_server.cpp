#include "ramet/cluster/api_server.h"

namespace ramet {
namespace {

using Receipt = Message<records::Receipt>;

// A client that keeps its Node capability after shutDown() has had the answer by then.
constexpr auto kFarewell = 2 * kj::SECONDS;

template <typename Request>
Message<Request> naming(const VmId& vm) {
  return Message<Request>::build([&](auto request) { request.setVm(vm.str()); });
}

class VmServer final : public api::Vm::Server {
 public:
  VmServer(Runtime& runtime, VmId id) : runtime_(runtime), id_(std::move(id)) {}

 private:
  kj::Promise<void> info(InfoContext context) override {
    allow_cancellation(context);
    return runtime_.ask(naming<msg::Inspect>(id_)).then([context](const Message<api::VmInfo>& info) mutable {
      context.getResults().setInfo(*info);
    });
  }

  kj::Promise<void> exec(ExecContext context) override {
    allow_cancellation(context);
    require_valid_command(context.getParams().getCommand());
    return awake()
        .then([this, context]() mutable {
          const auto params = context.getParams();
          return runtime_.hypervisor().exec(
              id_, params.getCommand(), params.hasStdout() ? OptionalSink(params.getStdout()) : std::nullopt,
              params.hasStderr() ? OptionalSink(params.getStderr()) : std::nullopt);
        })
        .then([context](GuestProcess started) mutable {
          context.getResults().setProcess(kj::mv(started.process));
          context.getResults().setStdin(kj::mv(started.input));
        });
  }

  kj::Promise<void> fork(ForkContext context) override {
    allow_cancellation(context);
    const auto request = naming<msg::Fork>(id_).with([&](auto root) {
      root.setCount(context.getParams().getCount());
      root.setIdempotencyKey(context.getParams().getIdempotencyKey());
    });
    return runtime_.ask(request).then([this, context](const Receipt& receipt) mutable {
      context.getResults().setPauseNanos(receipt->getPauseNanos());
      auto forks = context.getResults().initForks(receipt->getVms().size());
      for (unsigned index = 0; index < forks.size(); ++index) {
        const auto info = receipt->getVms()[index];
        forks[index].setVm(kj::heap<VmServer>(runtime_, VmId(info.getId())));
        forks[index].setInfo(info);
      }
    });
  }

  kj::Promise<void> tree(TreeContext context) override {
    allow_cancellation(context);
    const auto request = naming<msg::ListTree>(id_).with([&](auto root) {
      root.setCursor(context.getParams().getCursor());
      root.setLimit(context.getParams().getLimit());
    });
    return runtime_.ask(request).then([context](const Message<msg::TreePage>& page) mutable {
      context.getResults().setMembers(page->getMembers());
      context.getResults().setNextCursor(page->getNextCursor());
    });
  }

  // At once, so that the connection's throttle sees the large answer before it reads many more calls.
  kj::Promise<void> readConsole(ReadConsoleContext context) override {
    std::ignore = runtime_.services().catalog.vm(id_);
    const auto part =
        runtime_.hypervisor().run_directory().read_console(id_, context.getParams().getOffset());
    context.getResults().setData(data_of(part.data));
    context.getResults().setNextOffset(part.next_offset);
    return kj::READY_NOW;
  }

  kj::Promise<void> writeConsole(WriteConsoleContext context) override {
    allow_cancellation(context);
    return awake().then([this, context]() mutable {
      return runtime_.hypervisor().write_console(id_, bytes_of(context.getParams().getData()));
    });
  }

  kj::Promise<void> delete_(DeleteContext context) override {
    allow_cancellation(context);
    return done(runtime_.ask(naming<msg::Delete>(id_)));
  }

  // A VM that runs needs no word with the actors.
  kj::Promise<void> awake() {
    const bool runs = runtime_.services().catalog.vm(id_)->getState() == api::VmState::RUNNING;
    return runs ? kj::READY_NOW : done(runtime_.ask(naming<msg::Wake>(id_)));
  }

  Runtime& runtime_;
  VmId id_;
};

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
    return backend_.runtime.ask(Message<msg::DescribeNode>())
        .then([context](const Message<api::NodeInfo>& info) mutable { context.getResults().setInfo(*info); });
  }

  kj::Promise<void> shutDown(ShutDownContext context) override {
    allow_cancellation(context);
    // The node ends when the last copy of this is gone.
    using Reprieve = std::shared_ptr<void>;
    auto suspended = backend_.runtime.ask(Message<msg::SuspendAll>())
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
    return backend_.runtime.measure_vmm_bytes().then(
        [context](uint64_t bytes) mutable { context.getResults().setVmmBytes(bytes); });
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
    return runtime_.ask(request).then([this, context](const Receipt& receipt) mutable {
      const auto info = receipt->getVms()[0];
      context.getResults().setVm(kj::heap<VmServer>(runtime_, VmId(info.getId())));
      context.getResults().setInfo(info);
    });
  }

  kj::Promise<void> getVm(GetVmContext context) override {
    const storage::VmRecord record = runtime_.services().catalog.vm(VmId(context.getParams().getId()));
    context.getResults().setVm(kj::heap<VmServer>(runtime_, VmId(record->getId())));
    return kj::READY_NOW;
  }

  kj::Promise<void> listVms(ListVmsContext context) override {
    allow_cancellation(context);
    const auto request = Message<msg::ListVms>::build([&](auto root) {
      root.setCursor(context.getParams().getCursor());
      root.setLimit(context.getParams().getLimit());
    });
    return runtime_.ask(request).then([context](const Message<msg::VmPage>& page) mutable {
      context.getResults().setVms(page->getVms());
      context.getResults().setNextCursor(page->getNextCursor());
    });
  }

  kj::Promise<void> getNode(GetNodeContext context) override {
    context.getResults().setNode(kj::heap<NodeServer>(backend_));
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
