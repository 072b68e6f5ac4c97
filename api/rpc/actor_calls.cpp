#include "ramet/api/rpc/actor_calls.h"

namespace ramet {

kj::Promise<void> answer_by_actor(const Method& method, AnyCall call, const std::string& id,
                                  const Send& send) {
  const auto request = Envelope::build([&](msg::Envelope::Builder root) {
    root.setTo(id);
    root.setType(method.schema.getParamType().getProto().getId());
    root.getContent().set(call.getParams());
  });
  return send(request).then([&method, call](const Envelope& reply) mutable {
    auto results = call.getResults().initAs<capnp::DynamicStruct>(method.schema.getResultType());
    for (const auto info : results.getSchema().getFields()) {
      results.set(info, reply->getContent().getAs<capnp::DynamicStruct>(info.getType().asStruct()));
    }
  });
}

Message<msg::Fork> fork_request(ForkCall& call, const std::string& vm, const std::string& tenant) {
  return Message<msg::Fork>::build([&](auto root) {
    copy_fields(call.getParams(), root);
    root.setVm(vm);
    root.setTenant(tenant);
  });
}

void answer_fork(ForkCall& call, records::IdempotentResult::Reader result,
                 const std::function<api::Vm::Client(api::VmInfo::Reader)>& serve) {
  call.getResults().setPauseNanos(result.getPauseNanos());
  auto forks = call.getResults().initForks(result.getVms().size());
  for (unsigned index = 0; index < forks.size(); ++index) {
    forks[index].setVm(serve(result.getVms()[index]));
    forks[index].setInfo(result.getVms()[index]);
  }
}

kj::Promise<void> answer_snapshot(SnapshotCall call, const std::string& vm, const std::string& tenant,
                                  const Send& send) {
  // Every field is set, so that an absent one has the same fingerprint as an empty one.
  const auto request = Message<msg::TakeSnapshot>::build([&](auto root) {
    root.setVm(vm);
    root.setName(call.getParams().getName());
    root.setLabels(call.getParams().getLabels());
    root.setIdempotencyKey(call.getParams().getIdempotencyKey());
    root.setTenant(tenant);
  });
  return send(envelope(vm, request)).then([call](const Envelope& reply) mutable {
    const auto result = content_of<records::IdempotentResult>(reply);
    call.getResults().setInfo(result->getSnapshot());
    call.getResults().setPauseNanos(result->getPauseNanos());
  });
}

kj::Promise<void> answer_rollback(RollbackCall call, const std::string& vm, const Send& send) {
  return send(envelope(vm, Message<api::Vm::RollbackParams>(call.getParams())))
      .then([call](const Envelope& reply) mutable {
        call.getResults().setInfo(*content_of<api::VmInfo>(reply));
      });
}

}  // namespace ramet
