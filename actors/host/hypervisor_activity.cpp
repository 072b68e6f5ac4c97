// The part of the hypervisor that knows how much each VM is used.

#include <algorithm>

#include "ramet/actors/guest/idleness.h"
#include "ramet/actors/host/hypervisor.h"

namespace ramet {
namespace {

using Links = std::vector<std::pair<VmId, const AgentLink*>>;

// Of the VMs that are in use now, the one that has had the longest turn comes
// first.
void fill_by_last_use(capnp::List<capnp::Text>::Builder list, Links links) {
  std::ranges::sort(links, {}, [](const auto& entry) {
    return std::pair(entry.second->is_in_use(),
                     (entry.second->last_used() - kj::origin<kj::TimePoint>()) / kj::NANOSECONDS);
  });
  for (unsigned index = 0; index < list.size(); ++index) {
    list.set(index, links[index].first.str());
  }
}

}  // namespace

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::AwaitIdle::Reader request) {
  const VmId vm(request.getVm());
  const std::chrono::milliseconds timeout(request.getTimeoutMillis());
  idle_waits_.erase(vm);
  if (timeout.count() == 0) {
    return Message<msg::Done>();
  }
  auto idle = vmms_.contains(vm) ? when_idle(link(vm), timeout, services_.settings.idle)
                                 : timer_.afterDelay(to_kj(timeout));
  return when_done(idle_waits_[vm].wrap(kj::mv(idle)));
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::Doze::Reader request) {
  const VmId vm(request.getVm());
  const auto awaited = awaited_.find(vm);
  if (!vmms_.contains(vm) && (awaited == awaited_.end() || !awaited->second->is_followed())) {
    return Message<msg::Done>();
  }
  AgentLink& agent = vmms_.contains(vm) ? link(vm).agent() : *awaited->second;
  if (agent.idle_time() < request.getTimeoutMillis() * kj::MILLISECONDS) {
    fail(ErrorCode::WRONG_STATE, "VM ", vm, " is in use again");
  }
  agent.park();
  return Message<msg::Done>();
}

Hypervisor::Answer<msg::Surveyed> Hypervisor::handle(msg::Survey::Reader /*request*/) {
  std::erase_if(awaited_, [](const auto& entry) { return !entry.second->is_followed(); });
  Links running;
  for (auto& [vm, vmm] : vmms_) {
    running.emplace_back(vm, &vmm->agent());
  }
  Links awaited;
  for (const auto& [vm, agent] : awaited_) {
    awaited.emplace_back(vm, agent.get());
  }
  return Message<msg::Surveyed>::build([&](auto surveyed) {
    fill_by_last_use(surveyed.initRunning(running.size()), running);
    fill_by_last_use(surveyed.initAwaited(awaited.size()), awaited);
  });
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::Hold::Reader request) {
  for (auto& entry : vmms_) {
    tasks_.add(entry.second->hold(request.getStill()));
  }
  return Message<msg::Done>();
}

Hypervisor::Answer<msg::HeldVms> Hypervisor::handle(msg::Tend::Reader /*request*/) {
  const uint64_t edition = network_.edition();
  for (const auto& [vm, told] : networks_) {
    if (told.edition != edition && vmms_.contains(vm)) {
      tasks_.add(set_network(vm, *told.egress));
    }
  }
  return disk_limiter_.tend();
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::Sleep::Reader request) {
  return when_done(timer_.afterDelay(request.getMillis() * kj::MILLISECONDS));
}

}  // namespace ramet
