// The part of the hypervisor that cuts machines, and has keepers store them.

#include "ramet/actors/host/hypervisor.h"
#include "ramet/actors/host/system/pagemap.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

using AfterCut = control::Vmm::AfterCut;

// Merging keeps chains far shorter. The descriptors of a longer one would not fit in one message.
constexpr size_t kMaxBaseLayers = 128;

void offer_layers(capnp::List<control::Layer>::Builder list, std::vector<storage::OpenFile>& layers) {
  for (unsigned index = 0; index < list.size(); ++index) {
    offer_layer(list[index], layers[index].id, std::move(layers[index].file));
  }
}

}  // namespace

void fail_for_keeper(const char* outcome, const kj::Exception& exception) {
  const Failure failure = to_failure(exception);
  fail(failure.code, outcome, ": ",
       is_disconnect(exception) ? "its keeper process has died" : failure.message);
}

Hypervisor::Answer<msg::Frozen> Hypervisor::handle(msg::Freeze::Reader request) {
  const VmId vm(request.getVm());
  const storage::VmRecord record = catalog_.vm(vm);
  return freeze(vm, SnapshotId(request.getSnapshot()), FileId(request.getNextLayer()), request.getThen(),
                Message<api::VmSize>(record->getSize()),
                request.getNotesChanges() ? open_pagemap(link(vm).pid()) : File());
}

Hypervisor::Answer<msg::Frozen> Hypervisor::freeze(const VmId& vm, const SnapshotId& snapshot,
                                                   const FileId& next_layer, AfterCut then,
                                                   const Message<api::VmSize>& size, File pagemap) {
  VmmLink& vmm = link(vm);
  auto sockets = make_socket_pair();
  auto request = vmm.vmm().cutRequest();
  offer_top_layer(request.initNextLayer(), catalog_.files(), next_layer,
                  catalog_.files().open(next_layer, O_RDWR));
  request.setKeeperSocket(offer_file(std::move(sockets.second)));
  request.setThen(then);
  request.setName(snapshot.str());
  if (pagemap) {
    request.setPagemap(offer_file(std::move(pagemap)));
  }
  const uint64_t idle_nanos = vmm.agent().idle_time() / kj::NANOSECONDS;
  if (then == AfterCut::STAY_PAUSED) {
    vmm.agent().park();
  }

  auto cut = vmm.guard(request.send().dropPipeline(), deadlines_.answer, "the VMM did not pause");
  return cut.then([=, this, socket = std::move(sockets.first)](auto response) mutable {
    add_keeper(snapshot, std::move(socket), *size);
    return Message<msg::Frozen>::build([&](auto frozen) {
      frozen.setPauseNanos(response.getPauseNanos());
      frozen.setMachine(response.getMachine());
      frozen.setTopLayer(response.getTopLayer());
      frozen.setIdleNanos(idle_nanos);
    });
  });
}

void Hypervisor::add_keeper(const SnapshotId& snapshot, File socket, api::VmSize::Reader size) {
  auto connection =
      Connection::with_descriptors(wrap_socket(*io_.lowLevelProvider, std::move(socket)), nullptr);
  auto client = connection->peer<control::Keeper>();
  auto pid = client.helloRequest().send().then([this, size = Message<api::VmSize>(size)](auto hello) {
    const pid_t maker = maker_of(hello.getWitness());
    services_.confinement.cap(maker, *size);
    return maker;
  });
  keepers_.emplace(snapshot, KeeperLink{kj::mv(connection), kj::mv(client), pid.fork()});
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::Thaw::Reader request) {
  VmmLink& vmm = link(VmId(request.getVm()));
  auto resumed = vmm.call(vmm.vmm().resumeRequest());
  vmm.agent().unpark();
  return when_done(kj::mv(resumed));
}

Hypervisor::Answer<msg::Stored> Hypervisor::handle(msg::Store::Reader request) {
  const SnapshotId snapshot(request.getSnapshot());
  auto stored = kj::evalNow(
      [&] { return store(snapshot, {catalog_.snapshot(snapshot)->getMemory(), request.getBaseSnapshot()}); });
  return stored.catch_([this, snapshot](kj::Exception&& failure) -> Answer<msg::Stored> {
    if (to_failure(failure).code != ErrorCode::CORRUPT) {
      return kj::mv(failure);
    }
    // The keeper needs no base, unless its own memory is mapped from the damaged layer.
    services_.log->warn("writing snapshot {} whole: {}", snapshot.str(), to_failure(failure).message);
    return store(snapshot, {});
  });
}

Hypervisor::Answer<msg::Stored> Hypervisor::store(const SnapshotId& snapshot, Base base) {
  const FileId output = FileId::generate();
  auto pid = keeper(snapshot).pid.addBranch();
  auto stored =
      clerk_.run_in_turn([this, output] { std::ignore = catalog_.files().create(output); })
          .then([pid = kj::mv(pid)]() mutable { return kj::mv(pid); })
          .then([=, this](pid_t keeper) { return store(snapshot, base, open_pagemap(keeper), output); });
  return within(timer_, deadlines_.store, "its keeper did not finish", kj::mv(stored))
      .catch_([this, output](kj::Exception&& failure) {
        return discard({output}).then(
            [failure]() -> Answer<msg::Stored> { fail_for_keeper("the snapshot was not written", failure); });
      });
}

Hypervisor::Answer<msg::Stored> Hypervisor::store(const SnapshotId& snapshot, Base base, File pagemap,
                                                  const FileId& output) {
  auto layers = storage::open_chain(storage::Catalog::View(catalog_), base.layer);
  if (layers.size() >= kMaxBaseLayers) {
    layers.clear();
    base = {};
  }
  auto request = keeper(snapshot).keeper.storeRequest();
  request.setPagemap(offer_file(std::move(pagemap)));
  request.setBaseName(base.snapshot);
  offer_layers(request.initBase(layers.size()), layers);
  offer_layer(request.initOutput(), output, catalog_.files().open(output, O_RDWR));
  return request.send().then([=](auto&& /*response*/) {
    return Message<msg::Stored>::build([&](auto stored) {
      stored.setFile(output.str());
      stored.setBase(base.layer);
    });
  });
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::Release::Reader request) {
  keepers_.erase(SnapshotId(request.getSnapshot()));
  services_.confinement.note_exit();
  return Message<msg::Done>();
}

Hypervisor::Answer<msg::BootedTemplate> Hypervisor::handle(msg::BootTemplate::Reader request) {
  const VmId vm = VmId::generate();
  const SnapshotId snapshot = SnapshotId::generate();
  const FileId top_layer = FileId::generate();
  const FileId next_layer = FileId::generate();
  const StoredGuest& guest = services_.guest(view(request.getImage()));
  const LaunchPlan plan{Message<api::VmSize>(request.getSize()), guest.boot, guest.root_layer()};

  templates_.emplace(vm, request.getTenant());
  auto booted = prepare(vm, {top_layer, next_layer}).then([=, this](RunDirectory::Endpoints endpoints) {
    return boot_template(vm, plan, std::move(endpoints), top_layer);
  });
  const auto describe = [=](const Message<msg::Frozen>& frozen, const Message<msg::Stored>& stored) {
    return Message<msg::BootedTemplate>::build([&](auto booted) {
      booted.setMachine(frozen->getMachine());
      booted.setMemoryFile(stored->getFile());
      // The VMM goes on with the next layer if, and only if, the guest wrote to the first.
      booted.setDiskFile(view(frozen->getTopLayer()) == top_layer.str() ? "" : top_layer.str());
    });
  };
  const auto clear_up = [=, this](bool wrote_disk) {
    keepers_.erase(snapshot);
    templates_.erase(vm);
    tasks_.add(terminate(vm, Fate::FAIL));
    return discard(wrote_disk ? std::vector{next_layer} : std::vector{next_layer, top_layer});
  };
  return booted.then([=, this] { return freeze(vm, snapshot, next_layer, AfterCut::STAY_PAUSED, plan.size); })
      .then([=, this](const Message<msg::Frozen>& frozen) {
        return store(snapshot, {}).then([=](const Message<msg::Stored>& stored) {
          return describe(frozen, stored);
        });
      })
      .then(
          [clear_up](Message<msg::BootedTemplate> booted) -> Answer<msg::BootedTemplate> {
            return clear_up(booted->getDiskFile().size() > 0).then([booted] { return booted; });
          },
          [clear_up](kj::Exception&& failure) {
            return clear_up(false).then(
                [failure]() -> Answer<msg::BootedTemplate> { return kj::cp(failure); });
          });
}

kj::Promise<void> Hypervisor::boot_template(const VmId& vm, const LaunchPlan& plan,
                                            RunDirectory::Endpoints endpoints, const FileId& top_layer) {
  AgentLink& agent = add_link(vm, std::move(endpoints.connection), has_agent(*plan.guest)).agent();
  // The name makes the agent go once through all that it does for each new VM, which warms the page cache.
  auto ready = await_boot(vm, "template", plan);
  tasks_.add(launcher_.launch(plan, std::move(endpoints), top_layer));
  return ready.then([this, vm, &agent](auto&& /*launched*/) -> kj::Promise<void> {
    if (!agent.has_agent()) {
      return kj::READY_NOW;
    }
    auto settled = agent.call([](auto& client) { return done(client.settleRequest().send()); });
    return watch_boot(vm, 0,
                      agent.within(deadlines_.boot, "the guest did not finish its boot", kj::mv(settled)));
  });
}

kj::Promise<void> Hypervisor::follow_boots(const std::string& tenant, api::ByteSink::Client output,
                                           std::map<VmId, uint64_t> offsets) {
  constexpr auto kPause = 100 * kj::MILLISECONDS;
  std::vector<uint8_t> news;
  for (const auto& [vm, owner] : templates_) {
    if (owner == tenant && news.empty()) {
      auto part = run_.read_console(vm, offsets[vm]);
      offsets[vm] = part.next_offset;
      news = std::move(part.data);
    }
  }
  kj::Promise<void> sent = kj::READY_NOW;
  if (!news.empty()) {
    auto request = output.writeRequest();
    request.setData(data_of(news));
    sent = request.send();
  }
  return sent.then([this, kPause] { return timer_.afterDelay(kPause); }).then([=, this]() mutable {
    return follow_boots(tenant, output, offsets);
  });
}

void Hypervisor::drop_merged_layers(const std::vector<VmId>& vms) {
  for (const VmId& vm : vms) {
    disk_limiter_.drop_merged_layers(vm);
  }
}

Hypervisor::KeeperLink& Hypervisor::keeper(const SnapshotId& snapshot) {
  const auto found = keepers_.find(snapshot);
  if (found == keepers_.end()) {
    fail(ErrorCode::UNAVAILABLE, "snapshot ", snapshot, " has no keeper any more");
  }
  return found->second;
}

}  // namespace ramet
