#include "ramet/actors/host/hypervisor.h"

#include "ramet/actors/guest/boot_console.h"
#include "ramet/actors/host/system/pagemap.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

constexpr auto kConsolePollInterval = 5 * kj::MILLISECONDS;

}  // namespace

void offer_layer(control::Layer::Builder layer, const FileId& id, File file) {
  layer.setId(id.str());
  layer.setFile(offer_file(std::move(file)));
}

void offer_top_layer(control::Layer::Builder layer, const storage::FileStore& files, const FileId& id,
                     File file) {
  offer_layer(layer, id, std::move(file));
  layer.setReader(offer_file(files.open(id)));
}

Hypervisor::Hypervisor(kj::AsyncIoContext& io, Services& services)
    : io_(io),
      timer_(io.provider->getTimer()),
      services_(services),
      catalog_(services.catalog),
      deadlines_(services.settings.deadlines),
      run_(services.settings.home / "run"),
      network_(services.settings.network),
      launcher_(io, services),
      disk_limiter_(services, timer_),
      tasks_(ignore_failures()) {}

Hypervisor::Answer<msg::Launched> Hypervisor::handle(msg::Launch::Reader request) {
  const VmId vm(request.getVm());
  if (catalog_.is_broken()) {
    fail(ErrorCode::INTERNAL, "the catalog takes no more writes; check the disk, and restart the node");
  }
  const FileId top_layer = FileId::generate();
  return prepare(vm, {top_layer})
      .then([this, top_layer, wishes = Message<msg::Launch>(request)](RunDirectory::Endpoints endpoints) {
        return launch(*wishes, std::move(endpoints), top_layer);
      })
      .then([this](const Message<msg::Launched>& ready) { return keep(ready); })
      .catch_([=, this](kj::Exception&& failure) {
        tasks_.add(terminate(vm, Fate::WAIT));
        return discard({top_layer}).then([failure]() -> Answer<msg::Launched> { return kj::cp(failure); });
      });
}

kj::Promise<RunDirectory::Endpoints> Hypervisor::prepare(const VmId& vm, std::vector<FileId> files) {
  const auto endpoints = std::make_shared<RunDirectory::Endpoints>();
  auto prepared = clerk_.run_in_turn([this, vm, endpoints, files = std::move(files)] {
    *endpoints = run_.prepare(vm);
    for (const FileId& file : files) {
      std::ignore = catalog_.files().create(file);
    }
  });
  return prepared.then([endpoints] { return std::move(*endpoints); })
      .attach(kj::defer([this, entry = at_clerk_.insert(vm)] { at_clerk_.erase(entry); }));
}

kj::Promise<void> Hypervisor::discard(std::vector<FileId> files) {
  return clerk_.run_in_turn([this, files = std::move(files)] {
    for (const FileId& file : files) {
      catalog_.discard(file);
    }
  });
}

Hypervisor::Answer<msg::Launched> Hypervisor::launch(msg::Launch::Reader request,
                                                     RunDirectory::Endpoints endpoints,
                                                     const FileId& top_layer) {
  const VmId vm(request.getVm());
  const std::string new_name = request.getRename() ? vm.str() : "";
  const bool restores = request.getSnapshot().size() > 0;
  const auto manifest = restores ? catalog_.snapshot(SnapshotId(request.getSnapshot())) : storage::Manifest();
  const auto network = network_for(vm, request.getEgress());
  if (restores && !manifest->getDurable()) {
    add_link(vm, std::move(endpoints.connection), has_agent(manifest->getGuest()));
    return spawn(SnapshotId(request.getSnapshot()), std::move(endpoints), top_layer, *network)
        .then([=, this] { return await_restore(vm, new_name, Message<api::VmSize>(manifest->getSize())); });
  }
  LaunchPlan plan =
      restores ? LaunchPlan::of_snapshot(catalog_, *manifest) : LaunchPlan::of_stopped_vm(catalog_, vm);
  plan.network = network;
  add_link(vm, std::move(endpoints.connection), has_agent(*plan.guest));
  auto ready = plan.machine ? await_restore(vm, new_name, plan.size) : await_boot(vm, new_name, plan);
  tasks_.add(launcher_.launch(plan, std::move(endpoints), top_layer));
  return ready;
}

Hypervisor::Answer<msg::Launched> Hypervisor::keep(const Message<msg::Launched>& ready) {
  const VmId vm(ready->getVm());
  VmmLink& vmm = link(vm);
  auto request = vmm.vmm().keepRequest();
  try {
    request.setPagemap(offer_file(open_pagemap(vmm.pid())));
  } catch (const kj::Exception& failure) {
    // If it has ended, the call is about to say why.
    services_.log->warn("{} has ended, or will get no new huge pages: {}", vm.str(),
                        to_failure(failure).message);
  }
  return vmm.call(kj::mv(request)).then([this, vm, ready] {
    callers_.attend(vm, link(vm).agent());
    launcher_.note_success();
    return ready;
  });
}

kj::Promise<void> Hypervisor::spawn(const SnapshotId& snapshot, RunDirectory::Endpoints endpoints,
                                    const FileId& top_layer, control::Network::Reader network) {
  auto request = keeper(snapshot).keeper.spawnRequest();
  request.setNetwork(network);
  request.setListener(offer_file(std::move(endpoints.listener)));
  request.setConsole(offer_file(std::move(endpoints.console)));
  request.setLastWords(offer_file(std::move(endpoints.last_words)));
  offer_top_layer(request.initTopLayer(), catalog_.files(), top_layer,
                  catalog_.files().open(top_layer, O_RDWR));
  // The keeper first syncs what the guest has written to its disk.
  return within(timer_, deadlines_.store, "the snapshot's keeper did not start a VM", done(request.send()))
      .catch_([](kj::Exception&& failure) { fail_for_keeper("the VM did not start", failure); });
}

Hypervisor::Answer<msg::Launched> Hypervisor::greet_and_cap(VmmLink& vmm, const Message<api::VmSize>& size) {
  return vmm.hello().then([this, size](const Message<msg::Launched>& standing) {
    services_.confinement.cap(static_cast<pid_t>(standing->getVmmPid()), *size);
    return standing;
  });
}

Hypervisor::Answer<msg::Launched> Hypervisor::await_restore(const VmId& vm, const std::string& new_name,
                                                            const Message<api::VmSize>& size) {
  VmmLink& vmm = link(vm);
  auto running = greet_and_cap(vmm, size).eagerlyEvaluate(nullptr);
  auto taken_over = vmm.agent().take_over(new_name, deadlines_.answer);
  return running
      .then([taken_over = kj::mv(taken_over)](Message<msg::Launched> launched) mutable {
        return taken_over.then([launched] { return launched; });
      })
      .attach(kj::addRef(vmm));
}

Hypervisor::Answer<msg::Launched> Hypervisor::await_boot(const VmId& vm, const std::string& new_name,
                                                         const LaunchPlan& plan) {
  VmmLink& vmm = link(vm);
  const std::string ready_text = plan.guest->getReadyText();
  const uint64_t old_output = run_.read_console(vm, UINT64_MAX).next_offset;
  const auto launched = std::make_shared<Message<msg::Launched>>();
  auto booted = greet_and_cap(vmm, plan.size).then([=, this, &vmm](const Message<msg::Launched>& standing) {
    *launched = standing;
    return vmm.agent().take_over(new_name, deadlines_.boot, vm.str()).then([=, this] {
      return wait_for_console(vm, ready_text, old_output);
    });
  });
  return watch_boot(vm, old_output, vmm.guard(kj::mv(booted), deadlines_.boot, "the guest did not boot"))
      .then([launched] { return *launched; });
}

kj::Promise<void> Hypervisor::watch_boot(const VmId& vm, uint64_t offset, kj::Promise<void> booting) {
  return booting.exclusiveJoin(fail_if_boot_is_lost(timer_, run_, vm, offset))
      .catch_([this, vm, offset](kj::Exception&& exception) {
        const Failure failure = to_failure(exception);
        fail(failure.code, failure.message, console_tail(run_, vm, offset));
      });
}

kj::Promise<void> Hypervisor::wait_for_console(const VmId& vm, const std::string& text, uint64_t offset) {
  if (view(run_.read_console(vm, offset).data).find(text) != std::string_view::npos) {
    return kj::READY_NOW;
  }
  return timer_.afterDelay(kConsolePollInterval).then([=, this] {
    return wait_for_console(vm, text, offset);
  });
}

Hypervisor::Answer<msg::Launched> Hypervisor::handle(msg::Attach::Reader request) {
  const VmId vm(request.getVm());
  if (!find_vmm(vm)) {
    fail(ErrorCode::NOT_FOUND, "VM ", vm, " has no VMM");
  }
  callers_.attend(vm, link(vm).agent());
  return greet_and_cap(link(vm), Message<api::VmSize>(catalog_.vm(vm)->getSize()));
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::SetEgress::Reader request) {
  return when_done(set_network(VmId(request.getVm()), request.getEgress()));
}

Message<control::Network> Hypervisor::network_for(const VmId& vm, api::Egress::Reader egress) {
  const Told& told = networks_[vm] = {Message<api::Egress>(egress), network_.edition()};
  return network_.for_guest(*told.egress);
}

kj::Promise<void> Hypervisor::set_network(const VmId& vm, api::Egress::Reader egress) {
  VmmLink& vmm = link(vm);
  auto setting = vmm.vmm().setNetworkRequest();
  setting.setNetwork(*network_for(vm, egress));
  return vmm.call(kj::mv(setting));
}

Hypervisor::Answer<msg::Exited> Hypervisor::handle(msg::Watch::Reader request) {
  const VmId vm(request.getVm());
  if (!find_vmm(vm)) {
    return run_.read_exit(vm);
  }
  // It has its record by now, and may have missed a merge before that.
  disk_limiter_.drop_merged_layers(vm);
  return link(vm).when_exited().attach(kj::addRef(link(vm)));
}

Hypervisor::Answer<msg::Exited> Hypervisor::handle(msg::Stop::Reader request) {
  disk_limiter_.allow_shutdown(VmId(request.getVm()));
  return link(VmId(request.getVm())).shut_down(std::chrono::milliseconds(request.getGraceMillis()));
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::Terminate::Reader request) {
  return when_done(terminate(VmId(request.getVm()), request.getCommands(), view(request.getFailure())));
}

kj::Promise<void> Hypervisor::terminate(const VmId& vm, Fate commands, std::string_view failure) {
  disk_limiter_.dismiss(vm);
  networks_.erase(vm);
  callers_.dismiss(vm);
  if (auto entry = vmms_.extract(vm)) {
    VmmLink& vmm = *entry.mapped();
    vmm.agent().park();
    vmm.agent().bind(nullptr);
    awaited_[vm] = kj::addRef(vmm.agent());
    tasks_.add(vmm.terminate().attach(kj::mv(entry.mapped())));
    services_.confinement.note_exit();
  }
  if (const auto found = awaited_.find(vm); found != awaited_.end()) {
    if (AgentLink& agent = *found->second;
        commands == Fate::FAIL || !agent.is_followed() || !agent.is_parked()) {
      agent.close(failure.empty() ? Failure{ErrorCode::WRONG_STATE, concat("VM ", vm, " has no VMM any more")}
                                  : parse_failure(failure));
      awaited_.erase(found);
    }
  }
  idle_waits_.erase(vm);
  auto removed = clerk_
                     .run_in_turn([this, vm, is_gone = !catalog_.find_vm(vm)] {
                       run_.remove_endpoints(vm);
                       if (is_gone) {
                         run_.remove_console(vm);
                       }
                     })
                     .attach(kj::defer([this, entry = at_clerk_.insert(vm)] { at_clerk_.erase(entry); }))
                     .fork();
  tasks_.add(removed.addBranch());
  return removed.addBranch();
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::Sweep::Reader /*request*/) {
  std::set<VmId> strays;
  run_.for_each_vm([&](const VmId& vm, bool has_endpoints) {
    const auto record = catalog_.find_vm(vm);
    if (!record || (has_endpoints && !storage::has_vmm(**record))) {
      strays.insert(vm);
    }
  });
  kj::Vector<kj::Promise<void>> ended;
  for (const VmId& vm : strays) {
    kj::Promise<void> known = kj::READY_NOW;
    if (find_vmm(vm)) {
      known = done(link(vm).hello()).catch_([](kj::Exception&& /*it_has_ended*/) {});
    }
    ended.add(known.then([this, vm] { return terminate(vm, Fate::FAIL); }));
  }
  return when_done(kj::joinPromises(ended.releaseAsArray()));
}

bool Hypervisor::is_awake(const VmId& vm) {
  const auto found = vmms_.find(vm);
  return catalog_.vm(vm)->getState() == api::VmState::RUNNING &&
         (found == vmms_.end() || !found->second->agent().is_parked());
}

AgentLink& Hypervisor::agent(const VmId& vm) {
  AgentLink& agent = link(vm).agent();
  if (!agent.has_agent()) {
    fail(ErrorCode::WRONG_STATE, "VM ", vm, " has no agent to run commands");
  }
  return agent;
}

kj::Promise<void> Hypervisor::write_console(const VmId& vm, Bytes data) {
  VmmLink& vmm = link(vm);
  vmm.agent().touch();
  auto request = vmm.vmm().writeConsoleRequest();
  request.setData(data_of(data));
  return vmm.call(kj::mv(request));
}

bool Hypervisor::find_vmm(const VmId& vm) {
  if (vmms_.contains(vm)) {
    return true;
  }
  if (File socket = at_clerk_.contains(vm) ? File() : run_.connect(vm)) {
    const auto record = catalog_.find_vm(vm);
    add_link(vm, std::move(socket), record && has_agent((*record)->getGuest()));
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

VmmLink& Hypervisor::add_link(const VmId& vm, File socket, bool has_agent) {
  auto waiting = awaited_.extract(vm);
  auto agent = waiting ? kj::mv(waiting.mapped()) : kj::refcounted<AgentLink>(io_, deadlines_, has_agent);
  VmmLink& vmm = *(vmms_[vm] = kj::refcounted<VmmLink>(io_, run_, vm, std::move(socket), kj::mv(agent)));
  disk_limiter_.attend(vm, vmm);
  return vmm;
}

}  // namespace ramet
