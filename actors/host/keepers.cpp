#include "ramet/actors/host/keepers.h"

#include <fcntl.h>

#include "ramet/actors/host/system/pagemap.h"
#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

using Stored = Message<msg::Stored>;

// Merging keeps chains far shorter. The descriptors of a longer one would not fit in one message.
constexpr size_t kMaxBaseLayers = 128;

[[noreturn]] void fail_for_keeper(const char* outcome, const kj::Exception& exception) {
  const Failure failure = to_failure(exception);
  fail(failure.code, outcome, ": ",
       is_disconnect(exception) ? "its keeper process has died" : failure.message);
}

}  // namespace

kj::Promise<Message<msg::Frozen>> Keepers::cut(const Cut& cut) {
  VmmLink& vmm = vmms_.link(cut.vm);
  auto sockets = make_socket_pair();
  auto request = vmm.vmm().cutRequest();
  offer_top_layer(request.initNextLayer(), cut.next_layer);
  request.setKeeperSocket(offer_file(std::move(sockets.second)));
  request.setThen(cut.then);
  request.setName(cut.snapshot.str());
  request.setBase(cut.base);
  if (cut.tracks_changes) {
    request.setPagemap(offer_file(open_pagemap(vmm.pid())));
  }
  const uint64_t idle_nanos = vmm.agent().idle_time() / kj::NANOSECONDS;
  if (cut.then == control::Vmm::AfterCut::STAY_PAUSED) {
    vmm.agent().park();
  }
  auto cutting =
      vmm.guard(request.send().dropPipeline(), services_.settings.deadlines.answer, "the VMM did not pause");
  return cutting.then([=, this, socket = std::move(sockets.first)](auto response) mutable {
    add(cut.snapshot, std::move(socket), cut.size);
    return Message<msg::Frozen>::build([&](auto frozen) {
      frozen.setPauseNanos(response.getPauseNanos());
      frozen.setMachine(response.getMachine());
      frozen.setTopLayer(response.getTopLayer());
      frozen.setIdleNanos(idle_nanos);
      frozen.setWork(response.getWork());
    });
  });
}

kj::Promise<void> Keepers::stop_tracking(const VmId& vm) {
  VmmLink& vmm = vmms_.link(vm);
  return vmm.call(vmm.vmm().stopTrackingRequest());
}

kj::Promise<void> Keepers::start_vm(const SnapshotId& snapshot, RunDirectory::Endpoints endpoints,
                                    const FileId& top_layer, control::Network::Reader network) {
  auto request = link(snapshot).keeper.spawnRequest();
  request.setNetwork(network);
  request.setListener(offer_file(std::move(endpoints.listener)));
  request.setConsole(offer_file(std::move(endpoints.console)));
  request.setLastWords(offer_file(std::move(endpoints.last_words)));
  offer_top_layer(request.initTopLayer(), top_layer);
  // The keeper first syncs what the guest has written to its disk.
  return within(io_.provider->getTimer(), services_.settings.deadlines.store,
                "the snapshot's keeper did not start a VM", done(request.send()))
      .catch_([](kj::Exception&& failure) { fail_for_keeper("the VM did not start", failure); });
}

kj::Promise<Stored> Keepers::store(const SnapshotId& snapshot, const Base& base) {
  return store_on(snapshot, base).catch_([=, this](kj::Exception&& failure) -> kj::Promise<Stored> {
    if (to_failure(failure).code != ErrorCode::CORRUPT || base.layer.empty()) {
      return kj::mv(failure);
    }
    // The keeper needs no base, unless its own memory was restored from the damaged pages, or it holds only a
    // migration's last changes.
    services_.log->warn("writing snapshot {} whole: {}", snapshot.str(), to_failure(failure).message);
    return store_on(snapshot, {});
  });
}

void Keepers::release(const SnapshotId& snapshot) {
  links_.erase(snapshot);
  services_.confinement.note_exit();
}

void Keepers::add(const SnapshotId& snapshot, File socket, const Message<api::VmSize>& size) {
  auto connection =
      Connection::with_descriptors(wrap_socket(*io_.lowLevelProvider, std::move(socket)), nullptr);
  auto client = connection->peer<control::Keeper>();
  auto pid = client.helloRequest().send().then([this, size](auto hello) {
    const pid_t maker = maker_of(hello.getWitness());
    services_.confinement.cap(maker, *size);
    return maker;
  });
  links_.emplace(snapshot, Link{kj::mv(connection), kj::mv(client), pid.fork()});
}

Keepers::Link& Keepers::link(const SnapshotId& snapshot) {
  const auto found = links_.find(snapshot);
  if (found == links_.end()) {
    fail(ErrorCode::UNAVAILABLE, "snapshot ", snapshot, " has no keeper any more");
  }
  return found->second;
}

kj::Promise<Stored> Keepers::store_on(const SnapshotId& snapshot, const Base& base) {
  const FileId output = FileId::generate();
  auto pid = link(snapshot).pid.addBranch();
  auto stored =
      services_.executor
          .run(Queue::kVmFiles, [&files = files_, output] { std::ignore = files.create(output); })
          .then([pid = kj::mv(pid)]() mutable { return kj::mv(pid); })
          .then([=, this](pid_t keeper) { return write(snapshot, base, open_pagemap(keeper), output); });
  return within(io_.provider->getTimer(), services_.settings.deadlines.store, "its keeper did not finish",
                kj::mv(stored))
      .catch_([this, output](kj::Exception&& failure) {
        return vmms_.discard({output}).then(
            [failure]() -> kj::Promise<Stored> { fail_for_keeper("the snapshot was not written", failure); });
      });
}

kj::Promise<Stored> Keepers::write(const SnapshotId& snapshot, Base base, File pagemap,
                                   const FileId& output) {
  const storage::Catalog::View now(services_.catalog);
  auto layers = storage::open_chain(now, base.layer);
  // A snapshot on top of a layer that has failed its check could never be restored.
  if (storage::trust_in(layers) == storage::Trust::kDamaged || layers.size() >= kMaxBaseLayers) {
    layers.clear();
    base = {};
  }
  auto request = link(snapshot).keeper.storeRequest();
  request.setPagemap(offer_file(std::move(pagemap)));
  request.setBaseName(base.snapshot);
  auto layer = layers.begin();
  for (auto offered : request.initBase(layers.size())) {
    offer_layer(offered, layer->id, std::move(layer->file));
    ++layer;
  }
  offer_layer(request.initOutput(), output, files_.open(output, O_RDWR));
  return request.send().then([=](auto&& /*response*/) {
    return Stored::build([&](auto stored) {
      stored.setFile(output.str());
      stored.setBase(base.layer);
    });
  });
}

void Keepers::offer_top_layer(control::Layer::Builder layer, const FileId& id) const {
  offer_layer(layer, id, files_.open(id, O_RDWR));
  layer.setReader(offer_file(files_.open(id)));
}

}  // namespace ramet
