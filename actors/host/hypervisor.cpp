#include "ramet/actors/host/hypervisor.h"

#include "ramet/storage/file_capability.h"

namespace ramet {
namespace {

// A longer chain is not worth comparing with, and its descriptors would not fit in one message.
constexpr size_t kMaxMemoryLayers = 128;

void offer_layer(control::Layer::Builder layer, const FileId& id, File file) {
  layer.setId(id.str());
  layer.setFile(offer_file(std::move(file)));
}

}  // namespace

Hypervisor::Hypervisor(kj::AsyncIoContext& io, Services& services)
    : io_(io),
      timer_(io.provider->getTimer()),
      services_(services),
      deadlines_(services.settings.deadlines),
      files_(services.catalog.files()),
      run_(services.settings.home / "run"),
      tasks_(ignore_failures()) {}

Hypervisor::Answer<msg::Started> Hypervisor::handle(msg::Start::Reader request) {
  const VmId vm(request.getVm());
  const SnapshotId snapshot(request.getSnapshot());
  const FileId top_layer = FileId::generate();
  const bool is_new = request.getAs() == msg::Start::Identity::NEW_VM;
  const bool has_agent = !services_.catalog.snapshot(snapshot)->getGuest().hasReadyText();

  auto launched = kj::evalNow([&]() -> kj::Promise<void> {
    RunDirectory::Endpoints endpoints = run_.prepare(vm);
    add_link(vm, std::move(endpoints.connection));
    if (request.getFrom() == msg::Start::Source::KEEPER) {
      return spawn(snapshot, std::move(endpoints), top_layer);
    }
    const LaunchPlan plan = LaunchPlan::restoring(services_.catalog, snapshot);
    tasks_.add(launch_vmm(io_, services_, plan, endpoints, top_layer));
    return kj::READY_NOW;
  });
  return launched
      .then([=, this] {
        return make_ready(vm, has_agent ? std::optional(is_new ? vm.str() : "") : std::nullopt);
      })
      .catch_([=, this](kj::Exception&& failure) -> Answer<msg::Started> {
        terminate(vm);
        files_.remove(top_layer);
        return kj::mv(failure);
      });
}

kj::Promise<void> Hypervisor::spawn(const SnapshotId& snapshot, RunDirectory::Endpoints endpoints,
                                    const FileId& top_layer) {
  auto request = keeper(snapshot).spawnRequest();
  request.setListener(offer_file(std::move(endpoints.listener)));
  request.setConsole(offer_file(std::move(endpoints.console)));
  request.setLastWords(offer_file(std::move(endpoints.last_words)));
  offer_layer(request.initTopLayer(), top_layer, files_.create(top_layer));
  return within(timer_, deadlines_.answer, "the snapshot's keeper did not start a VM", done(request.send()));
}

// `new_name` is absent for a guest without an agent.
Hypervisor::Answer<msg::Started> Hypervisor::make_ready(const VmId& vm,
                                                        const std::optional<std::string>& new_name) {
  VmmLink& vmm = link(vm);
  auto running = vmm.hello().eagerlyEvaluate(nullptr);
  kj::Promise<void> taken_over = kj::READY_NOW;
  if (new_name) {
    taken_over = vmm.agent().take_over(*new_name, deadlines_.answer);
  }
  return running
      .then([this, &vmm, taken_over = kj::mv(taken_over)](Message<msg::Started> started) mutable {
        auto kept = taken_over.then([this, &vmm] {
          return vmm.guard(done(vmm.vmm().keepRequest().send()), deadlines_.answer, "the VMM did not answer");
        });
        return kept.then([started] { return started; });
      })
      .attach(kj::addRef(vmm));
}

Hypervisor::Answer<msg::Started> Hypervisor::handle(msg::Attach::Reader request) {
  const VmId vm(request.getVm());
  if (!find_vmm(vm)) {
    fail(ErrorCode::NOT_FOUND, "VM ", vm, " has no VMM");
  }
  return link(vm).hello();
}

Hypervisor::Answer<msg::Exited> Hypervisor::handle(msg::Watch::Reader request) {
  const VmId vm(request.getVm());
  if (!find_vmm(vm)) {
    return run_.read_exit(vm);
  }
  return link(vm).when_exited().attach(kj::addRef(link(vm)));
}

Hypervisor::Answer<msg::Frozen> Hypervisor::handle(msg::Freeze::Reader request) {
  return freeze(VmId(request.getVm()), SnapshotId(request.getSnapshot()), request.getThen());
}

Hypervisor::Answer<msg::Frozen> Hypervisor::freeze(const VmId& vm, const SnapshotId& snapshot,
                                                   control::Vmm::AfterCut then) {
  VmmLink& vmm = link(vm);
  auto sockets = make_socket_pair();
  const FileId next_layer = FileId::generate();
  auto request = vmm.vmm().cutRequest();
  offer_layer(request.initNextLayer(), next_layer, files_.create(next_layer));
  request.setKeeperSocket(offer_file(std::move(sockets.second)));
  request.setThen(then);

  auto cut = vmm.guard(request.send().dropPipeline(), deadlines_.answer, "the VMM did not pause");
  cut = cut.catch_([this, next_layer](kj::Exception&& failure) -> decltype(cut) {
    // A VMM that is only late, or that this node is leaving, may still take the layer.
    if (const ErrorCode code = to_failure(failure).code; code != ErrorCode::DEADLINE_EXCEEDED && !stopped_) {
      files_.remove(next_layer);
    }
    return kj::mv(failure);
  });
  return cut.then([this, snapshot, next_layer, socket = std::move(sockets.first)](auto response) mutable {
    auto connection =
        Connection::with_descriptors(wrap_socket(*io_.lowLevelProvider, std::move(socket)), nullptr);
    auto client = connection->peer<control::Keeper>();
    keepers_.emplace(snapshot, KeeperLink{kj::mv(connection), kj::mv(client)});
    if (view(response.getTopLayer()) != next_layer.str()) {
      files_.remove(next_layer);
    }
    return Message<msg::Frozen>::build([&](auto frozen) {
      frozen.setPauseNanos(response.getPauseNanos());
      frozen.setMachine(response.getMachine());
      frozen.setTopLayer(response.getTopLayer());
    });
  });
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::Thaw::Reader request) {
  VmmLink& vmm = link(VmId(request.getVm()));
  auto resumed =
      vmm.guard(done(vmm.vmm().resumeRequest().send()), deadlines_.answer, "the VMM did not resume");
  return resumed.then([] { return Message<msg::Done>(); });
}

Hypervisor::Answer<msg::Stored> Hypervisor::handle(msg::Store::Reader request) {
  const SnapshotId snapshot(request.getSnapshot());
  auto stored =
      kj::evalNow([&] { return store(snapshot, services_.catalog.durable_memory_layers(snapshot)); });
  return stored.catch_([this, snapshot](kj::Exception&& failure) -> Answer<msg::Stored> {
    if (to_failure(failure).code != ErrorCode::CORRUPT) {
      return kj::mv(failure);
    }
    // The keeper has all of the memory, and needs no base.
    services_.log->warn("writing snapshot {} whole: {}", snapshot.str(), to_failure(failure).message);
    return store(snapshot, {});
  });
}

Hypervisor::Answer<msg::Stored> Hypervisor::store(const SnapshotId& snapshot, std::vector<FileId> base) {
  if (base.size() >= kMaxMemoryLayers) {
    base.clear();
  }
  auto request = keeper(snapshot).storeRequest();
  auto offered = request.initBase(base.size());
  for (unsigned index = 0; index < offered.size(); ++index) {
    offer_layer(offered[index], base[index], files_.open(base[index]));
  }
  const FileId output = FileId::generate();
  offer_layer(request.initOutput(), output, files_.create(output));
  base.push_back(output);
  return within(timer_, deadlines_.store, "the snapshot was not written", done(request.send()))
      .then(
          [base]() -> Answer<msg::Stored> {
            return Message<msg::Stored>::build(
                [&](auto stored) { fill_texts(stored.initMemoryLayers(base.size()), base); });
          },
          [this, output](kj::Exception&& failure) -> Answer<msg::Stored> {
            files_.remove(output);
            return kj::mv(failure);
          });
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::Release::Reader request) {
  keepers_.erase(SnapshotId(request.getSnapshot()));
  return Message<msg::Done>();
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::Terminate::Reader request) {
  terminate(VmId(request.getVm()));
  return Message<msg::Done>();
}

void Hypervisor::terminate(const VmId& vm) {
  if (auto entry = vmms_.extract(vm)) {
    VmmLink& vmm = *entry.mapped();
    tasks_.add(vmm.terminate().attach(kj::mv(entry.mapped())));
  }
  run_.remove_endpoints(vm);
  if (!services_.catalog.find_vm(vm)) {
    run_.remove_console(vm);
  }
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::Sweep::Reader /*request*/) {
  kj::Vector<kj::Promise<void>> ended;
  for (const VmId& vm : run_.list()) {
    const auto record = services_.catalog.find_vm(vm);
    if (record && has_vmm(**record)) {
      continue;
    }
    kj::Promise<void> known = kj::READY_NOW;
    if (find_vmm(vm)) {
      known = done(link(vm).hello()).catch_([](kj::Exception&& /*it_has_ended*/) {});
    }
    ended.add(known.then([this, vm] { terminate(vm); }));
  }
  return kj::joinPromises(ended.releaseAsArray()).then([] { return Message<msg::Done>(); });
}

kj::Promise<GuestProcess> Hypervisor::exec(const VmId& vm, api::Command::Reader command, OptionalSink output,
                                           OptionalSink errors) {
  if (services_.catalog.vm(vm)->getGuest().hasReadyText()) {
    fail(ErrorCode::WRONG_STATE, "VM ", vm, " has no agent to run commands");
  }
  return start_guest_process(kj::addRef(link(vm).agent()), command, kj::mv(output), kj::mv(errors));
}

kj::Promise<void> Hypervisor::write_console(const VmId& vm, Bytes data) {
  VmmLink& vmm = link(vm);
  auto request = vmm.vmm().writeConsoleRequest();
  request.setData(data_of(data));
  return vmm.guard(done(request.send()), deadlines_.answer, "the VMM did not answer");
}

bool Hypervisor::find_vmm(const VmId& vm) {
  if (vmms_.contains(vm)) {
    return true;
  }
  if (File socket = run_.connect(vm)) {
    add_link(vm, std::move(socket));
  }
  return vmms_.contains(vm);
}

VmmLink& Hypervisor::link(const VmId& vm) {
  const auto found = vmms_.find(vm);
  if (found == vmms_.end()) {
    fail(ErrorCode::WRONG_STATE, "VM ", vm, " is not running");
  }
  return *found->second;
}

VmmLink& Hypervisor::add_link(const VmId& vm, File socket) {
  return *(vmms_[vm] = kj::refcounted<VmmLink>(io_, run_, deadlines_, vm, std::move(socket)));
}

control::Keeper::Client Hypervisor::keeper(const SnapshotId& snapshot) {
  const auto found = keepers_.find(snapshot);
  if (found == keepers_.end()) {
    fail(ErrorCode::UNAVAILABLE, "snapshot ", snapshot, " has no keeper any more");
  }
  return found->second.keeper;
}

}  // namespace ramet
