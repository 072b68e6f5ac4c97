#include "ramet/actors/node/vm_pool.h"

#include "ramet/actors/snapshot/snapshot_actor.h"

namespace ramet {
namespace {

// A new VM's first commands come before its replacement.
constexpr std::chrono::seconds kInterval{1};

bool is_same(const VmPool::Template& left, const VmPool::Template& right) {
  return left->getSnapshot() == right->getSnapshot();
}

}  // namespace

void VmPool::note_use(const Template& source) {
  const uint32_t limit = services().settings.pool_vms;
  if (limit == 0) {
    return;
  }
  std::erase_if(wanted_, [&](const Template& each) { return is_same(each, source); });
  wanted_.push_front(source);
  wanted_.resize(std::min<size_t>(wanted_.size(), limit));
  if (!is_under_way(tending_)) {
    tending_ = tend();
  }
}

std::optional<VmPool::Ready> VmPool::take(const std::string& tenant, api::VmSize::Reader size,
                                          const std::string& image) {
  const auto source = ready_.empty() ? std::nullopt : catalog().find_template(tenant, size, image);
  const auto found = std::ranges::find_if(
      ready_, [&](const Ready& each) { return source && is_same(each.source, *source); });
  if (found == ready_.end()) {
    return std::nullopt;
  }
  Ready taken = std::move(*found);
  ready_.erase(found);
  return taken;
}

void VmPool::give_back(Ready ready) {
  ready_.push_front(std::move(ready));
  drop_unwanted();
}

Task<Done> VmPool::clear() {
  wanted_.clear();
  drop_unwanted();
  if (const auto starting = starting_) {
    co_await starting->failure();
  }
  co_return {};
}

Task<Done> VmPool::tend() {
  while (!wanted_.empty()) {
    co_await sleep(kInterval);
    // A template goes with its tenant, and may be evicted.
    std::erase_if(wanted_, [this](const Template& source) {
      const auto now =
          catalog().find_template(view(source->getTenant()), source->getSize(), view(source->getImage()));
      return !now || !is_same(*now, source);
    });
    drop_unwanted();
    // Tenants' VMs have the memory first.
    while (!ready_.empty() && room_for(ready_.front().source) < ready_.size()) {
      drop_one_of(ready_.front().source);
    }
    co_await fill();
  }
  co_return {};
}

// The templates get equal shares. A start leaves room for one more, or the next look might end the VM again.
std::optional<VmPool::Template> VmPool::next_to_start() const {
  std::optional<Template> poorest;
  size_t most = 0;
  for (const Template& source : wanted_) {
    most = std::max(most, count_of(source));
    if ((!poorest || count_of(source) < count_of(*poorest)) && room_for(source) > ready_.size() + 1) {
      poorest = source;
    }
  }
  const bool is_full = ready_.size() >= services().settings.pool_vms;
  return poorest && is_full && most <= count_of(*poorest) + 1 ? std::nullopt : poorest;
}

Task<Done> VmPool::fill() {
  while (const std::optional<Template> next = next_to_start()) {
    const auto starting = start(*next);
    starting_ = starting;
    if (const auto failure = co_await starting.failure()) {
      log().warn("a VM for the pool did not start: {}", failure->message);
      std::erase_if(wanted_, [&](const Template& each) { return is_same(each, *next); });
      drop_unwanted();
    }
  }
  co_return {};
}

Task<Done> VmPool::start(Template source) {
  services().disk.require_room("a VM for the pool");
  const auto request =
      Message<msg::StartVms>::build([](auto root) { root.initVms(1).set(0, VmId::generate().str()); });
  const auto launching =
      ask<msg::StartedVms>(snapshot_actor(context(), SnapshotId(source->getSnapshot())), request);
  const auto started = co_await launching;
  ready_.push_back({source, Message<msg::Launched>(started->getVms()[0])});
  drop_unwanted();
  co_return {};
}

void VmPool::drop_unwanted() {
  std::erase_if(ready_, [this](const Ready& each) {
    const bool stays = is_wanted(each.source);
    if (!stays) {
      abandon(*each.vmm);
    }
    return !stays;
  });
  while (ready_.size() > services().settings.pool_vms) {
    drop_one_of(std::ranges::max(wanted_, {}, [this](const Template& source) { return count_of(source); }));
  }
}

void VmPool::drop_one_of(const Template& source) {
  const auto found =
      std::ranges::find_if(ready_, [&](const Ready& each) { return is_same(each.source, source); });
  abandon(*found->vmm);
  ready_.erase(found);
}

bool VmPool::is_wanted(const Template& source) const {
  return std::ranges::any_of(wanted_, [&](const Template& each) { return is_same(each, source); });
}

size_t VmPool::count_of(const Template& source) const {
  return std::ranges::count_if(ready_, [&](const Ready& each) { return is_same(each.source, source); });
}

uint64_t VmPool::room_for(const Template& source) const {
  return services().admission.room_for(source->getSize().getMemoryBytes(), read_host_memory());
}

}  // namespace ramet
