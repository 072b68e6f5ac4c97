#include "ramet/actors/host/disk_limiter.h"

#include <algorithm>

#include "ramet/actors/host/vmms.h"
#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

using Kind = control::Stall::Kind;

constexpr uint64_t kUnlimited = UINT64_MAX;
constexpr uint64_t kLeastShareBytes = kMiB;

// Counting a tenant's bytes looks at each of its VMs, so a count lasts the longer the more it has.
constexpr auto kRoomLifetimeForEachVm = 100 * kj::MICROSECONDS;

// So a VMM that lies takes little of the node's time.
constexpr auto kStallPause = 5 * kj::MILLISECONDS;

}  // namespace

void DiskLimiter::attend(const VmId& vm, VmmLink& vmm) {
  dismiss(vm);
  LimitedVm& limited =
      vms_.emplace(vm, LimitedVm{kj::addRef(vmm), services_.admission.share_of(vm).tenant}).first->second;
  renew_allowance(limited);
  limited.tasks->add(follow_stalls(limited));
}

void DiskLimiter::dismiss(const VmId& vm) {
  if (const auto found = vms_.find(vm); found != vms_.end()) {
    set_deleted_files(found->second, {});
    vms_.erase(found);
  }
}

void DiskLimiter::allow_shutdown(const VmId& vm) {
  if (const auto found = vms_.find(vm); found != vms_.end() && found->second.slack_bytes == 0) {
    found->second.slack_bytes = services_.disk.bytes_to_store(services_.admission.share_of(vm).memory_bytes);
    renew_allowance(found->second);
  }
}

DiskLimiter::Room& DiskLimiter::room_of(const std::string& tenant) {
  const auto [entry, is_new] = rooms_.try_emplace(tenant);
  Room& room = entry->second;
  if (is_new || timer_.now() >= room.counted_at + static_cast<int64_t>(room.vms) * kRoomLifetimeForEachVm) {
    room.bytes = services_.room_until_held(tenant);
    room.vms = room.bytes == kUnlimited ? 1 : std::max<size_t>(1, services_.admission.vms(tenant).size());
    room.counted_at = timer_.now();
    if (room.bytes != kUnlimited) {
      take_back_excess(tenant, share_of(room));
    }
  }
  return room;
}

// What one VM was allowed earlier, others may have used since. A small excess is not worth a call.
void DiskLimiter::take_back_excess(const std::string& tenant, uint64_t share) {
  for (const VmId& vm : services_.admission.vms(tenant)) {
    const auto found = vms_.find(vm);
    if (found != vms_.end() && found->second.slack_bytes == 0 &&
        found->second.allowance_bytes > share + share / 8) {
      allow(found->second, share);
    }
  }
}

uint64_t DiskLimiter::share_of(const Room& room) {
  return std::max(room.bytes / room.vms, std::min(room.bytes, kLeastShareBytes));
}

void DiskLimiter::allow(LimitedVm& limited, uint64_t bytes) {
  limited.allowance_bytes = bytes;
  auto request = limited.vmm->vmm().limitDiskRequest();
  request.setFloor(offer_file(services_.disk.open_floor()));
  request.setAllowanceBytes(bytes);
  request.setSlackBytes(limited.slack_bytes);
  limited.tasks->add(done(request.send()));
}

void DiskLimiter::renew_allowance(LimitedVm& limited) {
  Room& room = room_of(limited.tenant);
  const uint64_t share = share_of(room);
  room.bytes -= room.bytes == kUnlimited ? 0 : share;
  allow(limited, share);
}

kj::Promise<void> DiskLimiter::follow_stalls(LimitedVm& limited) {
  auto request = limited.vmm->vmm().awaitStallRequest();
  request.setKnown(limited.stall->getKind());
  return request.send()
      .then([this, &limited](auto response) {
        limited.stall = Message<control::Stall>(response.getStall());
        if (limited.stall->getKind() == Kind::ALLOWANCE && limited.slack_bytes == 0 &&
            room_of(limited.tenant).bytes > 0) {
          renew_allowance(limited);
        }
        return timer_.afterDelay(kStallPause);
      })
      .then([this, &limited] { return follow_stalls(limited); });
}

Message<msg::HeldVms> DiskLimiter::tend() {
  rooms_.clear();
  std::vector<Message<msg::HeldVms::Held>> held;
  for (auto& [vm, limited] : vms_) {
    const uint64_t share = share_of(room_of(limited.tenant));
    const bool waits = limited.stall->getKind() == Kind::ALLOWANCE && share > 0;
    const bool has_lost_quota = share == kUnlimited && limited.allowance_bytes != kUnlimited;
    if ((waits || has_lost_quota) && limited.slack_bytes == 0) {
      allow(limited, share);
    } else if (const auto hold = describe_hold(vm, limited)) {
      held.push_back(*hold);
    }
  }
  return Message<msg::HeldVms>::build([&](auto root) { fill_structs(root.initVms(held.size()), held); });
}

std::optional<Message<msg::HeldVms::Held>> DiskLimiter::describe_hold(const VmId& vm,
                                                                      const LimitedVm& limited) {
  if (limited.stall->getKind() == Kind::NONE) {
    return std::nullopt;
  }
  return Message<msg::HeldVms::Held>::build([&](auto root) {
    root.setVm(vm.str());
    root.setCause(limited.stall->getKind() == Kind::ALLOWANCE ? api::Cause::STORAGE_QUOTA
                                                              : api::Cause::DISK_SPACE);
    if (limited.stall->getKind() == Kind::ALLOWANCE) {
      root.setReason("its writes wait, since " + far_over_quota(limited.tenant));
    } else if (limited.stall->getKind() == Kind::FLOOR) {
      root.setReason("its writes wait, since the node's disk is nearly full; it goes on when there is room");
    } else {
      root.setReason("its writes wait, since the host refuses them: " +
                     printable(view(limited.stall->getFailure())));
    }
  });
}

void DiskLimiter::drop_merged_layers(const VmId& vm) {
  if (const auto found = vms_.find(vm); found != vms_.end()) {
    found->second.tasks->add(look_at_files(vm, found->second, true));
  }
}

kj::Promise<void> DiskLimiter::look_at_files(const VmId& vm, LimitedVm& limited, bool may_replace) {
  return limited.vmm->vmm().listFilesRequest().send().then(
      [=, this, &limited](auto open) -> kj::Promise<void> {
        std::map<std::string, uint64_t> deleted;
        const auto note_deleted = [&](capnp::List<control::OpenFile>::Reader files) {
          for (const auto file : files) {
            if (is_id(FileKind::kPrefix, view(file.getId())) &&
                services_.catalog.reference_count(view(file.getId())) == 0) {
              deleted.emplace(file.getId(), std::min(file.getStoredBytes(), api::MAX_DISK_BYTES));
            }
          }
        };
        note_deleted(open.getDisk());
        if (may_replace && !deleted.empty()) {
          return kj::evalNow([&] { return replace_layers(vm, limited); })
              .catch_([](kj::Exception&& /*the_files_count_then*/) {})
              .then([=, this, &limited] { return look_at_files(vm, limited, false); });
        }
        note_deleted(open.getMemory());
        set_deleted_files(limited, deleted);
        return kj::READY_NOW;
      });
}

// No merge touches a layer until it is sealed, so the VMM knows the first that isn't by the same name.
kj::Promise<void> DiskLimiter::replace_layers(const VmId& vm, LimitedVm& limited) {
  const storage::Catalog::View now(services_.catalog);
  const storage::VmRecord record = now.vm(vm);
  const auto chain = now.chain(view(record->getDisk()));
  const auto unsealed = std::ranges::find_if(chain, [](const auto& layer) { return !layer->getSealed(); });
  auto request = limited.vmm->vmm().replaceLayersRequest();
  request.setBelow(unsealed == chain.end() ? record->getTopLayer() : (*unsealed)->getFile());
  auto layer = chain.begin();
  for (auto offered : request.initSame(unsealed - chain.begin())) {
    const FileId file((*layer++)->getFile());
    offer_layer(offered, file, now.files().open(file));
  }
  return done(request.send());
}

void DiskLimiter::set_deleted_files(LimitedVm& limited, const std::map<std::string, uint64_t>& files) {
  for (const auto& [file, bytes] : files) {
    if (DeletedFile& deleted = deleted_[{limited.tenant, file}]; deleted.holders++ == 0) {
      deleted.bytes = bytes;
      services_.disk.add_unrecorded(limited.tenant, static_cast<int64_t>(bytes));
    }
  }
  for (const std::string& file : std::exchange(limited.deleted_files, {})) {
    if (const auto found = deleted_.find({limited.tenant, file}); --found->second.holders == 0) {
      services_.disk.add_unrecorded(limited.tenant, -static_cast<int64_t>(found->second.bytes));
      deleted_.erase(found);
    }
  }
  for (const auto& entry : files) {
    limited.deleted_files.push_back(entry.first);
  }
}

}  // namespace ramet
