#include "ramet/actors/vm/vm_actor.h"

#include "ramet/actors/node/node_actor.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/actors/snapshot/snapshot_actor.h"
#include "ramet/actors/tree/fork_tree_actor.h"
#include "ramet/actors/vm/vm_records.h"
#include "ramet/actors/vm/vm_supervisor.h"
#include "ramet/storage/catalog/changes/caches.h"

namespace ramet {
namespace {

using api::Cause;
using storage::Durability;
using storage::Transaction;

// Other guests may use up the room that was made for a VM, before it has started.
constexpr unsigned kMaxReliefsPerStart = 8;

// Says for each request which of the VM's steps it takes, and what it waits for.
class Vm : public ActorState<VmActor> {
 public:
  Vm(VmActor::pointer self, const Context& context, const VmId& id)
      : ActorState(self, context), id_(id), steps_(self, context, id), turns_(self, context, id, steps_) {}

  Task<api::VmInfo> handle(Message<fleet::Suspend> /*request*/) {
    return turns_.run([this] { return steps_.suspend(Cause::REQUEST); });
  }

  Task<api::VmInfo> handle(Message<fleet::Resume> /*request*/) {
    return with_room([this] { return steps_.resume(); });
  }

  Task<api::VmInfo> handle(Message<fleet::Start> /*request*/) {
    return with_room([this] { return steps_.start(); });
  }

  Task<api::VmInfo> handle(Message<fleet::Stop> request) {
    const auto grace = grace_of(*request);
    steps_.hurry_shutdown(grace);
    const auto stopping = with_room([this, grace] { return steps_.stop(grace); });
    co_return co_await stopping;
  }

  Task<api::VmInfo> handle(Message<fleet::Reboot> request) {
    const auto grace = grace_of(*request);
    steps_.hurry_shutdown(grace);
    const auto rebooting = with_room([this, grace] { return steps_.reboot(grace); });
    co_return co_await rebooting;
  }

  Task<api::VmInfo> handle(Message<fleet::Rollback> request) {
    return turns_.run([this, request] { return steps_.roll_back(request->getSnapshot()); });
  }

  Task<api::VmInfo> handle(Message<fleet::Update> request) {
    return turns_.run([this, request] {
      turns_.count_idleness_anew();
      return steps_.update(request);
    });
  }

  Task<api::VmInfo> handle(Message<api::Vm::ResizeParams> request) {
    return with_room([this, request] { return steps_.resize(request); });
  }

  Task<Done> handle(Message<msg::Expire> /*request*/) {
    if (const storage::VmRecord record = catalog().vm(id_);
        has_expired(*record) && record->getPolicy().getAfterLifetime() == api::LifetimeEnd::DELETE) {
      co_return co_await steps_.remove(Cause::LIFETIME);
    }
    const auto ending = turns_.run([this] { return steps_.halt_if_expired(); });
    co_return co_await ending;
  }

  Task<Done> handle(Message<fleet::RevokePreviews> /*request*/) {
    return turns_.run([this] { return steps_.revoke_previews(); });
  }

  Task<Done> handle(Message<fleet::Delete> /*request*/) { return steps_.remove(Cause::REQUEST); }

  Task<records::IdempotentResult> handle(Message<msg::TakeSnapshot> request) {
    const IdempotentResult blank =
        blank_result(request->getTenant(), request->getIdempotencyKey(), "snapshot " + fingerprint(request));
    const auto taking = snapshots_.track(once(blank, [=, this] { return take_snapshot(request, blank); }));
    co_return co_await taking;
  }

  Task<Done> handle(Message<msg::CacheStep> request) { return snapshots_.track(cache_step(request)); }

  Task<Done> handle(Message<msg::FinishBuild> request) {
    return turns_.run([this, request] { return steps_.finish_build(request); });
  }

  Task<api::VmInfo> handle(Message<msg::Displace> request) {
    // Other guests may stand still until this is answered.
    if (request->getCause() == Cause::MEMORY_PRESSURE && turns_.is_busy()) {
      fail(ErrorCode::UNAVAILABLE, "VM ", id_, " is busy");
    }
    if (request->getCause() == Cause::NODE_SHUT_DOWN) {
      steps_.hurry_shutdown(services().settings.deadlines.stop);
      co_await snapshots_.drain();
    }
    const auto suspending = turns_.run([this, request] { return steps_.suspend(request->getCause()); });
    co_return co_await suspending;
  }

  Task<Done> handle(Message<msg::SetHeld> request) {
    steps_.set_held(request->hasHeld() ? std::optional(request->getHeld()) : std::nullopt);
    co_return {};
  }

  Task<Done> handle(Message<msg::Evict> /*request*/) {
    return turns_.run([this] { return evict(); });
  }

  Task<msg::Taken> handle(Message<msg::Cut> /*request*/) {
    return turns_.run([this] { return cut_with_memory(); });
  }

  // The VM takes no other request while it is paused. While the snapshot is written, only another capture has
  // to wait.
  Task<msg::Taken> handle(Message<msg::Capture> request) {
    return captures_.run([this, request] { return capture(request->getIsRound()); });
  }

  // A fork's own snapshot is written first, or its migration would not know what it shares.
  Task<Done> handle(Message<msg::BeginMove> request) {
    const auto settling =
        ask(tree_actor(context(), TreeId(catalog().vm(id_)->getTree())), Message<msg::Settle>());
    co_await settling;
    const auto beginning = turns_.run([this, request] { return steps_.begin_move(request); });
    co_return co_await beginning;
  }

  Task<Done> handle(Message<msg::Depart> request) {
    return turns_.run([this, request] { return steps_.depart(request); });
  }

  Task<Done> handle(Message<msg::Leave> request) { return steps_.leave(request); }

  Task<Done> handle(Message<msg::Disown> /*request*/) { return steps_.disown(); }

  Task<Done> handle(Message<msg::EndMove> /*request*/) {
    return turns_.run([this] { return steps_.end_move(); });
  }

  Task<Done> handle(Message<msg::Adopt> /*request*/) {
    return turns_.run([this] { return steps_.adopt(); });
  }

  Task<Done> handle(Message<msg::Attend> /*request*/) {
    turns_.follow_record();
    co_return {};
  }

 private:
  [[nodiscard]] std::chrono::milliseconds grace_of(auto request) const {
    const uint64_t millis = request.getGraceMillis();
    if (millis == api::DEFAULT_GRACE_MILLIS && !request.getExactGrace()) {
      return services().settings.deadlines.stop;
    }
    if (millis > api::MAX_WAIT_MILLIS) {
      fail(ErrorCode::INVALID_ARGUMENT, "a guest may have up to 365 days to shut down");
    }
    return std::chrono::milliseconds(millis);
  }

  // For a step that is safe to repeat. A VM that exists is not refused for as long as others can make room.
  Task<api::VmInfo> with_room(std::function<Task<api::VmInfo>()> step) {
    for (unsigned reliefs = 0;; ++reliefs) {
      const auto trying = turns_.run(step);
      const auto failure = co_await trying.failure();
      if (!failure || failure->code != ErrorCode::NO_CAPACITY || reliefs == kMaxReliefsPerStart) {
        co_return co_await trying;
      }
      const auto relieving = ask(node_actor(context()), Message<msg::MakeRoom>());
      if (co_await relieving.failure()) {
        co_return co_await trying;
      }
    }
  }

  Task<Done> evict() {
    if (storage::is_evictable(*catalog().vm(id_))) {
      co_await steps_.remove(Cause::STORAGE_QUOTA);
    }
    co_return {};
  }

  Task<msg::Taken> cut_with_memory() {
    if (const auto record = catalog().vm(id_);
        !storage::has_vmm(*record) && record->getState() != api::VmState::SUSPENDED) {
      fail_for_state(*record);
    }
    co_return co_await steps_.cut(VmSteps::Purpose::kAny);
  }

  Task<msg::Taken> capture(bool is_round) {
    const auto purpose = is_round ? VmSteps::Purpose::kRound : VmSteps::Purpose::kAny;
    const auto cutting = turns_.run([this, purpose] { return steps_.cut(purpose); });
    const auto taken = co_await cutting;
    if (const SnapshotId snapshot(taken->getSnapshot().getId()); !taken->getSnapshot().getDurable()) {
      const auto persisting = is_round ? steps_.persist_round(snapshot) : steps_.persist(snapshot);
      if (co_await persisting.failure()) {
        release_pin(snapshot.str());
      }
      co_await persisting;
    }
    co_return taken;
  }

  [[nodiscard]] Task<Done> make_space(capnp::Text::Reader tenant) const {
    return ask(node_actor(context()),
               Message<msg::MakeSpace>::build([&](auto root) { root.setTenant(tenant); }));
  }

  Task<records::IdempotentResult> take_snapshot(Message<msg::TakeSnapshot> request, IdempotentResult blank) {
    co_await make_space(request->getTenant());
    const auto wishes = name_and_labels(request->getName(), request->getLabels()).with([&](auto root) {
      root.setEgress(catalog().vm(view(request->getTenant()), id_)->getPolicy().getEgress());
    });
    services().disk.require_room("the snapshot");
    catalog().require_free_name(view(request->getTenant()), view(wishes->getName()));
    const auto capturing = handle(Message<msg::Capture>());
    const auto taken = co_await capturing;
    const SnapshotId snapshot(taken->getSnapshot().getId());
    KJ_DEFER(release_pin(snapshot.str()));
    const auto publication = Message<msg::Publish>::build([&](auto root) {
      root.setWishes(*wishes);
      root.setResult(*blank);
      root.getResult().setPauseNanos(taken->getPauseNanos());
    });
    const auto publishing = ask<records::IdempotentResult>(snapshot_actor(context(), snapshot), publication);
    co_return co_await publishing;
  }

  Task<Done> cache_step(Message<msg::CacheStep> request) {
    const storage::VmRecord record = catalog().vm(id_);
    co_await make_space(record->getTenant());
    const auto capturing = handle(Message<msg::Capture>());
    const auto taken = co_await capturing;
    const SnapshotId snapshot(taken->getSnapshot().getId());
    KJ_DEFER(release_pin(snapshot.str()));
    commit(Durability::kSynced, [&](Transaction& transaction) {
      storage::put_cached_step(transaction, storage::CachedStep::build([&](auto root) {
                                 root.setTenant(record->getTenant());
                                 root.setHash(request->getHash());
                                 root.setSnapshot(snapshot.str());
                                 root.setLastUsedUnixNanos(unix_nanos_now());
                               }));
    });
    co_return {};
  }

  VmId id_;
  VmSteps steps_;
  VmSupervisor turns_;
  Turns captures_;
  Tracker snapshots_;  // The node's end waits for them.
};

}  // namespace

VmActor vm_actor(const Context& context, const VmId& id) {
  return context.find_or_spawn<VmActor, Vm>("VM", id.str(), id);
}

}  // namespace ramet
