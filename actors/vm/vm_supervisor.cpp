#include "ramet/actors/vm/vm_supervisor.h"

#include "ramet/actors/node/node_actor.h"
#include "ramet/actors/vm/vm_records.h"

namespace ramet {
namespace {

Task<Done> nothing() {
  co_return {};
}

bool is_ephemeral(const storage::VmRecord& record) {
  return record->getPolicy().getPersistence() == api::Persistence::EPHEMERAL;
}

}  // namespace

void VmSupervisor::follow_record() {
  ask(node_actor(context()), Message<msg::CheckResources>());
  if (turns_.is_busy()) {
    return;
  }
  const auto record = catalog().find_vm(id_);
  const bool runs = record && storage::has_vmm(**record);
  if (runs && watched_epoch_ != steps_.epoch()) {
    watch_vmm();
  }
  const bool may_idle = record && (runs || is_ephemeral(*record));
  const Timer wanted{steps_.epoch(),
                     std::chrono::milliseconds(may_idle ? (*record)->getPolicy().getIdleTimeoutMillis() : 0)};
  if (timer_ != wanted && (wanted.timeout.count() > 0 || is_under_way(idle_wait_))) {
    timer_ = wanted;
    idle_wait_ = await_idleness(wanted);
  }
}

Task<Done> VmSupervisor::watch_vmm() {
  const uint64_t epoch = steps_.epoch();
  watched_epoch_ = epoch;
  exit_.reset();
  const auto watching = effect<msg::Exited>([id = id_](Host& host) { return host.vmms.watch(id); });
  const auto exit = co_await watching;
  if (epoch == steps_.epoch() && !exit->isTerminated()) {
    exit_ = exit;
    const auto recording = run(nothing);
    if (const auto failure = co_await recording.failure()) {
      log().error("the end of {} was not recorded: {}", id_.str(), failure->message);
    }
  }
  co_return {};
}

Task<Done> VmSupervisor::await_idleness(Timer timer) {
  const auto waiting =
      effect([id = id_, timer](Host& host) { return host.activity.await_idle(id, timer.timeout); });
  co_await waiting;
  if (timer.timeout.count() == 0) {
    co_return {};
  }
  const auto retiring = run([this, timer] { return retire(timer); });
  if (const auto failure = co_await retiring.failure(); failure && failure->code != ErrorCode::WRONG_STATE) {
    log().warn("{} is idle, and stays as it is: {}", id_.str(), failure->message);
  }
  co_return {};
}

Task<Done> VmSupervisor::retire(Timer timer) {
  if (timer_ != timer || timer.epoch != steps_.epoch()) {
    co_return {};
  }
  timer_.reset();
  const storage::VmRecord record = catalog().vm(id_);
  // A guest that waits for its disk only looks idle.
  if (storage::shown_state(*record) == api::VmState::MIGRATING || record->getHeld()) {
    co_return {};
  }
  if (was_displaced(*record)) {
    // It may have been at work, and only a running VM can show that it is idle.
    co_await steps_.resume();
    co_return {};
  }
  // Near the disk's floor, it could not be woken again.
  const DiskSpace& disk = services().disk;
  if (storage::has_vmm(*record) && !is_ephemeral(record) &&
      disk.room_bytes() < disk.bytes_to_store(record->getSize().getMemoryBytes())) {
    co_return {};
  }
  const auto dozing = effect([id = id_, timer](Host& host) { host.activity.doze(id, timer.timeout); });
  co_await dozing;
  if (!is_ephemeral(record)) {
    co_await steps_.suspend(api::Cause::IDLE);
    co_return {};
  }
  const auto removing = steps_.remove(api::Cause::IDLE);
  if (const auto failure = co_await removing.failure(); failure && storage::has_vmm(*record)) {
    co_await steps_.thaw();
  }
  co_return co_await removing;
}

}  // namespace ramet
