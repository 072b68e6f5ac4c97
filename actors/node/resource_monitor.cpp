#include "ramet/actors/node/resource_monitor.h"

#include <malloc.h>

#include "ramet/actors/vm/vm_actor.h"
#include "ramet/actors/vm/vm_records.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/usage.h"

namespace ramet {
namespace {

using namespace std::chrono_literals;

// The next look at the memory comes before guests that write this fast could reach the floor.
constexpr uint64_t kFastestBytesPerMilli = 4 * kMiB;
constexpr auto kShortestRound = 20ms;
constexpr auto kLongestRound = 1000ms;

// Relief goes this far beyond what a start needs, so that the VM that is woken next gets some work done.
constexpr uint64_t kHeadroomBytes = 64 * kMiB;

// An ended VMM's memory takes a moment to show as available.
constexpr auto kExitTime = 100ms;

// After relief has failed, as on a full disk.
constexpr auto kReliefPause = 5s;

// Usage loses up to this much when a host crashes.
constexpr auto kSignOfLifeInterval = 10s;

[[noreturn]] void fail_as_full(const std::string& tenant, uint64_t stored_bytes, uint64_t quota_bytes) {
  constexpr const char* kAdvice =
      ", and no sticky VM is left to evict; delete VMs, snapshots or repositories";
  if (tenant.empty()) {
    fail(ErrorCode::NO_CAPACITY, "the store has ", format_bytes(stored_bytes), ", storage.quota is ",
         format_bytes(quota_bytes), kAdvice);
  }
  fail(ErrorCode::QUOTA_EXCEEDED, "tenant ", tenant, " stores ", format_bytes(stored_bytes),
       ", its quota is ", format_bytes(quota_bytes), kAdvice);
}

}  // namespace

void ResourceMonitor::keep_watching() {
  has_news_ = true;
  if (!is_under_way(rounds_)) {
    rounds_ = watch();
  }
}

void ResourceMonitor::recall_displaced() {
  has_displaced_ = true;
  keep_watching();
}

Task<Done> ResourceMonitor::watch() {
  const uint64_t floor = services().settings.admission.memory_floor_bytes;
  while ((has_news_ || has_displaced_ || holding_) && !services().stopping.stop_requested()) {
    const uint64_t available = available_memory();
    watch_memory(available);
    if (!is_under_way(chores_) && Clock::now() >= next_chores_) {
      has_news_ = services().admission.vm_count() > 0;
      next_chores_ = Clock::now() + kLongestRound;
      chores_ = do_chores();
    }
    const std::chrono::milliseconds to_floor((available - std::min(available, floor)) /
                                             kFastestBytesPerMilli);
    co_await sleep(std::clamp(to_floor, kShortestRound, kLongestRound));
  }
  // No VM runs any more. The allocator would keep what the busiest time has needed.
  ::malloc_trim(0);
  co_return {};
}

void ResourceMonitor::watch_memory(uint64_t available_bytes) {
  const uint64_t floor = services().settings.admission.memory_floor_bytes;
  if (available_bytes < floor && services().admission.vm_count() > 0 && Clock::now() >= next_relief_) {
    make_room();
  }
  // A suspension takes a while, in which the other guests could use up what is left.
  const bool hold = is_under_way(relief_) && available_bytes < (holding_ ? floor : floor / 2);
  if (hold != std::exchange(holding_, hold)) {
    log().warn(hold ? "memory is nearly gone: all VMs stand still" : "the VMs run on");
    effect([hold](Host& host) { host.activity.hold_all(Activity::Reason::kMemory, hold); });
  }
}

Task<Done> ResourceMonitor::do_chores() {
  services().metrics.note_load(services().admission.vm_count());
  const std::vector<std::string> tenants = services().admission.tenants();
  for (const std::string& tenant : tenants) {
    const auto evicting = make_space(tenant);
    co_await evicting.failure();
  }
  if (tenants.empty()) {
    const auto evicting = make_space_on_node();
    co_await evicting.failure();
  }
  const auto recording = record_holds();
  co_await recording.failure();
  if (has_displaced_ && !is_under_way(relief_)) {
    co_await wake_displaced();
  }
  note_alive();
  co_return {};
}

Task<Done> ResourceMonitor::record_holds() {
  const auto tending = effect<msg::HeldVms>([](Host& host) {
    host.networks.refresh();
    return host.vmms.disk_limiter().tend();
  });
  const auto now = co_await tending;
  std::map<VmId, std::optional<msg::HeldVms::Held::Reader>> wanted;
  for (const VmId& vm : held_) {
    wanted[vm];
  }
  for (const auto held : now->getVms()) {
    wanted[VmId(held.getVm())] = held;
    held_.emplace(held.getVm());
  }
  for (const auto& entry : wanted) {
    const auto& held = entry.second;
    if (const auto record = catalog().find_vm(entry.first); record && with_hold(*record, held)) {
      const auto change = Message<msg::SetHeld>::build([&](auto root) {
        if (held) {
          root.setHeld(*held);
        }
      });
      const auto recording = ask(vm_actor(context(), entry.first), change);
      co_await recording;
    }
    if (!held) {
      held_.erase(entry.first);
    }
  }
  co_return {};
}

void ResourceMonitor::note_alive() {
  if (services().admission.vm_count() == 0) {
    next_sign_of_life_ = Clock::now() + kSignOfLifeInterval;
  } else if (Clock::now() >= next_sign_of_life_) {
    next_sign_of_life_ = Clock::now() + kSignOfLifeInterval;
    commit(storage::Durability::kDeferred,
           [](storage::Transaction& transaction) { storage::note_alive(transaction); });
  }
}

uint64_t ResourceMonitor::available_memory() const {
  return services().disk.storable_memory_bytes(read_host_memory().available_bytes);
}

bool ResourceMonitor::lacks_memory() const {
  return available_memory() < services().admission.needed_bytes();
}

Task<Done> ResourceMonitor::make_room() {
  if (!is_under_way(relief_)) {
    relief_ = suspend_least_used();
  }
  return *relief_;
}

Task<Done> ResourceMonitor::suspend_least_used() {
  std::set<std::string> tried;
  bool has_failed = false;
  while (available_memory() < services().admission.needed_bytes() + kHeadroomBytes) {
    const bool had_pool = pool_.size() > 0;
    co_await pool_.clear();
    if (had_pool) {
      co_await sleep(kExitTime);
      continue;
    }
    const auto survey = co_await survey_vms();
    const auto running = items_of(survey->getRunning());
    const auto victim =
        std::find_if(running.begin(), running.end(), [&](auto vm) { return tried.insert(vm).second; });
    if (victim == running.end()) {
      break;
    }
    const VmId vm(*victim);
    const auto suspending =
        ask<api::VmInfo>(vm_actor(context(), vm), displacement(api::Cause::MEMORY_PRESSURE));
    if (const auto failure = co_await suspending.failure(); !failure) {
      recall_displaced();
      co_await sleep(kExitTime);
    } else if (failure->code != ErrorCode::UNAVAILABLE) {
      log().warn("memory is short, and {} was not suspended: {}", vm.str(), failure->message);
      has_failed = true;
    }
  }
  // The last VMM may be slow to give its memory back, or on its way out for another reason.
  const auto patience = Clock::now() + services().settings.deadlines.answer / 10;
  while (!tried.empty() && !has_failed && lacks_memory() && Clock::now() < patience) {
    co_await sleep(kExitTime);
  }
  if (lacks_memory()) {
    next_relief_ = Clock::now() + (has_failed ? kReliefPause : 0s);
    fail(ErrorCode::NO_CAPACITY, "memory is short, and no VM is left to suspend");
  }
  co_return {};
}

// So VMs whose commands need more memory than there is take turns.
Task<Done> ResourceMonitor::wake_displaced() {
  has_displaced_ = false;
  const auto survey = co_await survey_vms();
  for (const auto awaited : survey->getAwaited()) {
    const VmId vm(awaited);
    if (const auto record = catalog().find_vm(vm); !record || !was_displaced(**record)) {
      continue;
    }
    recall_displaced();
    co_await make_room();
    const auto waking = ask<api::VmInfo>(vm_actor(context(), vm), Message<fleet::Resume>());
    if (!co_await waking.failure()) {
      break;
    }
  }
  co_return {};
}

Task<Done> ResourceMonitor::make_space(std::string tenant) {
  services().require_standing();
  const uint64_t quota_bytes = catalog().tenant(tenant)->getQuota().getStoredBytes();
  uint64_t elsewhere_bytes = 0;
  if (quota_bytes > 0 && services().settings.is_clustered) {
    const Holdings elsewhere = co_await holdings_elsewhere(tenant);
    elsewhere_bytes = elsewhere->getStoredBytes();
  }
  services().disk.note_elsewhere(tenant, elsewhere_bytes);
  const auto own = evict_down_to(quota_bytes, tenant, elsewhere_bytes);
  co_await own.failure();
  co_await make_space_on_node();
  co_return co_await own;
}

Task<Done> ResourceMonitor::make_space_on_node() {
  if (!is_under_way(eviction_)) {
    eviction_ = drop_and_evict();
  }
  return *eviction_;
}

// No request waits for the headroom, since the bucket may be slow.
Task<Done> ResourceMonitor::drop_and_evict() {
  co_await drop_layers(0);
  if (!is_under_way(dropping_)) {
    dropping_ = drop_layers(services().disk.headroom_bytes());
  }
  const auto evicting = evict_down_to(services().settings.quota_bytes, "", 0);
  co_return co_await evicting;
}

Task<Done> ResourceMonitor::evict_down_to(uint64_t quota_bytes, std::string tenant,
                                          uint64_t elsewhere_bytes) {
  while (quota_bytes > 0 && elsewhere_bytes + services().stored_bytes(tenant) > quota_bytes) {
    const auto victim = catalog().next_to_evict(tenant);
    // A VM that starts may be about to use one.
    if (!victim && !tenant.empty() && catalog().has_templates(tenant) &&
        !services().admission.has_starting(tenant)) {
      commit(storage::Durability::kSynced,
             [&](storage::Transaction& transaction) { storage::delete_templates_of(transaction, tenant); });
      continue;
    }
    if (!victim) {
      fail_as_full(tenant, elsewhere_bytes + services().stored_bytes(tenant), quota_bytes);
    }
    const std::string_view target = view((*victim)->getTarget());
    if (!is_id(VmKind::kPrefix, target)) {
      commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
        storage::delete_cached_step(transaction, view((*victim)->getTenant()), target);
      });
      continue;
    }
    const auto evicting = ask(vm_actor(context(), VmId(target)), Message<msg::Evict>());
    if (const auto failure = co_await evicting.failure(); failure && catalog().find_vm(VmId(target))) {
      co_await evicting;
    }
  }
  co_return {};
}

Task<msg::Surveyed> ResourceMonitor::survey_vms() const {
  return effect<msg::Surveyed>([](Host& host) { return host.activity.survey(); });
}

}  // namespace ramet
