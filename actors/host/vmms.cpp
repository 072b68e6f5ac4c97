#include "ramet/actors/host/vmms.h"

#include "ramet/storage/layers/file_capability.h"

namespace ramet {

void offer_layer(control::Layer::Builder layer, const FileId& id, File file) {
  layer.setId(id.str());
  layer.setFile(offer_file(std::move(file)));
}

Vmms::Vmms(kj::AsyncIoContext& io, Services& services)
    : io_(io),
      services_(services),
      catalog_(services.catalog),
      run_(services.settings.home / "run"),
      disk_limiter_(services, io.provider->getTimer()) {}

kj::Promise<RunDirectory::Endpoints> Vmms::prepare(const VmId& vm, std::vector<FileId> files) {
  auto prepared = services_.executor.run(Queue::kVmFiles,
                                         [run = run_, &catalog = catalog_, vm, files = std::move(files)] {
                                           RunDirectory::Endpoints endpoints = run.prepare(vm);
                                           for (const FileId& file : files) {
                                             std::ignore = catalog.files().create(file);
                                           }
                                           return endpoints;
                                         });
  return prepared.attach(changing_files_of(vm));
}

kj::Promise<void> Vmms::discard(std::vector<FileId> files) {
  return services_.executor.run(Queue::kVmFiles, [&catalog = catalog_, files = std::move(files)] {
    for (const FileId& file : files) {
      catalog.discard(file);
    }
  });
}

VmmLink& Vmms::add(const VmId& vm, File socket, bool has_agent) {
  auto waiting = awaited_.extract(vm);
  auto agent = waiting ? kj::mv(waiting.mapped())
                       : kj::refcounted<AgentLink>(io_, services_.settings.deadlines, has_agent);
  VmmLink& vmm = *(links_[vm] = kj::refcounted<VmmLink>(io_, run_, vm, std::move(socket), kj::mv(agent)));
  disk_limiter_.attend(vm, vmm);
  return vmm;
}

bool Vmms::find(const VmId& vm) {
  if (links_.contains(vm)) {
    return true;
  }
  if (File socket = changing_.contains(vm) ? File() : run_.connect(vm)) {
    const auto record = catalog_.find_vm(vm);
    add(vm, std::move(socket), record && has_agent((*record)->getGuest()));
  }
  return links_.contains(vm);
}

VmmLink& Vmms::link(const VmId& vm) {
  const auto found = links_.find(vm);
  if (found == links_.end()) {
    fail(ErrorCode::WRONG_STATE, "VM ", vm, " is not running");
  }
  return *found->second;
}

kj::Promise<Message<msg::Exited>> Vmms::watch(const VmId& vm) {
  if (!find(vm)) {
    return run_.read_exit(vm);
  }
  // It has its record by now, and may have missed a merge before that.
  disk_limiter_.drop_merged_layers(vm);
  return link(vm).when_exited().attach(kj::addRef(link(vm)));
}

kj::Promise<Message<msg::Exited>> Vmms::shut_down(const VmId& vm, std::chrono::milliseconds grace) {
  disk_limiter_.allow_shutdown(vm);
  return link(vm).shut_down(grace);
}

kj::Promise<void> Vmms::terminate(const VmId& vm, Followers followers,
                                  const std::optional<Failure>& failure) {
  disk_limiter_.dismiss(vm);
  callers_.dismiss(vm);
  if (auto entry = links_.extract(vm)) {
    VmmLink& vmm = *entry.mapped();
    vmm.agent().park();
    vmm.agent().bind(nullptr);
    awaited_[vm] = kj::addRef(vmm.agent());
    tasks_.add(vmm.terminate().attach(kj::mv(entry.mapped())));
    services_.confinement.note_exit();
  }
  if (const auto found = awaited_.find(vm); found != awaited_.end()) {
    if (AgentLink& agent = *found->second;
        followers == Followers::kFail || !agent.is_followed() || !agent.is_parked()) {
      agent.close(
          failure.value_or(Failure{ErrorCode::WRONG_STATE, concat("VM ", vm, " has no VMM any more")}));
      awaited_.erase(found);
    }
  }
  end_idle_wait(vm);
  auto removing = services_.executor.run(Queue::kVmFiles, [run = run_, vm, is_gone = !catalog_.find_vm(vm)] {
    run.remove_endpoints(vm);
    if (is_gone) {
      run.remove_console(vm);
    }
  });
  auto removed = removing.attach(changing_files_of(vm)).fork();
  tasks_.add(removed.addBranch());
  return removed.addBranch();
}

kj::Promise<void> Vmms::sweep() {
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
    if (find(vm)) {
      known = done(link(vm).hello()).catch_([](kj::Exception&& /*it_has_ended*/) {});
    }
    ended.add(known.then([this, vm] { return terminate(vm, Followers::kFail); }));
  }
  return kj::joinPromises(ended.releaseAsArray());
}

bool Vmms::is_awake(const VmId& vm) {
  const auto found = links_.find(vm);
  return catalog_.vm(vm)->getState() == api::VmState::RUNNING &&
         (found == links_.end() || !found->second->agent().is_parked());
}

AgentLink& Vmms::agent(const VmId& vm) {
  AgentLink& agent = link(vm).agent();
  if (!agent.has_agent()) {
    fail(ErrorCode::WRONG_STATE, "VM ", vm, " has no agent to run commands");
  }
  return agent;
}

kj::Promise<void> Vmms::write_console(const VmId& vm, Bytes data) {
  VmmLink& vmm = link(vm);
  vmm.agent().touch();
  auto request = vmm.vmm().writeConsoleRequest();
  request.setData(data_of(data));
  return vmm.call(kj::mv(request));
}

AgentLink& Vmms::lasting_agent(const VmId& vm) {
  if (links_.contains(vm)) {
    return agent(vm);
  }
  kj::Own<AgentLink>& awaited = awaited_[vm];
  if (awaited.get() == nullptr) {
    awaited = kj::refcounted<AgentLink>(io_, services_.settings.deadlines, true);
    awaited->park();
  }
  return *awaited;
}

}  // namespace ramet
