#include "ramet/api/rpc/vm_server.h"

#include "ramet/actors/core/task.h"
#include "ramet/actors/guest/files.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/api/gateway/previews.h"
#include "ramet/api/rpc/transfers.h"
#include "ramet/api/rpc/usage.h"
#include "ramet/api/rpc/waking.h"
#include "ramet/api/specs/running.h"

namespace ramet {
namespace {

template <typename Params>
OptionalSink output_of(Params params) {
  return params.hasStdout() ? OptionalSink(params.getStdout()) : std::nullopt;
}

template <typename Params>
OptionalSink errors_of(Params params) {
  return params.hasStderr() ? OptionalSink(params.getStderr()) : std::nullopt;
}

class VmServer final : public api::Vm::Server {
 public:
  VmServer(Runtime& runtime, Rights rights, VmId id, std::string tenant)
      : runtime_(runtime), rights_(std::move(rights)), id_(std::move(id)), tenant_(std::move(tenant)) {}

 private:
  kj::Promise<void> info(InfoContext context) override {
    context.getResults().setInfo(*describe());
    return kj::READY_NOW;
  }

  kj::Promise<void> suspend(SuspendContext context) override {
    return answer_with_info(context, naming<msg::Suspend>(id_));
  }

  kj::Promise<void> resume(ResumeContext context) override {
    return answer_with_info(context, naming<msg::Resume>(id_));
  }

  kj::Promise<void> start(StartContext context) override {
    return answer_with_info(context, naming<msg::Start>(id_));
  }

  kj::Promise<void> stop(StopContext context) override {
    const auto params = context.getParams();
    const bool is_default = params.getGraceMillis() == api::DEFAULT_GRACE_MILLIS && !params.getExactGrace();
    return answer_with_info(context, naming<msg::Stop>(id_).with([&](auto root) {
      root.setGraceMillis(is_default ? runtime_.services().settings.deadlines.stop.count()
                                     : params.getGraceMillis());
    }));
  }

  kj::Promise<void> rollback(RollbackContext context) override {
    return answer_with_info(context, naming<msg::Rollback>(id_).with([&](auto root) {
      root.setSnapshot(context.getParams().getSnapshot());
    }));
  }

  kj::Promise<void> update(UpdateContext context) override {
    allow_cancellation(context);
    auto updated = runtime_.update_vm(naming<msg::Update>(id_).with([&](auto root) {
      root.setPolicy(context.getParams().getPolicy());
      root.setSetLabels(context.getParams().getSetLabels());
      root.setRemoveLabels(context.getParams().getRemoveLabels());
      root.setGrant(context.getParams().getGrant());
      root.setRevoke(context.getParams().getRevoke());
    }));
    return updated.then(
        [context](const Message<api::VmInfo>& info) mutable { context.getResults().setInfo(*info); });
  }

  kj::Promise<void> revokePreviews(RevokePreviewsContext context) override {
    allow_cancellation(context);
    return done(
        runtime_.update_vm(naming<msg::Update>(id_).with([](auto root) { root.setRevokesPreviews(true); })));
  }

  kj::Promise<void> exec(ExecContext context) override {
    allow_cancellation(context);
    require_valid_command(context.getParams().getCommand());
    return when_awake([this, context] { return answer_exec(agent(), context, CommandId::generate()); });
  }

  kj::Promise<void> attach(AttachContext context) override {
    allow_cancellation(context);
    std::ignore = CommandId(context.getParams().getId());
    return when_awake([this, context] { return answer_attach(agent(), context); });
  }

  kj::Promise<void> spawn(SpawnContext context) override {
    allow_cancellation(context);
    require_valid_command(context.getParams().getCommand());
    return when_awake([this, context] { return answer_spawn(agent(), context, CommandId::generate()); });
  }

  kj::Promise<void> signalCommand(SignalCommandContext context) override {
    allow_cancellation(context);
    const auto params = context.getParams();
    return when_awake([this, command = CommandId(params.getId()), number = params.getNumber()] {
      return signal_guest_command(agent(), command, number);
    });
  }

  kj::Promise<void> files(FilesContext context) override {
    const auto user = context.getParams().getUser();
    require_no_nul("a user's name", user);
    const Waker waker = [&runtime = runtime_, id = id_](auto use) {
      return ramet::when_awake(runtime, id,
                               [&runtime, id, use] { return use(runtime.hypervisor().agent(id)); });
    };
    context.getResults().setFiles(serve_guest_files(waker, user));
    return kj::READY_NOW;
  }

  kj::Promise<void> connect(ConnectContext context) override {
    require_valid_port(context.getParams().getPort());
    return answer_with_port(runtime_, id_, context.getParams().getPort(), context);
  }

  kj::Promise<void> connectSsh(ConnectSshContext context) override {
    return answer_with_port(runtime_, id_, GuestPort::kSsh, context);
  }

  kj::Promise<void> preview(PreviewContext context) override {
    describe_preview(runtime_.services(), *describe(), rights_.token(), context.getParams(),
                     context.getResults().initPreview());
    return kj::READY_NOW;
  }

  kj::Promise<void> readServiceLog(ReadServiceLogContext context) override {
    allow_cancellation(context);
    return read_service_log(runtime_, id_, context.getParams());
  }

  kj::Promise<void> restartService(RestartServiceContext context) override {
    allow_cancellation(context);
    return restart_service(runtime_, id_, context.getParams().getName());
  }

  kj::Promise<void> usage(UsageContext context) override {
    report_usage(runtime_.services(), id_, context.getResults().initUsage());
    return kj::READY_NOW;
  }

  kj::Promise<void> listCommands(ListCommandsContext context) override {
    allow_cancellation(context);
    if (!runtime_.hypervisor().is_awake(id_)) {
      fail(ErrorCode::WRONG_STATE, "VM ", id_,
           " is not running, and only its guest knows its commands; `resume` or `start` it");
    }
    return list_guest_commands(agent()).then([context](const Message<msg::Commands>& listed) mutable {
      context.getResults().setCommands(listed->getCommands());
    });
  }

  kj::Promise<void> fork(ForkContext context) override {
    allow_cancellation(context);
    const auto request = naming<msg::Fork>(id_).with([&](auto root) {
      root.setCount(context.getParams().getCount());
      root.setIdempotencyKey(context.getParams().getIdempotencyKey());
      root.setTenant(tenant_);
    });
    return runtime_.ask<records::IdempotentResult>(request).then(
        [this, context](const IdempotentResult& result) mutable {
          context.getResults().setPauseNanos(result->getPauseNanos());
          auto forks = context.getResults().initForks(result->getVms().size());
          for (unsigned index = 0; index < forks.size(); ++index) {
            const auto info = result->getVms()[index];
            forks[index].setVm(serve_vm(runtime_, rights_, info));
            forks[index].setInfo(info);
          }
        });
  }

  kj::Promise<void> snapshot(SnapshotContext context) override {
    allow_cancellation(context);
    const auto request = naming<msg::TakeSnapshot>(id_).with([&](auto root) {
      root.setName(context.getParams().getName());
      root.setLabels(context.getParams().getLabels());
      root.setIdempotencyKey(context.getParams().getIdempotencyKey());
      root.setTenant(tenant_);
    });
    return runtime_.ask<records::IdempotentResult>(request).then([this, context](
                                                                     const IdempotentResult& result) mutable {
      context.getResults().setSnapshot(serve_snapshot(runtime_, SnapshotId(result->getSnapshot().getId())));
      context.getResults().setInfo(result->getSnapshot());
      context.getResults().setPauseNanos(result->getPauseNanos());
    });
  }

  kj::Promise<void> exportTo(ExportToContext context) override {
    allow_cancellation(context);
    return export_vm(runtime_, id_, context.getParams().getArchive());
  }

  kj::Promise<void> tree(TreeContext context) override {
    const auto request = naming<msg::ListTree>(id_).with([&](auto root) {
      root.setCursor(context.getParams().getCursor());
      root.setLimit(context.getParams().getLimit());
    });
    const auto page = list_tree(runtime_.services().catalog, *request);
    context.getResults().setMembers(page->getMembers());
    context.getResults().setNextCursor(page->getNextCursor());
    return kj::READY_NOW;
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
    return when_awake([this, context]() mutable {
      return runtime_.hypervisor().write_console(id_, bytes_of(context.getParams().getData()));
    });
  }

  kj::Promise<void> delete_(DeleteContext context) override {
    allow_cancellation(context);
    return done(runtime_.ask<msg::Done>(naming<msg::Delete>(id_)));
  }

  template <typename Context, typename Request>
  kj::Promise<void> answer_with_info(Context context, const Message<Request>& request) {
    allow_cancellation(context);
    return runtime_.ask<api::VmInfo>(request).then(
        [context](const Message<api::VmInfo>& info) mutable { context.getResults().setInfo(*info); });
  }

  kj::Promise<void> when_awake(const std::function<kj::Promise<void>()>& use) {
    return ramet::when_awake(runtime_, id_, use);
  }

  AgentLink& agent() { return runtime_.hypervisor().agent(id_); }

  // Questions go around the actors, which may be waiting for the disk.
  [[nodiscard]] Message<api::VmInfo> describe() const {
    const storage::Catalog& catalog = runtime_.services().catalog;
    return describe_vm(*catalog.vm(id_), catalog.node_id());
  }

  Runtime& runtime_;
  Rights rights_;
  VmId id_;
  std::string tenant_;
};

class SnapshotServer final : public api::Snapshot::Server {
 public:
  SnapshotServer(Runtime& runtime, SnapshotId id) : runtime_(runtime), id_(std::move(id)) {}

 private:
  kj::Promise<void> info(InfoContext context) override {
    context.getResults().setInfo(*runtime_.services().catalog.published(id_));
    return kj::READY_NOW;
  }

  kj::Promise<void> exportTo(ExportToContext context) override {
    allow_cancellation(context);
    return export_snapshot(runtime_, id_, context.getParams().getArchive());
  }

  kj::Promise<void> delete_(DeleteContext context) override {
    allow_cancellation(context);
    const auto request = Message<msg::DeleteSnapshot>::build([&](auto root) { root.setSnapshot(id_.str()); });
    return done(runtime_.ask<msg::Done>(request));
  }

  Runtime& runtime_;
  SnapshotId id_;
};

}  // namespace

api::Vm::Client serve_vm(Runtime& runtime, const Rights& rights, VmId id, std::string tenant) {
  return kj::heap<VmServer>(runtime, rights, std::move(id), std::move(tenant));
}

kj::Promise<void> answer_exec(AgentLink& agent,
                              capnp::CallContext<api::Vm::ExecParams, api::Vm::ExecResults> context,
                              const CommandId& id) {
  const auto params = context.getParams();
  return start_guest_process(agent, params.getCommand(), output_of(params), errors_of(params), id)
      .then([context](GuestProcess started) mutable {
        context.getResults().setId(started.id.str());
        context.getResults().setProcess(kj::mv(started.process));
        context.getResults().setStdin(kj::mv(started.input));
      });
}

kj::Promise<void> answer_attach(AgentLink& agent,
                                capnp::CallContext<api::Vm::AttachParams, api::Vm::AttachResults> context) {
  const auto params = context.getParams();
  return attach_guest_process(agent, CommandId(params.getId()), output_of(params), errors_of(params))
      .then([context](GuestProcess attached) mutable {
        context.getResults().setProcess(kj::mv(attached.process));
        context.getResults().setStdin(kj::mv(attached.input));
        context.getResults().setInfo(*attached.info);
        context.getResults().setLostBytes(attached.lost_bytes);
      });
}

kj::Promise<void> answer_spawn(AgentLink& agent,
                               capnp::CallContext<api::Vm::SpawnParams, api::Vm::SpawnResults> context,
                               const CommandId& id) {
  return spawn_guest_command(agent, context.getParams().getCommand(), id)
      .then([context](const CommandId& started) mutable { context.getResults().setId(started.str()); });
}

api::Snapshot::Client serve_snapshot(Runtime& runtime, SnapshotId id) {
  return kj::heap<SnapshotServer>(runtime, std::move(id));
}

}  // namespace ramet
