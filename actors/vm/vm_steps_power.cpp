// The steps that give a VM its VMM and end it again: booting, waking, stopping and rebooting.

#include "ramet/actors/guest/boot_console.h"
#include "ramet/actors/host/system/memory.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/actors/rules/quota.h"
#include "ramet/actors/vm/vm_records.h"
#include "ramet/actors/vm/vm_steps.h"
#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/catalog/changes/vms.h"

namespace ramet {

using api::Cause;
using api::VmState;
using storage::Durability;
using storage::has_vmm;
using storage::Transaction;
using storage::VmRecord;

Task<api::VmInfo> VmSteps::resume() {
  const VmRecord before = record();
  if (before->getState() == VmState::SUSPENDED) {
    const auto waking = timed<Done>(Operation::RESUME, [this] { return launch(); });
    co_await waking;
  } else if (!has_vmm(*before)) {
    fail_for_state(*before);
  } else if (before->getState() == VmState::SUSPENDING) {
    // A suspension has failed, and the catalog with it.
    become(VmState::RUNNING, Cause::FAULT);
  }
  co_return info();
}

Task<api::VmInfo> VmSteps::start() {
  if (!has_vmm(*record())) {
    co_await launch();
  }
  co_return co_await resume();
}

// A guest can't boot without writing.
void VmSteps::require_room_to_boot() const {
  if (const std::string tenant = record()->getTenant(); services().room_until_held(tenant) == 0) {
    fail(ErrorCode::QUOTA_EXCEEDED, far_over_quota(tenant));
  }
}

Task<Done> VmSteps::launch() {
  if (record()->getState() != VmState::SUSPENDED) {
    require_room_to_boot();
  }
  if (services().bucket) {
    co_await drop_layers(services().disk.bytes_to_run(1, record()->getSize().getMemoryBytes()));
  }
  services().admit({id_}, Share::of(*record()));
  co_return co_await launch_admitted();
}

Task<Done> VmSteps::launch_admitted() {
  const auto checking = require_cluster_quota(record()->getTenant(), Growth::kCompute);
  if (co_await checking.failure()) {
    services().admission.release(id_);
    co_await checking;
  }
  co_return co_await launch_reserved();
}

Task<Done> VmSteps::launch_reserved() {
  const VmRecord before = record();
  KJ_DEFER(++epoch_);
  const auto launching = run_vmm(before);
  if (const auto failure = co_await launching.failure()) {
    services().admission.release(id_);
    if (failure->code == ErrorCode::CORRUPT || failure->code == ErrorCode::INCOMPATIBLE) {
      terminate(id_, Followers::kFail, *failure);
    }
    if (record()->getState() == VmState::STARTING) {
      log_lines(log(), concat(id_, " did not boot: ", failure->message));
      become(VmState::FAILED, Cause::FAULT,
             failure->message.substr(0, failure->message.find(kConsoleHeading)));
    }
    fail(failure->code, "cannot start ", id_, ": ", failure->message);
  }
  services().admission.mark_started(id_);
  thaw();
  log().info("{} {}", id_.str(), before->getState() == VmState::SUSPENDED ? "woke" : "booted");
  co_return {};
}

Task<Done> VmSteps::run_vmm(VmRecord before) {
  storage::Pins pins(catalog());
  if (services().bucket) {
    const std::string disk = before->getDisk();
    const std::string memory = before->getState() == VmState::SUSPENDED
                                   ? catalog().base_memory(SnapshotId(before->getSnapshot()))
                                   : "";
    pins.add({disk, memory});
    co_await fetch_layers(disk, memory);
    services().require_standing();
  }
  if (before->getState() == VmState::SUSPENDED) {
    co_await verify_memory_to_run(catalog().snapshot(SnapshotId(before->getSnapshot())));
  } else {
    co_await salvage();
    if (before->getState() != VmState::STARTING) {
      become(VmState::STARTING, Cause::REQUEST);
    }
  }
  const VmStarter::Start start{id_, before->getSnapshot(), view(before->getIdentity()) != id_.str(),
                               Message<api::Egress>(before->getPolicy().getEgress())};
  const auto starting = effect<msg::Launched>([start](Host& host) { return host.starter.start(start); });
  const auto vmm = co_await starting;
  try {
    catalog().files().sync();
    change([&](const VmRecord& now) { return launched(now, *vmm); });
  } catch (...) {
    abandon(*vmm);
    throw;
  }
  co_return {};
}

Task<Done> VmSteps::salvage() {
  if (record()->getTopLayer().size() > 0) {
    const auto salvaging = offload([id = id_](storage::Catalog& store) { storage::salvage_disk(store, id); });
    co_await salvaging;
  }
  co_return {};
}

// A suspended VM is woken for it, unless the grace is 0.
Task<msg::Exited> VmSteps::shut_down(std::chrono::milliseconds grace) {
  // What a suspended guest has yet to write to its disk is in its memory.
  if (record()->getState() == VmState::SUSPENDED && grace.count() > 0) {
    // It won't be suspended again, and so needs no room on the disk for that.
    services().admission.admit({id_}, Share::of(*record()),
                               catalog().tenant(view(record()->getTenant()))->getQuota(), read_host_memory());
    co_await launch_admitted();
  }
  if (!has_vmm(*record())) {
    co_return Message<msg::Exited>::build([](auto root) { root.setPowerCut(); });
  }
  const auto ending =
      effect<msg::Exited>([id = id_, grace](Host& host) { return host.vmms.shut_down(id, grace); });
  shutdown_ = ending;
  co_return co_await ending;
}

void VmSteps::hurry_shutdown(std::chrono::milliseconds grace) const {
  if (is_under_way(shutdown_)) {
    effect<msg::Exited>([id = id_, grace](Host& host) { return host.vmms.shut_down(id, grace); });
  }
}

Task<api::VmInfo> VmSteps::stop(std::chrono::milliseconds grace) {
  if (has_vmm(*record()) || record()->getState() == VmState::SUSPENDED) {
    const auto exit = co_await shut_down(grace);
    co_return co_await conclude(exit, true);
  }
  const auto last = info();
  if (last->getPolicy().getPersistence() == api::Persistence::EPHEMERAL) {
    co_await remove(Cause::REQUEST);
  }
  co_return last;
}

Task<api::VmInfo> VmSteps::reboot(std::chrono::milliseconds grace) {
  require_room_to_boot();
  if (!has_vmm(*record()) && record()->getState() != VmState::SUSPENDED) {
    co_return co_await start();
  }
  if (record()->getState() == VmState::SUSPENDED) {
    services().disk.require_room_to_run(1, record()->getSize().getMemoryBytes());
  }
  // It is not shut down for a boot that would be refused.
  if (const VmRecord now = record(); now->hasNextSize()) {
    const Message<api::VmSize> next(now->getNextSize());
    co_await require_quota_for(next);
  }
  const auto exit = co_await shut_down(grace);
  // A VM that gets another size is admitted anew.
  const bool keeps_reservation = has_vmm(*record()) && !record()->hasNextSize();
  const auto concluding = conclude(exit, true, true);
  if (keeps_reservation) {
    services().admission.reserve(id_, Share::of(*record()));
  }
  co_await concluding;
  const auto launching = keeps_reservation ? launch_reserved() : launch();
  co_await launching;
  co_return info();
}

Task<api::VmInfo> VmSteps::conclude(Message<msg::Exited> exit, bool requested, bool boots_again) {
  VmRecord last;
  commit(Durability::kSynced, [&](Transaction& transaction) {
    last = record_exit(transaction, catalog().files(), id_, *exit, requested);
    if (!boots_again && last->getState() == VmState::STOPPED &&
        last->getPolicy().getPersistence() == api::Persistence::EPHEMERAL) {
      storage::delete_vm(transaction, id_, last->getCause());
    }
  });
  end_vmm(Followers::kFail, "stopped");
  log().log(last->getCause() == Cause::FAULT ? spdlog::level::err : spdlog::level::info, "{} {}{}{}",
            id_.str(), enum_name(last->getState()), last->getReason().size() > 0 ? ": " : "",
            view(last->getReason()));
  // A VMM that powered off has sealed its layers, which makes this quick. Else, or if this fails, it is done
  // when the disk is next needed.
  if (last->getCause() != Cause::FAULT) {
    const auto salvaging = salvage();
    co_await salvaging.failure();
  }
  co_return describe_vm(*last, catalog().node_id());
}

}  // namespace ramet
