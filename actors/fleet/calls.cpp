#include "ramet/actors/fleet/calls.h"

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet::fleet {
namespace {

api::Vm::Client find_vm(const Subject& subject) {
  auto request = subject.tenant.getVmRequest();
  request.setId(subject.vm);
  return request.send().getVm();
}

capnp::DynamicCapability::Client find_target(const Subject& subject, capnp::InterfaceSchema interface) {
  if (interface == capnp::Schema::from<api::Vm>()) {
    return find_vm(subject);
  }
  if (interface == capnp::Schema::from<api::Admin>()) {
    return subject.tenant.getAdminRequest().send().getAdmin();
  }
  return kj::cp(subject.tenant);
}

Answer<api::SnapshotInfo> describe_snapshot(api::Snapshot::Client snapshot) {
  return snapshot.infoRequest().send().then(
      [](auto results) { return Message<api::SnapshotInfo>(results.getInfo()); });
}

api::Snapshot::Client find_snapshot(api::Tenant::Client& tenant, capnp::Text::Reader id_or_name) {
  auto request = tenant.getSnapshotRequest();
  request.setIdOrName(id_or_name);
  return request.send().getSnapshot();
}

template <typename Info>
kj::Promise<void> keep_unless_gone(Answer<Info> answer, std::vector<Message<Info>>& kept) {
  return answer.then([&kept](const Message<Info>& info) { kept.push_back(info); },
                     [](kj::Exception&& failure) {
                       if (to_failure(failure).code != ErrorCode::NOT_FOUND) {
                         kj::throwFatalException(kj::mv(failure));
                       }
                     });
}

struct Output {
  std::string bytes;
  uint64_t dropped_bytes = 0;
};

api::ByteSink::Client collect(const std::shared_ptr<Output>& output, uint64_t limit_bytes) {
  return sink_to([=](std::string_view data) {
    const std::string_view kept = data.substr(0, limit_bytes - output->bytes.size());
    output->bytes += kept;
    output->dropped_bytes += data.size() - kept.size();
  });
}

kj::Promise<void> feed(api::ByteSink::Client sink, Bytes input) {
  constexpr size_t kPieceBytes = 64 << 10;
  if (input.empty()) {
    return end_sink(kj::mv(sink));
  }
  const Bytes piece = input.first(std::min(input.size(), kPieceBytes));
  auto request = sink.writeRequest();
  request.setData(data_of(piece));
  return request.send().then(
      [sink, rest = input.subspan(piece.size())]() mutable { return feed(sink, rest); });
}

}  // namespace

kj::Promise<capnp::Response<capnp::DynamicStruct>> call_method(const Subject& subject,
                                                               capnp::DynamicStruct::Reader params) {
  const auto method = Method::taking(params.getSchema().getProto().getId())->schema;
  auto request = find_target(subject, method.getContainingInterface()).newRequest(method);
  copy_fields(params, request);
  // An administrator's method names its VM.
  if (params.getSchema().findFieldByName("vm") != nullptr) {
    request.set("vm", capnp::Text::Reader(subject.vm));
  }
  return request.send().dropPipeline();
}

Answer<api::VmInfo> describe_vm(api::Tenant::Client& tenant, const std::string& id) {
  return call<api::VmInfo>({tenant, id}, Message<Inspect>());
}

template <>
Answer<Page> call(const Subject& subject, const Message<Describe>& request) {
  if (request->getIds().size() > api::MAX_PAGE_SIZE) {
    fail(ErrorCode::INVALID_ARGUMENT, "one request describes up to ", api::MAX_PAGE_SIZE, " ids");
  }
  struct Found {
    std::vector<Message<api::VmInfo>> vms;
    std::vector<Message<api::SnapshotInfo>> snapshots;
  };
  auto found = kj::heap<Found>();
  auto answers = kj::heapArrayBuilder<kj::Promise<void>>(request->getIds().size());
  for (const auto id : request->getIds()) {
    answers.add(
        is_id(VmKind::kPrefix, view(id))
            ? keep_unless_gone(describe_vm(subject.tenant, id), found->vms)
            : keep_unless_gone(describe_snapshot(find_snapshot(subject.tenant, id)), found->snapshots));
  }
  return kj::joinPromises(answers.finish()).then([found = kj::mv(found)] {
    return Message<Page>::build([&](auto page) {
      fill_structs(page.initVms(found->vms.size()), found->vms);
      fill_structs(page.initSnapshots(found->snapshots.size()), found->snapshots);
    });
  });
}

template <>
Answer<Done> call(const Subject& subject, const Message<DeleteSnapshot>& request) {
  return find_snapshot(subject.tenant, request->getIdOrName())
      .deleteRequest()
      .send()
      .then([](auto /*results*/) { return Message<Done>(); });
}

template <>
Answer<Ran> call(const Subject& subject, const Message<Run>& request) {
  if (request->getOutputLimitBytes() > MAX_OUTPUT_BYTES) {
    fail(ErrorCode::INVALID_ARGUMENT, "outputLimitBytes may be up to ", MAX_OUTPUT_BYTES);
  }
  const auto output = std::make_shared<Output>();
  const auto errors = std::make_shared<Output>();
  auto starting = find_vm(subject).execRequest();
  starting.setCommand(request->getCommand());
  starting.setStdout(collect(output, request->getOutputLimitBytes()));
  starting.setStderr(collect(errors, request->getOutputLimitBytes()));
  return starting.send().then([=](auto started) {
    // The wait tells of any failure that matters.
    auto feeding = feed(started.getStdin(), bytes_of(request->getInput()))
                       .eagerlyEvaluate([](kj::Exception&& /*failure*/) {});
    auto ended = started.getProcess().waitRequest().send().then([=](auto results) {
      return Message<Ran>::build([&](auto ran) {
        ran.setExit(results.getExit());
        ran.setStdout(data_of(bytes_of(std::string_view(output->bytes))));
        ran.setStderr(data_of(bytes_of(std::string_view(errors->bytes))));
        ran.setDroppedBytes(output->dropped_bytes + errors->dropped_bytes);
      });
    });
    return ended.attach(kj::mv(feeding), kj::mv(started));
  });
}

kj::Promise<std::string> find_cursor(api::Tenant::Client& tenant, Subscribe::Reader request) {
  auto subscribing = tenant.subscribeRequest();
  subscribing.setFrom(request.getFrom());
  return subscribing.send().then([](auto results) { return std::string(results.getCursor()); });
}

Answer<Events> events_after(api::Tenant::Client& tenant, const std::string& cursor) {
  auto subscribing = tenant.subscribeRequest();
  subscribing.getFrom().setAfter(cursor);
  auto subscription = subscribing.send().getSubscription();
  auto next = subscription.nextRequest();
  next.setLimit(api::MAX_PAGE_SIZE);
  return next.send().then([subscription](auto results) {
    return Message<Events>::build([&](auto root) { root.setEvents(results.getEvents()); });
  });
}

}  // namespace ramet::fleet
