// The steps by which a VM leaves its node, arrives on one, or stays after all.

#include "ramet/actors/vm/vm_steps.h"
#include "ramet/storage/catalog/changes/handovers.h"
#include "ramet/storage/catalog/changes/vms.h"
#include "ramet/storage/catalog/keys.h"

namespace ramet {

using storage::VmRecord;

Task<Done> VmSteps::begin_move(Message<msg::BeginMove> request) {
  if (const VmRecord before = record(); before->getMove().getTo().size() > 0) {
    fail(ErrorCode::WRONG_STATE, "VM ", id_, " is migrating to ", view(before->getMove().getTo()),
         " already");
  } else if (before->getBuilds()) {
    fail(ErrorCode::UNAVAILABLE, "VM ", id_, " is still being built");
  }
  change([&](const VmRecord& before) {
    return before.with([&](auto root) { root.getMove().setTo(request->getTo()); });
  });
  co_return {};
}

Task<Done> VmSteps::persist_round(SnapshotId snapshot) {
  end_round();
  const auto request = Message<msg::Persist>::build([](auto root) { root.setKeepsKeeper(true); });
  const auto persisting = persist(snapshot, request);
  co_await persisting;
  round_ = snapshot;
  // The migration may have ended meanwhile.
  if (const auto now = catalog().find_vm(id_); !now || (*now)->getMove().getTo().size() == 0) {
    end_round();
  }
  co_return {};
}

void VmSteps::end_round() {
  if (const auto snapshot = std::exchange(round_, std::nullopt)) {
    release_keepers({*snapshot});
  }
}

// From here on the VM can run again only by a verdict, so it never runs in two places.
Task<Done> VmSteps::depart(Message<msg::Depart> request) {
  if (storage::has_vmm(*record())) {
    change(
        [](const VmRecord& before) { return before.with([](auto root) { root.getMove().setWakes(true); }); });
    co_await suspend(api::Cause::REQUEST);
  } else {
    co_await salvage();
  }
  commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
    std::ignore = transaction.vm(id_);
    storage::put_handover(transaction, storage::PreparedHandover::build([&](auto root) {
                            root.setId(request->getHandover());
                            root.setLeaving(id_.str());
                          }));
  });
  co_return {};
}

Task<Done> VmSteps::leave(Message<msg::Leave> request) {
  commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
    if (const auto handover = transaction.find_handover(view(request->getHandover()))) {
      storage::conclude_handover(transaction, *handover, records::Verdict::COMMITTED);
    }
  });
  log().info("{} has left", id_.str());
  ++epoch_;
  terminate(id_, Followers::kFail,
            {ErrorCode::UNAVAILABLE, concat("VM ", id_, " has moved to another node")});
  co_return {};
}

Task<Done> VmSteps::disown() {
  commit(storage::Durability::kDeferred, [&](storage::Transaction& transaction) {
    storage::remove_vm(transaction, transaction.vm(id_));
    transaction.batch().erase(storage::keys::meter(id_));
  });
  const auto ending = end_vmm(Followers::kFail, "given to another node");
  co_return co_await ending;
}

Task<Done> VmSteps::end_move() {
  end_round();
  if (storage::has_vmm(*record())) {
    effect([id = id_](Host& host) { return host.keepers.stop_tracking(id); });
  }
  auto waking = std::optional<Task<Done>>();
  if (const VmRecord before = record();
      before->getMove().getWakes() && before->getState() == api::VmState::SUSPENDED) {
    services().admission.reserve(id_, Share::of(*before));
    waking = launch_reserved();
    co_await waking->failure();
  }
  change([](const VmRecord& before) { return before.with([](auto root) { root.initMove(); }); });
  if (waking) {
    co_await *waking;
  }
  co_return {};
}

}  // namespace ramet
