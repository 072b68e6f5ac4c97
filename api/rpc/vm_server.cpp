#include "ramet/api/rpc/vm_server.h"

#include "ramet/actors/core/task.h"
#include "ramet/actors/guest/files.h"
#include "ramet/actors/guest/process.h"
#include "ramet/actors/node/bucket_work.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/api/gateway/previews.h"
#include "ramet/api/rpc/actor_calls.h"
#include "ramet/api/rpc/transfers.h"
#include "ramet/api/rpc/usage.h"
#include "ramet/api/rpc/waking.h"
#include "ramet/api/specs/running.h"

namespace ramet {
namespace {

template <typename Params>
OptionalSink stdout_of(Params params) {
  return params.hasStdout() ? OptionalSink(params.getStdout()) : std::nullopt;
}

template <typename Params>
OptionalSink errors_of(Params params) {
  return params.hasStderr() ? OptionalSink(params.getStderr()) : std::nullopt;
}

Send sending_to(Runtime& runtime) {
  return [&runtime](const Envelope& request) { return runtime.send(request); };
}

// Serves a thing that has an actor on this node.
template <typename Interface, typename Id>
class ThingServer : public AnnotatedServer<Interface> {
 public:
  ThingServer(Runtime& runtime, Id id) : runtime_(runtime), id_(std::move(id)) {}

 protected:
  std::optional<kj::Promise<void>> answer_any(const Method& method, AnyCall call) override {
    if (method.route != Route::ACTOR) {
      return std::nullopt;
    }
    return answer_by_actor(method, call, id_.str(), sending_to(runtime_));
  }

  Runtime& runtime_;
  Id id_;
};

class VmServer final : public ThingServer<api::Vm, VmId> {
 public:
  VmServer(Runtime& runtime, Rights rights, VmId id, std::string tenant)
      : ThingServer(runtime, std::move(id)), rights_(std::move(rights)), tenant_(std::move(tenant)) {}

 private:
  kj::Promise<void> info(InfoContext context) override {
    context.getResults().setInfo(*describe());
    if (const auto& bucket = runtime_.services().bucket) {
      bucket->describe(id_, context.getResults().getInfo().initBucket());
    }
    return kj::READY_NOW;
  }

  kj::Promise<void> sync(SyncContext /*context*/) override { return sync_thing(runtime_, id_.str()); }

  kj::Promise<void> rollback(RollbackContext context) override {
    return answer_rollback(context, id_.str(), sending_to(runtime_));
  }

  kj::Promise<void> exec(ExecContext context) override {
    require_valid_command(context.getParams().getCommand());
    return when_awake([this, context] { return answer_exec(agent(), context, CommandId::generate()); });
  }

  kj::Promise<void> attach(AttachContext context) override {
    std::ignore = CommandId(context.getParams().getId());
    return when_awake([this, context] { return answer_attach(agent(), context); });
  }

  kj::Promise<void> spawn(SpawnContext context) override {
    require_valid_command(context.getParams().getCommand());
    return when_awake([this, context] { return answer_spawn(agent(), context, CommandId::generate()); });
  }

  kj::Promise<void> signalCommand(SignalCommandContext context) override {
    const auto params = context.getParams();
    return when_awake([this, command = CommandId(params.getId()), number = params.getNumber()] {
      return signal_guest_command(agent(), command, number);
    });
  }

  kj::Promise<void> sendToCommand(SendToCommandContext context) override {
    const auto params = context.getParams();
    return when_awake([this, command = CommandId(params.getId()), input = params.getInput()] {
      return send_to_guest_command(agent(), command, input);
    });
  }

  kj::Promise<void> files(FilesContext context) override {
    const auto user = context.getParams().getUser();
    require_no_nul("a user's name", user);
    const Waker waker = [&runtime = runtime_, id = id_](auto use) {
      return ramet::when_awake(runtime, id,
                               [&runtime, id, use] { return use(runtime.host().vmms.agent(id)); });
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
    return read_service_log(runtime_, id_, context.getParams());
  }

  kj::Promise<void> restartService(RestartServiceContext context) override {
    return restart_service(runtime_, id_, context.getParams().getName());
  }

  kj::Promise<void> usage(UsageContext context) override {
    report_usage(runtime_.services(), id_, context.getResults().initUsage());
    return kj::READY_NOW;
  }

  kj::Promise<void> stats(StatsContext context) override {
    return measure_stats(runtime_, id_).then([context](const Message<api::VmStats>& stats) mutable {
      context.getResults().setStats(*stats);
    });
  }

  kj::Promise<void> resize(ResizeContext context) override {
    return resize_vm(runtime_, id_, Resize(context.getParams()))
        .then([context](const Message<api::VmInfo>& info) mutable { context.getResults().setInfo(*info); });
  }

  kj::Promise<void> listCommands(ListCommandsContext context) override {
    if (!runtime_.host().vmms.is_awake(id_)) {
      fail(ErrorCode::WRONG_STATE, "VM ", id_,
           " is not running, and only its guest knows its commands; `resume` or `start` it");
    }
    return list_guest_commands(agent()).then([context](const Message<msg::Commands>& listed) mutable {
      context.getResults().setCommands(listed->getCommands());
    });
  }

  kj::Promise<void> fork(ForkContext context) override {
    return runtime_.ask_node<records::IdempotentResult>(fork_request(context, id_.str(), tenant_))
        .then([this, context](const IdempotentResult& result) mutable {
          answer_fork(context, *result, [this](auto info) { return serve_vm(runtime_, rights_, info); });
        });
  }

  kj::Promise<void> snapshot(SnapshotContext context) override {
    return answer_snapshot(context, id_.str(), tenant_, sending_to(runtime_)).then([this, context]() mutable {
      auto results = context.getResults();
      results.setSnapshot(serve_snapshot(runtime_, SnapshotId(results.asReader().getInfo().getId())));
    });
  }

  kj::Promise<void> exportTo(ExportToContext context) override {
    return export_vm(runtime_, id_, context.getParams().getArchive());
  }

  kj::Promise<void> tree(TreeContext context) override {
    const auto request = Message<msg::ListTree>::build([&](auto root) {
      copy_fields(context.getParams(), root);
      root.setTree(describe()->getTree());
    });
    copy_fields(*list_tree(runtime_.services().catalog, *request), context.getResults());
    return kj::READY_NOW;
  }

  // At once, so that the connection's throttle sees the large answer before it reads many more calls.
  kj::Promise<void> readConsole(ReadConsoleContext context) override {
    std::ignore = runtime_.services().catalog.vm(id_);
    const auto part = runtime_.host().vmms.run_directory().read_console(id_, context.getParams().getOffset());
    context.getResults().setData(data_of(part.data));
    context.getResults().setNextOffset(part.next_offset);
    return kj::READY_NOW;
  }

  kj::Promise<void> writeConsole(WriteConsoleContext context) override {
    return when_awake([this, context]() mutable {
      return runtime_.host().vmms.write_console(id_, bytes_of(context.getParams().getData()));
    });
  }

  kj::Promise<void> when_awake(const std::function<kj::Promise<void>()>& use) {
    return ramet::when_awake(runtime_, id_, use);
  }

  AgentLink& agent() { return runtime_.host().vmms.agent(id_); }

  // Questions go around the actors, which may be waiting for the disk.
  [[nodiscard]] Message<api::VmInfo> describe() const {
    const storage::Catalog& catalog = runtime_.services().catalog;
    return describe_vm(*catalog.vm(id_), catalog.node_id());
  }

  Rights rights_;
  std::string tenant_;
};

class SnapshotServer final : public ThingServer<api::Snapshot, SnapshotId> {
 public:
  using ThingServer::ThingServer;

 private:
  kj::Promise<void> info(InfoContext context) override {
    context.getResults().setInfo(*runtime_.services().catalog.published(id_));
    return kj::READY_NOW;
  }

  kj::Promise<void> exportTo(ExportToContext context) override {
    return export_snapshot(runtime_, id_, context.getParams().getArchive());
  }

  kj::Promise<void> sync(SyncContext /*context*/) override { return sync_thing(runtime_, id_.str()); }
};

}  // namespace

api::Vm::Client serve_vm(Runtime& runtime, const Rights& rights, VmId id, std::string tenant) {
  return kj::heap<VmServer>(runtime, rights, std::move(id), std::move(tenant));
}

kj::Promise<void> answer_exec(AgentLink& agent,
                              capnp::CallContext<api::Vm::ExecParams, api::Vm::ExecResults> context,
                              const CommandId& id) {
  const auto params = context.getParams();
  return start_guest_process(agent, params.getCommand(), stdout_of(params), errors_of(params), id)
      .then([context](GuestProcess started) mutable {
        context.getResults().setId(started.id.str());
        context.getResults().setPid(started.pid);
        context.getResults().setProcess(kj::mv(started.process));
        context.getResults().setStdin(kj::mv(started.input));
      });
}

kj::Promise<void> answer_attach(AgentLink& agent,
                                capnp::CallContext<api::Vm::AttachParams, api::Vm::AttachResults> context) {
  const auto params = context.getParams();
  return attach_guest_process(agent, CommandId(params.getId()), stdout_of(params), errors_of(params))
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
