#include "ramet/actors/core/task.h"
#include "ramet/api/gateway/previews.h"
#include "ramet/api/rpc/vm_server.h"
#include "ramet/cluster/routing/merged.h"
#include "ramet/cluster/routing/routed.h"

namespace ramet {
namespace {

using Vm = api::Vm::Client;
using Info = Message<api::VmInfo>;

class RoutedVm final : public api::Vm::Server {
 public:
  RoutedVm(Cluster& cluster, Rights rights, LastSeen thing, std::string tenant)
      : cluster_(cluster), rights_(std::move(rights)), thing_(std::move(thing)), tenant_(std::move(tenant)) {}

 private:
  kj::Promise<void> info(InfoContext context) override {
    allow_cancellation(context);
    return inspect().then([context](const Info& info) mutable { context.getResults().setInfo(*info); });
  }

  kj::Promise<void> readConsole(ReadConsoleContext context) override {
    return pass(context, &Vm::readConsoleRequest);
  }
  kj::Promise<void> writeConsole(WriteConsoleContext context) override {
    return pass(context, &Vm::writeConsoleRequest);
  }
  kj::Promise<void> suspend(SuspendContext context) override { return pass(context, &Vm::suspendRequest); }
  kj::Promise<void> resume(ResumeContext context) override { return pass(context, &Vm::resumeRequest); }
  kj::Promise<void> stop(StopContext context) override { return pass(context, &Vm::stopRequest); }
  kj::Promise<void> start(StartContext context) override { return pass(context, &Vm::startRequest); }
  kj::Promise<void> update(UpdateContext context) override { return pass(context, &Vm::updateRequest); }
  kj::Promise<void> revokePreviews(RevokePreviewsContext context) override {
    return pass(context, &Vm::revokePreviewsRequest);
  }
  kj::Promise<void> exportTo(ExportToContext context) override { return pass(context, &Vm::exportToRequest); }
  kj::Promise<void> listCommands(ListCommandsContext context) override {
    return pass(context, &Vm::listCommandsRequest);
  }
  kj::Promise<void> usage(UsageContext context) override { return pass(context, &Vm::usageRequest); }
  kj::Promise<void> signalCommand(SignalCommandContext context) override {
    return pass(context, &Vm::signalCommandRequest);
  }
  kj::Promise<void> connect(ConnectContext context) override { return pass(context, &Vm::connectRequest); }
  kj::Promise<void> connectSsh(ConnectSshContext context) override {
    return pass(context, &Vm::connectSshRequest);
  }
  kj::Promise<void> readServiceLog(ReadServiceLogContext context) override {
    return pass(context, &Vm::readServiceLogRequest);
  }
  kj::Promise<void> restartService(RestartServiceContext context) override {
    return pass(context, &Vm::restartServiceRequest);
  }

  kj::Promise<void> delete_(DeleteContext context) override {
    return pass(context, &Vm::deleteRequest).then([this] { return try_to_publish(cluster_, thing_->node); });
  }

  kj::Promise<void> exec(ExecContext context) override {
    allow_cancellation(context);
    require_valid_command(context.getParams().getCommand());
    const CommandId id = CommandId::generate();
    return answer_exec(*cluster_.relays.link_to(thing_, id), context, id);
  }

  kj::Promise<void> attach(AttachContext context) override {
    allow_cancellation(context);
    return answer_attach(*cluster_.relays.link_to(thing_, CommandId(context.getParams().getId())), context);
  }

  kj::Promise<void> spawn(SpawnContext context) override {
    allow_cancellation(context);
    require_valid_command(context.getParams().getCommand());
    const CommandId id = CommandId::generate();
    return answer_spawn(*cluster_.relays.link_to(thing_, id), context, id);
  }

  kj::Promise<void> files(FilesContext context) override {
    require_no_nul("a user's name", context.getParams().getUser());
    context.getResults().setFiles(route_files(cluster_, thing_, context.getParams().getUser()));
    return kj::READY_NOW;
  }

  // The URL leads to this node's gateway, which finds the VM wherever it is.
  kj::Promise<void> preview(PreviewContext context) override {
    allow_cancellation(context);
    return inspect().then([this, context](const Info& info) mutable {
      describe_preview(cluster_.runtime.services(), *info, rights_.token(), context.getParams(),
                       context.getResults().initPreview());
    });
  }

  kj::Promise<void> tree(TreeContext context) override {
    allow_cancellation(context);
    return inspect().then(
        [this, context](const Info& info) { return list_tree_everywhere(cluster_, *info, context); });
  }

  kj::Promise<void> fork(ForkContext context) override {
    allow_cancellation(context);
    return make(context.getParams().getIdempotencyKey(), [this, context](const std::string& node) mutable {
      Vm vm = vm_on(cluster_, node, thing_->id);
      return same_request(context, vm, &Vm::forkRequest)
          .send()
          .then(
              [this, context](auto response) mutable -> kj::Promise<void> {
                std::vector<api::VmInfo::Reader> infos;
                std::ranges::transform(items_of(response.getForks()), std::back_inserter(infos),
                                       &Fork::Reader::getInfo);
                answer_fork(context, infos, response.getPauseNanos());
                return kj::READY_NOW;
              },
              [this, context, node](kj::Exception&& failure) {
                return to_failure(failure).code == ErrorCode::NO_CAPACITY ? spread(context, node)
                                                                          : kj::mv(failure);
              });
    });
  }

  kj::Promise<void> spread(ForkContext context, const std::string& node) {
    auto request = cluster_.members.peer(node).spreadRequest();
    request.getRequest().setVm(thing_->id);
    request.getRequest().setCount(context.getParams().getCount());
    request.getRequest().setIdempotencyKey(context.getParams().getIdempotencyKey());
    request.getRequest().setTenant(tenant_);
    return request.send().then([this, context](auto response) mutable {
      answer_fork(context, items_of(response.getResult().getVms()), response.getResult().getPauseNanos());
    });
  }

  void answer_fork(ForkContext& context, const std::vector<api::VmInfo::Reader>& infos,
                   uint64_t pause_nanos) {
    context.getResults().setPauseNanos(pause_nanos);
    auto forks = context.getResults().initForks(infos.size());
    for (unsigned index = 0; index < forks.size(); ++index) {
      forks[index].setVm(route_vm(cluster_, rights_, infos[index]));
      forks[index].setInfo(infos[index]);
    }
  }

  kj::Promise<void> snapshot(SnapshotContext context) override {
    allow_cancellation(context);
    return make(context.getParams().getIdempotencyKey(), [this, context](const std::string& node) {
      return forward(context, vm_on(cluster_, node, thing_->id), &Vm::snapshotRequest)
          .then([this, context = context, node]() mutable {
            auto results = context.getResults();
            results.setSnapshot(route_snapshot(cluster_, results.asReader().getInfo().getId(), node));
          });
    });
  }

  kj::Promise<void> rollback(RollbackContext context) override {
    allow_cancellation(context);
    return cluster_.locator.at_owner(
        thing_,
        [this, context](const std::string& node) mutable {
          return borrow(cluster_, node, tenant_, context.getParams().getSnapshot())
              .then([this, context, node](std::shared_ptr<void> loan) {
                return forward(context, vm_on(cluster_, node, thing_->id), &Vm::rollbackRequest)
                    .attach(std::move(loan));
              });
        },
        Locator::Room::kStay);
  }

  kj::Promise<void> make(const std::string& key, const Locator::Attempt& work) {
    return cluster_.locator.at_owner(
        thing_,
        [this, key, work](const std::string& node) -> kj::Promise<void> {
          return make_on(cluster_, node, tenant_, key,
                         [work, node](bool /*is_answered*/) { return work(node); });
        },
        Locator::Room::kStay);
  }

  Async<Info> inspect() {
    const auto found = std::make_shared<Info>();
    const Locator::Attempt ask = [this, found](const std::string& node) {
      return vm_on(cluster_, node, thing_->id).infoRequest().send().then([found](auto response) {
        *found = Info(response.getInfo());
      });
    };
    const std::optional<Failure> failure = co_await failure_in(cluster_.locator.at_owner(thing_, ask));
    if (!failure) {
      co_return *found;
    }
    if (failure->code == ErrorCode::UNAVAILABLE) {
      if (const Locator::Location location = co_await cluster_.locator.locate(thing_->id, tenant_);
          location.unreachable) {
        co_return as_unreachable(**location.unreachable);
      }
    }
    fail(failure->code, failure->message);
  }

  template <typename Context, typename Method>
  kj::Promise<void> pass(Context context, Method method) {
    allow_cancellation(context);
    return cluster_.locator.at_owner(thing_, [this, context, method](const std::string& node) {
      return forward(context, vm_on(cluster_, node, thing_->id), method);
    });
  }

  using Fork = api::Vm::Fork;

  Cluster& cluster_;
  Rights rights_;
  LastSeen thing_;
  std::string tenant_;
};

}  // namespace

api::Vm::Client route_vm(Cluster& cluster, const Rights& rights, const std::string& id,
                         const std::string& tenant, const std::string& node) {
  return kj::heap<RoutedVm>(cluster, rights, last_seen(id, node), tenant);
}

}  // namespace ramet
