#include "ramet/api/rpc/transfers.h"

#include <kj/debug.h>

#include <future>

#include "ramet/actors/core/task.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/api/rpc/blocking_transfer.h"
#include "ramet/api/rpc/vm_server.h"
#include "ramet/schema/network/egress.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/storage/archive/archive.h"

namespace ramet {
namespace {

using storage::ArchiveHeader;
using storage::ArchiveWriter;
using storage::Catalog;
using Wishes = Message<api::Tenant::BeginImportParams>;

kj::Promise<void> send_archive(Runtime& runtime, const std::string& tenant, api::ByteSink::Client sink,
                               std::function<ArchiveWriter()> open) {
  Transfer transfer = begin_transfer(runtime, tenant, [open = std::move(open)](const File& socket) {
    open().write([&](Bytes bytes) { send_all(socket, bytes); });
  });
  auto pumped = pump(*transfer.stream, sink);
  return pumped.attach(kj::mv(transfer.stream))
      .then([outcome = kj::mv(transfer.outcome)]() mutable { return kj::mv(outcome); })
      .then([sink]() mutable { return end_sink(sink); });
}

ArchiveWriter open_archive(Services& services, const SnapshotId& snapshot, const ArchiveHeader& header) {
  storage::Pins pins(services.catalog);
  pins.add({snapshot.str()});
  const storage::Manifest manifest = services.catalog.snapshot(snapshot);
  if (const std::vector<std::string> chains = {manifest->getDisk(), manifest->getMemory()};
      services.has_dropped_layers(chains)) {
    services.fetch_layers(chains);
  }
  return {Catalog::View(services.catalog), snapshot, header};
}

ArchiveHeader renamed(records::ArchiveHeader::Reader header, const Wishes& wishes) {
  if (wishes->getName().size() == 0 || !header.isSnapshot()) {
    return ArchiveHeader(header);
  }
  return ArchiveHeader(header).with([&](auto root) { root.getSnapshot().setName(wishes->getName()); });
}

void require_runnable(Runtime& runtime, Bytes machine) {
  const auto outcome = std::make_shared<std::promise<Outcome<Message<Done>>>>();
  auto checked = outcome->get_future();
  runtime.io_thread().call([&](kj::AsyncIoContext& /*io*/) {
    runtime.host().run<Done>([machine](Host& host) { return host.starter.check_cpu(machine); },
                             [outcome](auto result) { outcome->set_value(std::move(result)); });
  });
  value_of(checked.get());
}

// The header comes from anywhere. What it asks for is refused before its pages are stored.
void accept_header(Runtime& runtime, const std::string& tenant, records::ArchiveHeader::Reader header,
                   const Wishes& wishes) {
  const Labels labels(header.getLabels());
  if (header.isVm()) {
    require_valid_policy(header.getVm());
    if (wishes->getName().size() > 0) {
      require_valid_vm_name(wishes->getName());
    }
    require_runnable(runtime, bytes_of(header.getMachine()));
  } else if (header.isSnapshot()) {
    require_valid_snapshot_name(header.getSnapshot().getName());
    std::ignore = EgressRules(header.getSnapshot().getEgress());
  } else {
    fail(ErrorCode::INCOMPATIBLE, "the archive holds something that this release doesn't know");
  }
  if (!is_id(VmKind::kPrefix, view(header.isVm() ? header.getSource() : header.getSnapshot().getVm()))) {
    fail(ErrorCode::CORRUPT, "the archive's header is damaged: it names no VM");
  }
  // A retry finds its own name taken.
  if (header.isSnapshot() && wishes->getIdempotencyKey().size() == 0) {
    runtime.services().catalog.require_free_name(tenant, view(header.getSnapshot().getName()));
  }
  runtime.call(envelope("", Message<msg::MakeSpace>::build([&](auto root) { root.setTenant(tenant); })));
}

IdempotentResult receive_archive(Runtime& runtime, const std::string& tenant, const File& socket,
                                 const Wishes& wishes) {
  Services& services = runtime.services();
  const auto receive = [&](MutableBytes buffer) { return receive_some(socket, buffer); };
  std::optional<IncomingBytes> incoming(std::in_place, services, tenant, "the archive");
  const storage::ImportChecks checks{
      [&](auto header) { accept_header(runtime, tenant, *renamed(header, wishes), wishes); },
      [&](uint64_t bytes) { incoming->take(bytes); }};
  const auto imported =
      storage::read_archive(services.catalog, receive, tenant, services.guests.front().root_layer, checks);
  incoming.reset();
  KJ_DEFER(services.catalog.release_pin(imported.snapshot.str()));
  const auto request = Message<msg::Import>::build([&](auto root) {
    root.setSnapshot(imported.snapshot.str());
    root.setHeader(*renamed(*imported.header, wishes));
    root.setIdempotencyKey(wishes->getIdempotencyKey());
    root.setVmName(wishes->getName());
    root.setTenant(tenant);
  });
  return content_of<records::IdempotentResult>(runtime.call(envelope("", request)));
}

class ImportServer final : public CancellableServer<api::Import> {
 public:
  ImportServer(Runtime& runtime, Rights rights, kj::ForkedPromise<void> outcome,
               std::shared_ptr<IdempotentResult> result)
      : runtime_(runtime),
        rights_(std::move(rights)),
        outcome_(kj::mv(outcome)),
        result_(std::move(result)) {}

 private:
  kj::Promise<void> wait(WaitContext context) override {
    return outcome_.addBranch().then([this, context]() mutable {
      if (const IdempotentResult& result = *result_; result->hasSnapshot()) {
        context.getResults().setSnapshot(serve_snapshot(runtime_, SnapshotId(result->getSnapshot().getId())));
        context.getResults().initImported().setSnapshot(result->getSnapshot());
      } else {
        context.getResults().setVm(serve_vm(runtime_, rights_, result->getVms()[0]));
        context.getResults().initImported().setVm(result->getVms()[0]);
      }
    });
  }

  Runtime& runtime_;
  Rights rights_;
  kj::ForkedPromise<void> outcome_;
  std::shared_ptr<IdempotentResult> result_;
};

}  // namespace

kj::Promise<void> export_vm(Runtime& runtime, const VmId& vm, api::ByteSink::Client sink) {
  Catalog& catalog = runtime.services().catalog;
  const storage::VmRecord record = catalog.vm(vm);
  const auto header = ArchiveHeader::build([&](auto root) {
    root.setSource(vm.str());
    root.setLabels(record->getLabels());
    root.setVm(record->getPolicy());
  });
  return send_archive(runtime, record->getTenant(), kj::mv(sink), [&runtime, &catalog, vm, header] {
    const auto taken = content_of<msg::Taken>(runtime.call(envelope(vm.str(), Message<msg::Capture>())));
    const SnapshotId snapshot(taken->getSnapshot().getId());
    KJ_DEFER(catalog.release_pin(snapshot.str()));
    return open_archive(runtime.services(), snapshot, header);
  });
}

kj::Promise<void> export_snapshot(Runtime& runtime, const SnapshotId& snapshot, api::ByteSink::Client sink) {
  Catalog& catalog = runtime.services().catalog;
  const storage::SnapshotInfo info = catalog.published(snapshot);
  const auto header = ArchiveHeader::build([&](auto root) {
    root.setSource(snapshot.str());
    root.setLabels(info->getLabels());
    root.initSnapshot().setName(info->getName());
    root.getSnapshot().setVm(info->getVm());
    if (info->hasEgress()) {
      root.getSnapshot().setEgress(info->getEgress());
    }
  });
  return send_archive(runtime, info->getTenant(), kj::mv(sink), [&runtime, snapshot, header] {
    return open_archive(runtime.services(), snapshot, header);
  });
}

void begin_import(Runtime& runtime, const Rights& rights, api::Tenant::BeginImportParams::Reader params,
                  api::Tenant::BeginImportResults::Builder results) {
  require_valid_key(params.getIdempotencyKey());
  require_valid_snapshot_name(params.getName());
  const auto result = std::make_shared<IdempotentResult>();
  Transfer transfer =
      begin_transfer(runtime, rights.tenant(),
                     [&runtime, tenant = rights.tenant(), result, wishes = Wishes(params)](
                         const File& socket) { *result = receive_archive(runtime, tenant, socket, wishes); });
  auto outcome = transfer.outcome.fork();
  results.setArchive(sink_into(kj::mv(transfer.stream), outcome.addBranch()));
  results.setImport(kj::heap<ImportServer>(runtime, rights, kj::mv(outcome), result));
}

}  // namespace ramet
