#include "ramet/actors/host/template_booter.h"

namespace ramet {

using Booted = Message<msg::BootedTemplate>;

kj::Promise<Booted> TemplateBooter::boot(const std::string& tenant, const StoredGuest& guest,
                                         const Message<api::VmSize>& size) {
  const VmId vm = VmId::generate();
  const FileId top_layer = FileId::generate();
  const Keepers::Cut cut{vm, SnapshotId::generate(), FileId::generate(), control::Vmm::AfterCut::STAY_PAUSED,
                         size};
  const LaunchPlan plan{size, guest.boot, guest.root_layer};
  tenants_.emplace(vm, tenant);
  const auto store = [=, this](const Message<msg::Frozen>& frozen) {
    return keepers_.store(cut.snapshot, {}).then([=](const Message<msg::Stored>& stored) {
      return Booted::build([&](auto booted) {
        booted.setMachine(frozen->getMachine());
        booted.setMemoryFile(stored->getFile());
        // The VMM goes on with the next layer if, and only if, the guest wrote to the first.
        booted.setDiskFile(view(frozen->getTopLayer()) == top_layer.str() ? "" : top_layer.str());
      });
    });
  };
  const auto clear_up = [=, this](bool wrote_disk) {
    keepers_.release(cut.snapshot);
    tenants_.erase(vm);
    std::ignore = vmms_.terminate(vm, Followers::kFail);
    return vmms_.discard(wrote_disk ? std::vector{cut.next_layer} : std::vector{cut.next_layer, top_layer});
  };
  return vmms_.prepare(vm, {top_layer, cut.next_layer})
      .then([=, this](RunDirectory::Endpoints endpoints) {
        // The name makes the agent go once through all that it does for each new VM, which warms the page
        // cache.
        return done(starter_.launch(vm, "template", plan, std::move(endpoints), top_layer));
      })
      .then([=, this] { return finish_boot(vm); })
      .then([=, this] { return keepers_.cut(cut); })
      .then(kj::cp(store))
      .then(
          [clear_up](Booted booted) -> kj::Promise<Booted> {
            return clear_up(booted->getDiskFile().size() > 0).then([booted] { return booted; });
          },
          [clear_up](kj::Exception&& failure) {
            return clear_up(false).then([failure]() -> kj::Promise<Booted> { return kj::cp(failure); });
          });
}

kj::Promise<void> TemplateBooter::finish_boot(const VmId& vm) {
  AgentLink& agent = vmms_.link(vm).agent();
  if (!agent.has_agent()) {
    return kj::READY_NOW;
  }
  auto settled = agent.call([](auto& client) { return done(client.settleRequest().send()); });
  return starter_.watch_boot(
      vm, 0,
      agent.within(services_.settings.deadlines.boot, "the guest did not finish its boot", kj::mv(settled)));
}

kj::Promise<void> TemplateBooter::follow_boots(const std::string& tenant, api::ByteSink::Client output,
                                               std::map<VmId, uint64_t> offsets) {
  constexpr auto kPause = 100 * kj::MILLISECONDS;
  std::vector<uint8_t> news;
  for (const auto& [vm, owner] : tenants_) {
    if (owner == tenant && news.empty()) {
      auto part = vmms_.run_directory().read_console(vm, offsets[vm]);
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

}  // namespace ramet
