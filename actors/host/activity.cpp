#include "ramet/actors/host/activity.h"

#include <algorithm>

#include "ramet/actors/guest/idleness.h"

namespace ramet {
namespace {

using Links = std::vector<std::pair<VmId, const AgentLink*>>;

// Of the VMs that are in use now, the one that has had the longest turn comes first.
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

kj::Promise<void> Activity::await_idle(const VmId& vm, std::chrono::milliseconds timeout) {
  vmms_.end_idle_wait(vm);
  if (timeout.count() == 0) {
    return kj::READY_NOW;
  }
  return vmms_.idle_wait(vm).wrap(vmms_.running().contains(vm) ? when_idle(vmms_.link(vm), timeout, settings_)
                                                               : timer_.afterDelay(to_kj(timeout)));
}

void Activity::doze(const VmId& vm, std::chrono::milliseconds timeout) {
  const bool runs = vmms_.running().contains(vm);
  const auto awaited = vmms_.awaited().find(vm);
  if (!runs && (awaited == vmms_.awaited().end() || !awaited->second->is_followed())) {
    return;
  }
  AgentLink& agent = runs ? vmms_.link(vm).agent() : *awaited->second;
  if (agent.idle_time() < to_kj(timeout)) {
    fail(ErrorCode::WRONG_STATE, "VM ", vm, " is in use again");
  }
  agent.park();
}

kj::Promise<void> Activity::thaw(const VmId& vm) {
  VmmLink& vmm = vmms_.link(vm);
  auto resumed = vmm.call(vmm.vmm().resumeRequest());
  vmm.agent().unpark();
  return resumed;
}

Message<msg::Surveyed> Activity::survey() {
  std::erase_if(vmms_.awaited(), [](const auto& entry) { return !entry.second->is_followed(); });
  Links running;
  for (auto& [vm, vmm] : vmms_.running()) {
    running.emplace_back(vm, &vmm->agent());
  }
  Links awaited;
  for (const auto& [vm, agent] : vmms_.awaited()) {
    awaited.emplace_back(vm, agent.get());
  }
  return Message<msg::Surveyed>::build([&](auto surveyed) {
    fill_by_last_use(surveyed.initRunning(running.size()), running);
    fill_by_last_use(surveyed.initAwaited(awaited.size()), awaited);
  });
}

void Activity::hold_all(Reason reason, bool still) {
  if (still) {
    holds_.insert(reason);
  } else {
    holds_.erase(reason);
  }
  for (auto& entry : vmms_.running()) {
    tasks_.add(entry.second->hold(!holds_.empty()));
  }
}

kj::Promise<void> Activity::slow_down(const VmId& vm, unsigned factor) {
  if (factor < 2 || !vmms_.running().contains(vm)) {
    return kj::READY_NOW;
  }
  return vmms_.link(vm).slow_down(factor).eagerlyEvaluate([](kj::Exception&& /*it_has_ended*/) {});
}

}  // namespace ramet
