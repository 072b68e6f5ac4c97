#include "ramet/actors/host/vm_starter.h"

#include "ramet/actors/guest/boot_console.h"
#include "ramet/actors/host/system/pagemap.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

using Launched = VmStarter::Launched;

constexpr auto kConsolePollInterval = 5 * kj::MILLISECONDS;

// A cluster has about as many as it has kinds of hosts.
constexpr size_t kMaxRememberedModels = 256;

}  // namespace

VmStarter::VmStarter(kj::AsyncIoContext& io, Services& services, Vmms& vmms, GuestNetworks& networks,
                     Keepers& keepers)
    : timer_(io.provider->getTimer()),
      services_(services),
      deadlines_(services.settings.deadlines),
      vmms_(vmms),
      networks_(networks),
      keepers_(keepers),
      launcher_(io, services) {}

kj::Promise<Launched> VmStarter::start(const Start& start) {
  if (services_.catalog.is_broken()) {
    fail(ErrorCode::INTERNAL, "the catalog takes no more writes; check the disk, and restart the node");
  }
  const FileId top_layer = FileId::generate();
  return vmms_.prepare(start.vm, {top_layer})
      .then([=, this](RunDirectory::Endpoints endpoints) {
        return start_with(start, std::move(endpoints), top_layer);
      })
      .then([this](const Launched& ready) { return keep(ready); })
      .catch_([=, this](kj::Exception&& failure) {
        std::ignore = vmms_.terminate(start.vm, Followers::kWait);
        return vmms_.discard({top_layer}).then([failure]() -> kj::Promise<Launched> {
          return kj::cp(failure);
        });
      });
}

kj::Promise<Launched> VmStarter::start_with(const Start& start, RunDirectory::Endpoints endpoints,
                                            const FileId& top_layer) {
  const storage::Catalog& catalog = services_.catalog;
  const std::string new_name = start.renames ? start.vm.str() : "";
  const bool restores = !start.snapshot.empty();
  const auto manifest = restores ? catalog.snapshot(SnapshotId(start.snapshot)) : storage::Manifest();
  const auto network = networks_.describe(start.vm, *start.egress);
  if (restores && !manifest->getDurable()) {
    vmms_.add(start.vm, std::move(endpoints.connection), has_agent(manifest->getGuest()));
    return keepers_.start_vm(SnapshotId(start.snapshot), std::move(endpoints), top_layer, *network)
        .then([=, this] {
          return await_restore(start.vm, new_name, Message<api::VmSize>(manifest->getSize()));
        });
  }
  LaunchPlan plan =
      restores ? LaunchPlan::of_snapshot(catalog, *manifest) : LaunchPlan::of_stopped_vm(catalog, start.vm);
  plan.network = network;
  return launch(start.vm, new_name, plan, std::move(endpoints), top_layer);
}

kj::Promise<Launched> VmStarter::launch(const VmId& vm, const std::string& new_name, const LaunchPlan& plan,
                                        RunDirectory::Endpoints endpoints, const FileId& top_layer) {
  vmms_.add(vm, std::move(endpoints.connection), has_agent(*plan.guest));
  auto ready = plan.machine ? await_restore(vm, new_name, plan.size) : await_boot(vm, new_name, plan);
  tasks_.add(launcher_.launch(plan, std::move(endpoints), top_layer));
  return ready;
}

kj::Promise<Launched> VmStarter::keep(const Launched& ready) {
  const VmId vm(ready->getVm());
  VmmLink& vmm = vmms_.link(vm);
  auto request = vmm.vmm().keepRequest();
  try {
    request.setPagemap(offer_file(open_pagemap(vmm.pid())));
  } catch (const kj::Exception& failure) {
    // If it has ended, the call is about to say why.
    services_.log->warn("{} has ended, or will get no new huge pages: {}", vm.str(),
                        to_failure(failure).message);
  }
  return vmm.call(kj::mv(request)).then([this, vm, ready] {
    vmms_.callers().attend(vm, vmms_.link(vm).agent());
    launcher_.note_success();
    return ready;
  });
}

kj::Promise<void> VmStarter::assign(const VmId& vm, api::Egress::Reader egress) {
  VmmLink& vmm = vmms_.link(vm);
  vmms_.disk_limiter().attend(vm, vmm);
  vmm.agent().touch();
  return networks_.set_egress(vm, egress);
}

kj::Promise<Launched> VmStarter::attach(const VmId& vm) {
  if (!vmms_.find(vm)) {
    fail(ErrorCode::NOT_FOUND, "VM ", vm, " has no VMM");
  }
  vmms_.callers().attend(vm, vmms_.link(vm).agent());
  return greet_and_cap(vmms_.link(vm), Message<api::VmSize>(services_.catalog.vm(vm)->getSize()));
}

kj::Promise<Launched> VmStarter::greet_and_cap(VmmLink& vmm, const Message<api::VmSize>& size) {
  return vmm.hello().then([this, size](const Launched& standing) {
    services_.confinement.cap(static_cast<pid_t>(standing->getVmmPid()), *size);
    return standing;
  });
}

kj::Promise<Launched> VmStarter::await_restore(const VmId& vm, const std::string& new_name,
                                               const Message<api::VmSize>& size) {
  VmmLink& vmm = vmms_.link(vm);
  auto running = greet_and_cap(vmm, size).eagerlyEvaluate(nullptr);
  auto taken_over = vmm.agent().take_over(new_name, deadlines_.answer);
  return running
      .then([taken_over = kj::mv(taken_over)](Launched launched) mutable {
        return taken_over.then([launched] { return launched; });
      })
      .attach(kj::addRef(vmm));
}

kj::Promise<Launched> VmStarter::await_boot(const VmId& vm, const std::string& new_name,
                                            const LaunchPlan& plan) {
  VmmLink& vmm = vmms_.link(vm);
  const std::string ready_text = plan.guest->getReadyText();
  const uint64_t old_output = vmms_.run_directory().read_console(vm, UINT64_MAX).next_offset;
  const auto launched = std::make_shared<Launched>();
  auto booted = greet_and_cap(vmm, plan.size).then([=, this, &vmm](const Launched& standing) {
    *launched = standing;
    return vmm.agent().take_over(new_name, deadlines_.boot, vm.str()).then([=, this] {
      return wait_for_console(vm, ready_text, old_output);
    });
  });
  return watch_boot(vm, old_output, vmm.guard(kj::mv(booted), deadlines_.boot, "the guest did not boot"))
      .then([launched] { return *launched; });
}

kj::Promise<void> VmStarter::watch_boot(const VmId& vm, uint64_t offset, kj::Promise<void> booting) {
  return booting.exclusiveJoin(fail_if_boot_is_lost(timer_, vmms_.run_directory(), vm, offset))
      .catch_([this, vm, offset](kj::Exception&& exception) {
        const Failure failure = to_failure(exception);
        fail(failure.code, failure.message, console_tail(vmms_.run_directory(), vm, offset));
      });
}

kj::Promise<void> VmStarter::wait_for_console(const VmId& vm, const std::string& text, uint64_t offset) {
  if (view(vmms_.run_directory().read_console(vm, offset).data).find(text) != std::string_view::npos) {
    return kj::READY_NOW;
  }
  return timer_.afterDelay(kConsolePollInterval).then([=, this] {
    return wait_for_console(vm, text, offset);
  });
}

kj::Promise<void> VmStarter::check_cpu(Bytes machine) {
  if (machine.empty()) {
    return kj::READY_NOW;
  }
  const Message<saved::CpuModel> model(Message<saved::Machine>::parse(machine)->getCpuModel());
  if (runnable_models_.contains(std::string(view(model.bytes())))) {
    return kj::READY_NOW;
  }
  const auto last_words = std::make_shared<File>(make_memory_file("last-words"));
  auto ended = launcher_.try_cpu(machine, *last_words).fork();
  tasks_.add(ended.addBranch());
  return within(timer_, deadlines_.answer, "the VMM did not check the CPU", ended.addBranch())
      .then([this, last_words, model] {
        require_passed_trial(*last_words);
        if (runnable_models_.size() < kMaxRememberedModels) {
          runnable_models_.emplace(view(model.bytes()));
        }
      });
}

}  // namespace ramet
