#include "ramet/actors/fleet/calls.h"

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet::fleet {
namespace {

template <typename Info = api::VmInfo, typename Request>
Answer<Info> info_from(Request&& request) {
  return request.send().then([](auto results) { return Message<Info>(results.getInfo()); });
}

template <typename Request>
Answer<Done> when_answered(Request&& request) {
  return request.send().then([](auto /*results*/) { return Message<Done>(); });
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

class Collector final : public api::ByteSink::Server {
 public:
  Collector(std::shared_ptr<Output> output, uint64_t limit_bytes)
      : output_(std::move(output)), limit_bytes_(limit_bytes) {}

 private:
  kj::Promise<void> write(WriteContext context) override {
    const std::string_view data = view(bytes_of(context.getParams().getData()));
    const std::string_view kept = data.substr(0, limit_bytes_ - output_->bytes.size());
    output_->bytes += kept;
    output_->dropped_bytes += data.size() - kept.size();
    return kj::READY_NOW;
  }

  kj::Promise<void> end(EndContext /*context*/) override { return kj::READY_NOW; }

  std::shared_ptr<Output> output_;
  uint64_t limit_bytes_;
};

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

Answer<api::VmInfo> call(api::Tenant::Client& tenant, Create::Reader request) {
  auto creating = tenant.createRequest();
  creating.setSpec(request.getSpec());
  creating.setIdempotencyKey(request.getIdempotencyKey());
  return info_from(creating);
}

Answer<api::VmInfo> call(api::Tenant::Client& tenant, GetVm::Reader request) {
  return call({tenant, request.getId()}, Inspect::Reader());
}

Answer<Page> call(api::Tenant::Client& tenant, ListVms::Reader request) {
  auto listing = tenant.listVmsRequest();
  listing.setCursor(request.getCursor());
  listing.setLimit(request.getLimit());
  listing.setStates(request.getStates());
  listing.setLabels(request.getLabels());
  return listing.send().then([](auto results) {
    return Message<Page>::build([&](auto page) {
      page.setVms(results.getVms());
      page.setNextCursor(results.getNextCursor());
    });
  });
}

Answer<Page> call(api::Tenant::Client& tenant, ListSnapshots::Reader request) {
  auto listing = tenant.listSnapshotsRequest();
  listing.setCursor(request.getCursor());
  listing.setLimit(request.getLimit());
  listing.setLabels(request.getLabels());
  return listing.send().then([](auto results) {
    return Message<Page>::build([&](auto page) {
      page.setSnapshots(results.getSnapshots());
      page.setNextCursor(results.getNextCursor());
    });
  });
}

Answer<Page> call(api::Tenant::Client& tenant, Describe::Reader request) {
  if (request.getIds().size() > api::MAX_PAGE_SIZE) {
    fail(ErrorCode::INVALID_ARGUMENT, "one request describes up to ", api::MAX_PAGE_SIZE, " ids");
  }
  struct Found {
    std::vector<Message<api::VmInfo>> vms;
    std::vector<Message<api::SnapshotInfo>> snapshots;
  };
  auto found = kj::heap<Found>();
  auto answers = kj::heapArrayBuilder<kj::Promise<void>>(request.getIds().size());
  for (const auto id : request.getIds()) {
    answers.add(is_id(VmKind::kPrefix, view(id))
                    ? keep_unless_gone(call({tenant, id}, Inspect::Reader()), found->vms)
                    : keep_unless_gone(info_from<api::SnapshotInfo>(find_snapshot(tenant, id).infoRequest()),
                                       found->snapshots));
  }
  return kj::joinPromises(answers.finish()).then([found = kj::mv(found)] {
    return Message<Page>::build([&](auto page) {
      fill_structs(page.initVms(found->vms.size()), found->vms);
      fill_structs(page.initSnapshots(found->snapshots.size()), found->snapshots);
    });
  });
}

Answer<Done> call(api::Tenant::Client& tenant, DeleteSnapshot::Reader request) {
  return when_answered(find_snapshot(tenant, request.getIdOrName()).deleteRequest());
}

Answer<Nodes> call(api::Tenant::Client& tenant, ListNodes::Reader /*request*/) {
  return tenant.getAdminRequest().send().getAdmin().listNodesRequest().send().then([](auto results) {
    return Message<Nodes>::build([&](auto root) { root.setNodes(results.getNodes()); });
  });
}

api::Vm::Client Subject::vm() const {
  auto request = tenant.getVmRequest();
  request.setId(id);
  return request.send().getVm();
}

Answer<api::VmInfo> call(const Subject& subject, Inspect::Reader /*request*/) {
  return info_from(subject.vm().infoRequest());
}

Answer<Ran> call(const Subject& subject, Run::Reader request) {
  if (request.getOutputLimitBytes() > MAX_OUTPUT_BYTES) {
    fail(ErrorCode::INVALID_ARGUMENT, "outputLimitBytes may be up to ", MAX_OUTPUT_BYTES);
  }
  const auto output = std::make_shared<Output>();
  const auto errors = std::make_shared<Output>();
  auto starting = subject.vm().execRequest();
  starting.setCommand(request.getCommand());
  starting.setStdout(kj::heap<Collector>(output, request.getOutputLimitBytes()));
  starting.setStderr(kj::heap<Collector>(errors, request.getOutputLimitBytes()));
  return starting.send().then([=](auto started) {
    // The wait tells of any failure that matters.
    auto feeding = feed(started.getStdin(), bytes_of(request.getInput()))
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

kj::Promise<Forked> call(const Subject& subject, Fork::Reader request) {
  auto forking = subject.vm().forkRequest();
  forking.setCount(request.getCount());
  forking.setIdempotencyKey(request.getIdempotencyKey());
  return forking.send().then([](auto results) {
    Forked forked{{}, std::chrono::nanoseconds(results.getPauseNanos())};
    for (const auto fork : results.getForks()) {
      forked.vms.emplace_back(fork.getInfo());
    }
    return forked;
  });
}

Answer<api::SnapshotInfo> call(const Subject& subject, TakeSnapshot::Reader request) {
  auto taking = subject.vm().snapshotRequest();
  taking.setName(request.getName());
  taking.setLabels(request.getLabels());
  taking.setIdempotencyKey(request.getIdempotencyKey());
  return info_from<api::SnapshotInfo>(taking);
}

Answer<api::VmInfo> call(const Subject& subject, Suspend::Reader /*request*/) {
  return info_from(subject.vm().suspendRequest());
}

Answer<api::VmInfo> call(const Subject& subject, Resume::Reader /*request*/) {
  return info_from(subject.vm().resumeRequest());
}

Answer<api::VmInfo> call(const Subject& subject, Stop::Reader request) {
  auto stopping = subject.vm().stopRequest();
  stopping.setGraceMillis(request.getGraceMillis());
  stopping.setExactGrace(request.getExactGrace());
  return info_from(stopping);
}

Answer<api::VmInfo> call(const Subject& subject, Start::Reader /*request*/) {
  return info_from(subject.vm().startRequest());
}

Answer<api::VmInfo> call(const Subject& subject, Rollback::Reader request) {
  auto returning = subject.vm().rollbackRequest();
  returning.setSnapshot(request.getSnapshot());
  return info_from(returning);
}

Answer<api::VmInfo> call(const Subject& subject, Update::Reader request) {
  auto updating = subject.vm().updateRequest();
  updating.setPolicy(request.getPolicy());
  updating.setSetLabels(request.getSetLabels());
  updating.setRemoveLabels(request.getRemoveLabels());
  return info_from(updating);
}

Answer<api::VmInfo> call(const Subject& subject, Migrate::Reader request) {
  auto moving = subject.tenant.getAdminRequest().send().getAdmin().migrateRequest();
  moving.setVm(subject.id);
  moving.setNode(request.getNode());
  return info_from(moving);
}

Answer<Done> call(const Subject& subject, Delete::Reader /*request*/) {
  return when_answered(subject.vm().deleteRequest());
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
