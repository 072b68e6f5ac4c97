// The part of the hypervisor that boots a guest and stores it as a template.

#include "ramet/actors/host/hypervisor.h"

namespace ramet {
namespace {

constexpr auto kConsolePollInterval = 5 * kj::MILLISECONDS;
constexpr size_t kConsoleTailBytes = 400;

}  // namespace

Hypervisor::Answer<msg::Frozen> Hypervisor::handle(msg::Bake::Reader request) {
  const VmId vm = VmId::generate();
  const SnapshotId snapshot = SnapshotId::generate();
  const FileId top_layer = FileId::generate();
  LaunchPlan plan{Message<api::VmSize>(request.getSize()), services_.guest.boot, {}, {}, std::nullopt};
  if (services_.guest.root_layer) {
    plan.disk_layers.push_back(*services_.guest.root_layer);
  }

  const auto describe = [=, this](const Message<msg::Frozen>& frozen, const Message<msg::Stored>& stored) {
    // The VMM goes on with a new top layer if, and only if, the guest wrote to the first.
    files_.remove(FileId(frozen->getTopLayer()));
    std::vector<FileId> disk = plan.disk_layers;
    if (view(frozen->getTopLayer()) != top_layer.str()) {
      disk.push_back(top_layer);
    }
    return frozen.with([&](auto root) {
      auto manifest = root.initSnapshot();
      manifest.setId(snapshot.str());
      manifest.setSize(*plan.size);
      manifest.setGuest(*plan.guest);
      manifest.setCreatedUnixNanos(unix_nanos_now());
      fill_texts(manifest.initDiskLayers(disk.size()), disk);
      manifest.setMemoryLayers(stored->getMemoryLayers());
    });
  };

  auto booted = kj::evalNow([&] {
    RunDirectory::Endpoints endpoints = run_.prepare(vm);
    tasks_.add(launch_vmm(io_, services_, plan, endpoints, top_layer));
    VmmLink& vmm = add_link(vm, std::move(endpoints.connection));
    auto finished = vmm.hello().then([this, vm](auto&& /*started*/) { return finish_boot(vm); });
    return vmm.guard(kj::mv(finished), deadlines_.boot, "the guest did not boot");
  });
  return booted.then([=, this] { return freeze(vm, snapshot, control::Vmm::AfterCut::STAY_PAUSED); })
      .then([=, this](const Message<msg::Frozen>& frozen) {
        return store(snapshot, {}).then([=](const Message<msg::Stored>& stored) {
          return describe(frozen, stored);
        });
      })
      .catch_([=, this](kj::Exception&& exception) -> Answer<msg::Frozen> {
        files_.remove(top_layer);
        const Failure failure = to_failure(exception);
        return to_exception({failure.code, failure.message + console_tail(vm)});
      })
      .then(
          [=, this](Message<msg::Frozen> baked) -> Answer<msg::Frozen> {
            discard(vm, snapshot);
            return baked;
          },
          [=, this](kj::Exception&& failure) -> Answer<msg::Frozen> {
            discard(vm, snapshot);
            return kj::mv(failure);
          });
}

void Hypervisor::discard(const VmId& vm, const SnapshotId& snapshot) {
  keepers_.erase(snapshot);
  terminate(vm);
}

kj::Promise<void> Hypervisor::finish_boot(const VmId& vm) {
  if (services_.guest.boot->hasReadyText()) {
    return wait_for_console(vm, services_.guest.boot->getReadyText());
  }
  // The name makes the agent go once through all that it does for each new VM, which warms the page cache.
  AgentLink& agent = link(vm).agent();
  return agent.take_over("template", deadlines_.boot)
      .then([&agent] { return agent.call([](auto& client) { return done(client.settleRequest().send()); }); })
      .attach(kj::addRef(agent));
}

kj::Promise<void> Hypervisor::wait_for_console(const VmId& vm, const std::string& text) {
  if (view(run_.read_console(vm, 0).data).find(text) != std::string_view::npos) {
    return kj::READY_NOW;
  }
  return timer_.afterDelay(kConsolePollInterval).then([this, vm, text] {
    return wait_for_console(vm, text);
  });
}

std::string Hypervisor::console_tail(const VmId& vm) const {
  const auto console = run_.read_console(vm, 0);
  std::string tail(view(Bytes(console.data).last(std::min(console.data.size(), kConsoleTailBytes))));
  std::erase(tail, '\r');
  std::replace(tail.begin(), tail.end(), '\n', '|');
  return tail.empty() ? "" : "; its console ends with: " + printable(tail);
}

}  // namespace ramet
