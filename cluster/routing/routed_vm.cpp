// A VM on any node, and its files.
#include "ramet/api/gateway/previews.h"
#include "ramet/api/rpc/vm_server.h"
#include "ramet/cluster/routing/creation.h"
#include "ramet/cluster/routing/merged_lists.h"
#include "ramet/cluster/routing/routed_thing.h"

namespace ramet {
namespace {

using Info = Message<api::VmInfo>;

api::Vm::Client vm_on(Routing& routing, const std::string& node, const std::string& id) {
  auto request = routing.tenant_on(node).getVmRequest();
  request.setId(id);
  return request.send().getVm();
}

class RoutedFiles final : public RoutedThing<api::Files> {
 public:
  RoutedFiles(Routing& routing, std::shared_ptr<Locator::LastSeen> vm, std::string user)
      : RoutedThing(routing, std::move(vm)), user_(std::move(user)) {}

 private:
  // The capability has a worker in the guest, so it is kept for as long as it works.
  api::Files::Client open_on(const std::string& node) override {
    if (node != std::exchange(node_, node)) {
      auto request = vm_on(routing_, node, thing_->id).filesRequest();
      request.setUser(user_);
      files_ = request.send().getFiles();
    }
    return files_;
  }

  std::optional<kj::Promise<void>> answer_any(const Method& method, AnyCall call) override {
    auto answer = RoutedThing::answer_any(method, call);
    if (!answer) {
      return std::nullopt;
    }
    return answer->catch_([this](kj::Exception&& failure) {
      if (const ErrorCode code = to_failure(failure).code;
          code == ErrorCode::UNAVAILABLE || code == ErrorCode::NOT_FOUND) {
        node_.clear();
      }
      kj::throwFatalException(kj::mv(failure));
    });
  }

  std::string user_;
  std::string node_;
  api::Files::Client files_ = nullptr;
};

class RoutedVm final : public RoutedThing<api::Vm> {
 public:
  RoutedVm(Routing& routing, Rights rights, std::shared_ptr<Locator::LastSeen> vm, std::string tenant)
      : RoutedThing(routing, std::move(vm)), rights_(std::move(rights)), tenant_(std::move(tenant)) {}

 private:
  api::Vm::Client open_on(const std::string& node) override { return vm_on(routing_, node, thing_->id); }

  kj::Promise<void> info(InfoContext context) override {
    return inspect().then([context](const Info& info) mutable { context.getResults().setInfo(*info); });
  }

  kj::Promise<void> exec(ExecContext context) override {
    require_valid_command(context.getParams().getCommand());
    const CommandId id = CommandId::generate();
    return answer_exec(*routing_.followers.link_to(thing_, id), context, id);
  }

  kj::Promise<void> attach(AttachContext context) override {
    return answer_attach(*routing_.followers.link_to(thing_, CommandId(context.getParams().getId())),
                         context);
  }

  kj::Promise<void> spawn(SpawnContext context) override {
    require_valid_command(context.getParams().getCommand());
    const CommandId id = CommandId::generate();
    return answer_spawn(*routing_.followers.link_to(thing_, id), context, id);
  }

  kj::Promise<void> files(FilesContext context) override {
    require_no_nul("a user's name", context.getParams().getUser());
    context.getResults().setFiles(kj::heap<RoutedFiles>(routing_, thing_, context.getParams().getUser()));
    return kj::READY_NOW;
  }

  // The URL leads to this node's gateway, which finds the VM wherever it is.
  kj::Promise<void> preview(PreviewContext context) override {
    return inspect().then([this, context](const Info& info) mutable {
      describe_preview(routing_.backend.runtime.services(), *info, rights_.token(), context.getParams(),
                       context.getResults().initPreview());
    });
  }

  kj::Promise<void> tree(TreeContext context) override {
    return inspect().then(
        [this, context](const Info& info) { return list_tree_everywhere(routing_, *info, context); });
  }

  kj::Promise<void> fork(ForkContext context) override {
    return make([this, context,
                 request = fork_request(context, thing_->id, tenant_)](const std::string& node) {
      return fork_on(node, request).then([this, context = context](const IdempotentResult& result) mutable {
        answer_fork(context, *result, [this](auto info) { return route_vm(routing_, rights_, info); });
      });
    });
  }

  // A fork that doesn't fit on its parent's node spreads over the others.
  Async<IdempotentResult> fork_on(std::string node, Message<msg::Fork> request) {
    const Envelope message = envelope("", request);
    try {
      const Envelope reply = co_await routing_.peers.members.send(node, message);
      co_return content_of<records::IdempotentResult>(reply);
    } catch (const kj::Exception& exception) {
      if (to_failure(exception).code != ErrorCode::NO_CAPACITY) {
        throw;
      }
    }
    auto spreading = routing_.peers.members.peer(node).spreadRequest();
    spreading.setRequest(*request);
    const auto response = co_await spreading.send();
    co_return IdempotentResult(response.getResult());
  }

  kj::Promise<void> snapshot(SnapshotContext context) override {
    return make([this, context](const std::string& node) {
      return answer_snapshot(context, thing_->id, tenant_, sending_to(node))
          .then([this, context = context, node]() mutable {
            auto results = context.getResults();
            results.setSnapshot(route_snapshot(routing_, results.asReader().getInfo().getId(), node));
          });
    });
  }

  // It is not safe to repeat, so a VM that finds no room stays where it is. If the caller leaves early, the
  // loan may end before the VM's actor has the snapshot, and the VM is then left as it was.
  kj::Promise<void> rollback(RollbackContext context) override {
    return routing_.locator.at_owner(
        thing_,
        [this, context](const std::string& node) mutable {
          return borrow(routing_, node, tenant_, context.getParams().getSnapshot())
              .then([this, context, node](std::shared_ptr<void> loan) {
                return answer_rollback(context, thing_->id, sending_to(node)).attach(std::move(loan));
              });
        },
        Locator::Room::kStay);
  }

  kj::Promise<void> make(const Locator::Attempt& work) {
    return routing_.locator.at_owner(
        thing_, [this, work](const std::string& node) { return routing_.make_on(node, work); },
        Locator::Room::kStay);
  }

  Async<Info> inspect() {
    const auto found = std::make_shared<Info>();
    const Locator::Attempt ask = [this, found](const std::string& node) {
      return open_on(node).infoRequest().send().then(
          [found](auto response) { *found = Info(response.getInfo()); });
    };
    const std::optional<Failure> failure = co_await failure_in(routing_.locator.at_owner(thing_, ask));
    if (!failure) {
      co_return *found;
    }
    if (failure->code == ErrorCode::UNAVAILABLE) {
      if (const Locator::Location location = co_await routing_.locator.locate(thing_->id, tenant_);
          location.unreachable) {
        co_return as_unreachable(**location.unreachable);
      }
    }
    fail(failure->code, failure->message);
  }

  Rights rights_;
  std::string tenant_;
};

}  // namespace

api::Vm::Client route_vm(Routing& routing, const Rights& rights, const std::string& id,
                         const std::string& tenant, const std::string& node) {
  return kj::heap<RoutedVm>(routing, rights, last_seen(id, node), tenant);
}

}  // namespace ramet
