#include "ramet/actors/vm/vm_steps.h"

#include "ramet/actors/rules/queries.h"
#include "ramet/actors/snapshot/snapshot_actor.h"
#include "ramet/actors/vm/vm_records.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/usage.h"
#include "ramet/storage/catalog/changes/vms.h"

namespace ramet {

using api::Cause;
using api::VmState;
using storage::Durability;
using storage::has_vmm;
using storage::Transaction;
using storage::VmRecord;
using AfterCut = control::Vmm::AfterCut;

Message<api::VmInfo> VmSteps::info() const {
  return describe_vm(*record(), catalog().node_id());
}

void VmSteps::change(const Change& change_record) const {
  commit(Durability::kSynced, [&](Transaction& transaction) {
    storage::update_vm(transaction, change_record(transaction.vm(id_)));
  });
}

void VmSteps::become(VmState state, Cause cause, const std::string& reason) const {
  change([&](const VmRecord& before) { return in_state(before, state, cause, reason); });
}

Task<Done> VmSteps::adopt() {
  const VmRecord left = record();
  if (left->getState() == VmState::STARTING) {
    become(VmState::STOPPED, Cause::FAULT, "its node ended while it booted");
  } else if (has_vmm(*left)) {
    const auto adopting = adopt_vmm(left);
    if (const auto failure = co_await adopting.failure(); failure && !left->getBuilds()) {
      co_await adopting;
    }
  }
  if (left->getBuilds() && catalog().find_vm(id_)) {
    co_await remove(Cause::FAULT);
  }
  co_return {};
}

Task<Done> VmSteps::adopt_vmm(VmRecord left) {
  if (view(left->getHostBoot()) != storage::host_boot()) {
    const auto crashed = Message<msg::Exited>::build([](auto exit) { exit.setHostCrashed(); });
    co_await conclude_unseen(crashed);
    co_return {};
  }
  services().admission.reserve(id_, Share::of(*left));
  may_have_missed_cut_ = true;
  const auto reconciling = reconcile();
  if (const auto failure = co_await reconciling.failure(); failure && failure->code == ErrorCode::NOT_FOUND) {
    const auto watching = effect<msg::Exited>([id = id_](Host& host) { return host.vmms.watch(id); });
    const auto exit = co_await watching;
    co_await conclude_unseen(exit);
    co_return {};
  }
  // The resource monitor finds out anew whether it is held.
  set_held(std::nullopt);
  // The VMM resumed when the last node's connection closed.
  if (left->getState() == VmState::SUSPENDING) {
    become(VmState::RUNNING, Cause::FAULT);
  }
  co_await reconciling;
  // The last node may have died during an update, and this one may have other ranges.
  co_return co_await enforce_egress();
}

// Nobody knows when the VMM ended, and its tenant has the benefit of the doubt.
Task<api::VmInfo> VmSteps::conclude_unseen(Message<msg::Exited> exit) {
  commit(Durability::kDeferred,
         [&](Transaction& transaction) { storage::stop_meter_at_last_alive(transaction, id_); });
  co_return co_await conclude(exit, false);
}

// A cut whose answer was lost has still put the next layer on top.
Task<Done> VmSteps::reconcile() {
  if (may_have_missed_cut_) {
    const auto attaching = effect<msg::Launched>([id = id_](Host& host) { return host.starter.attach(id); });
    const auto standing = co_await attaching;
    commit(Durability::kDeferred, [&](Transaction& transaction) {
      record_top_layer(transaction, catalog().files(), id_, standing->getTopLayer());
    });
    may_have_missed_cut_ = false;
  }
  co_return {};
}

// The guest may flush to this layer right after a cut, so a crash must find it by then.
void VmSteps::prepare_next_layer() const {
  if (record()->getNextLayer().size() > 0) {
    return;
  }
  const storage::NewFile next(catalog());
  std::ignore = next.create();
  catalog().files().sync();
  change([&](const VmRecord& before) {
    return before.with([&](auto root) { root.setNextLayer(next.id().str()); });
  });
}

// The snapshot is pinned for the caller, unless the VM stays paused, and so keeps it.
Task<msg::Frozen> VmSteps::freeze(SnapshotId snapshot, Purpose purpose) {
  const AfterCut then = purpose == Purpose::kSuspension ? AfterCut::STAY_PAUSED : AfterCut::RUN_ON;
  co_await reconcile();
  prepare_next_layer();
  const VmRecord before = record();
  const Keepers::Cut cut{id_,
                         snapshot,
                         FileId(before->getNextLayer()),
                         then,
                         Message<api::VmSize>(before->getSize()),
                         before->getMove().getTo().size() > 0,
                         round_ && purpose != Purpose::kAny ? round_->str() : ""};
  may_have_missed_cut_ = true;
  const auto cutting = effect<msg::Frozen>([cut](Host& host) { return host.keepers.cut(cut); });
  const auto frozen = co_await cutting;
  try {
    commit(Durability::kDeferred, [&](Transaction& transaction) {
      record_cut(transaction, catalog().files(), id_, snapshot, *frozen);
      if (then == AfterCut::RUN_ON) {
        transaction.pin(snapshot.str());
      }
    });
  } catch (...) {
    release_keepers({snapshot});
    throw;
  }
  may_have_missed_cut_ = false;
  co_return frozen;
}

Task<msg::Taken> VmSteps::cut(Purpose purpose) {
  storage::Manifest manifest;
  uint64_t pause_nanos = 0;
  if (has_vmm(*record())) {
    // A cut that is never written leaves a layer that no merge can take.
    const uint64_t most_bytes = services().disk.bytes_to_store(record()->getSize().getMemoryBytes());
    co_await drop_layers(most_bytes);
    services().disk.require_room("a snapshot of the VM", most_bytes);
    const SnapshotId snapshot = SnapshotId::generate();
    const auto frozen = co_await freeze(snapshot, purpose);
    pause_nanos = frozen->getPauseNanos();
    manifest = catalog().snapshot(snapshot);
  } else {
    co_await salvage();
    commit(Durability::kDeferred, [&](Transaction& transaction) {
      manifest = record_copy(transaction, id_);
      transaction.pin(view(manifest->getId()));
    });
  }
  co_return Message<msg::Taken>::build([&](auto taken) {
    taken.setSnapshot(*manifest);
    taken.setPauseNanos(pause_nanos);
  });
}

Task<Done> VmSteps::persist(const SnapshotId& snapshot, const Message<msg::Persist>& request) {
  return ask(snapshot_actor(context(), snapshot), request);
}

Task<Done> VmSteps::thaw() const {
  return effect([id = id_](Host& host) { return host.activity.thaw(id); });
}

Task<api::VmInfo> VmSteps::suspend(Cause cause) {
  if (const VmRecord before = record(); before->getState() == VmState::SUSPENDED) {
    // The node may wake what it has suspended itself, but not what was asked for.
    if (cause == Cause::REQUEST && before->getCause() != cause) {
      change([](const VmRecord& now) { return now.with([](auto root) { root.setCause(Cause::REQUEST); }); });
    }
    co_return info();
  }
  if (!has_vmm(*record())) {
    fail_for_state(*record());
  }
  const auto storing = timed<Done>(Operation::SUSPEND, [&] { return store_whole(cause); });
  const auto failure = co_await storing.failure();
  // If the catalog has broken meanwhile, the next node may find the VM suspended, and so it must do no more
  // work.
  if (failure && !(catalog().is_broken() && record()->getState() == VmState::SUSPENDING)) {
    const auto thawing = thaw();
    co_await thawing.failure();
    if (record()->getState() == VmState::SUSPENDING) {
      become(VmState::RUNNING, Cause::FAULT);
    }
  }
  co_await storing;
  co_await end_vmm(Followers::kWait, "suspended");
  log().info("{} suspended ({})", id_.str(), record()->getMove().getWakes() ? "to move" : enum_name(cause));
  co_return info();
}

Task<Done> VmSteps::store_whole(Cause cause) {
  if (record()->getState() != VmState::SUSPENDING) {
    become(VmState::SUSPENDING, cause);
  }
  const SnapshotId snapshot = SnapshotId::generate();
  const auto frozen = co_await freeze(snapshot, Purpose::kSuspension);
  const auto persisting =
      persist(snapshot, Message<msg::Persist>::build([](auto root) { root.setIsSuspension(true); }));
  co_await persisting;
  change([&](const VmRecord& before) { return suspended(before, *frozen); });
  co_return {};
}

// The VMs of a fork tree have each other's secrets anyway.
void VmSteps::require_right_to_secrets(records::Snapshot::Reader manifest) const {
  const VmRecord own = record();
  const std::string source = catalog().published(view(own->getTenant()), view(manifest.getId()))->getVm();
  if (manifest.getGuest().getSecrets() == records::Secrets::SOME &&
      !(is_id(VmKind::kPrefix, source) && catalog().has_member(TreeId(own->getTree()), VmId(source)))) {
    fail(ErrorCode::WRONG_STATE, "snapshot ", view(manifest.getId()),
         " holds the secrets of another VM, which ", id_, " was not given; create a new VM from it instead");
  }
}

Task<api::VmInfo> VmSteps::roll_back(std::string snapshot_name) {
  const storage::Manifest manifest = pin_published(record()->getTenant(), snapshot_name);
  const SnapshotId snapshot(manifest->getId());
  KJ_DEFER(release_pin(snapshot.str()));
  const storage::SnapshotInfo restored = catalog().published(view(record()->getTenant()), snapshot.str());
  require_right_to_secrets(*manifest);
  // The VM's present is not given up for a past that can't be run.
  const auto fetching = fetch_layers(manifest->getDisk(), manifest->getMemory());
  co_await fetching;
  co_await verify_memory(manifest, storage::Trust::kVerified);

  // A stopped VM has no memory to lose, and this is how it gets at the disk of a snapshot from another CPU.
  if (manifest->getMemory().size() > 0 && record()->getState() != VmState::STOPPED) {
    const auto checking = effect([machine = catalog().machine(snapshot)](Host& host) {
      return host.starter.check_cpu(machine.bytes());
    });
    co_await checking;
  }
  storage::stack_of(storage::open_chain(storage::Catalog::View(catalog()), view(manifest->getDisk())));

  std::ignore = catalog().files().open(FileId(manifest->getGuest().getKernel()));

  const bool ran = has_vmm(*record());
  const Share held = Share::of(*record());
  const bool keeps_reservation = ran && manifest->getSize().getCpus() <= held.cpus &&
                                 manifest->getSize().getMemoryBytes() <= held.memory_bytes;
  commit(Durability::kSynced,
         [&](Transaction& transaction) { record_rollback(transaction, id_, *restored); });
  end_vmm(Followers::kFail, "rolled back");
  log().info("{} rolled back to {}", id_.str(), snapshot.str());
  if (keeps_reservation) {
    services().admission.reserve(id_, Share::of(*record()));
  }
  if (ran) {
    const auto launching = keeps_reservation ? launch_reserved() : launch();
    if (const auto failure = co_await launching.failure()) {
      fail(failure->code, "the VM was rolled back, but ", failure->message);
    }
  }
  co_return info();
}

Task<api::VmInfo> VmSteps::update(Message<fleet::Update> request) {
  if (request->getSetLabels().size() + request->getGrant().size() + request->getGrantServices().size() > 0) {
    services().disk.require_room_for_record();
  } else {
    services().disk.require_room_for_revocation();
  }
  commit(Durability::kSynced, [&](Transaction& transaction) { record_update(transaction, id_, *request); });
  co_await announce_update();
  if (request->getPolicy().getEgress().isValue() && has_vmm(*record())) {
    co_await enforce_egress();
  }
  co_return info();
}

Task<Done> VmSteps::revoke_previews() {
  services().disk.require_room_for_revocation();
  commit(Durability::kSynced, [&](Transaction& transaction) {
    storage::replace_vm(transaction, transaction.vm(id_).with([](auto root) {
      root.setPreviewEpoch(root.getPreviewEpoch() + 1);
    }),
                        api::Event::Kind::VM_UPDATED);
  });
  co_return co_await announce_update();
}

Task<Done> VmSteps::announce_update() const {
  return effect([](Host& host) { host.vm_updated.notify(); });
}

Task<Done> VmSteps::enforce_egress() {
  return effect([id = id_, egress = Message<api::Egress>(record()->getPolicy().getEgress())](Host& host) {
    return host.networks.set_egress(id, *egress);
  });
}

Task<Done> VmSteps::finish_build(Message<msg::FinishBuild> request) {
  commit(Durability::kSynced, [&](Transaction& transaction) {
    storage::update_vm(transaction, transaction.vm(id_).with([&](auto root) {
      root.setBuilds(false);
      root.getGuest().setSecrets(request->getSecrets());
    }));
    storage::put_result(transaction, IdempotentResult(request->getResult()), unix_nanos_now());
  });
  co_return {};
}

void VmSteps::set_held(const std::optional<msg::HeldVms::Held::Reader>& held) const {
  if (const auto changed = with_hold(record(), held)) {
    commit(Durability::kSynced, [&](Transaction& transaction) { storage::update_vm(transaction, *changed); });
    log().warn("{} {}{}", id_.str(), held ? "is held: " : "writes again",
               held ? view(held->getReason()) : "");
  }
}

// A step that is under way then fails, for lack of a VMM or of a record.
Task<Done> VmSteps::remove(Cause cause) {
  commit(Durability::kSynced, [&](Transaction& transaction) { storage::delete_vm(transaction, id_, cause); });
  log().info("{} deleted ({})", id_.str(), enum_name(cause));
  end_vmm(Followers::kFail, "deleted");
  co_return {};
}

Task<Done> VmSteps::end_vmm(Followers followers, const char* fate) {
  ++epoch_;
  may_have_missed_cut_ = false;
  end_round();
  services().admission.release(id_);
  return terminate(id_, followers, {ErrorCode::WRONG_STATE, concat("VM ", id_, " was ", fate)});
}

}  // namespace ramet
