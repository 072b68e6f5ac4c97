#include "ramet/actors/vm/vm_actor.h"

#include "ramet/actors/vm/vm_records.h"
#include "ramet/actors/vm/vm_steps.h"

namespace ramet {
namespace {

using api::Cause;
using api::VmState;

// Gives each request its turn at the VM's steps, and begins those that nobody asks for: after the VMM's end,
// and when the VM idles.
class Vm : public ActorState<VmActor> {
 public:
  Vm(VmActor::pointer self, const Context& context, const VmId& id)
      : ActorState(self, context), id_(id), steps_(self, context, id) {}

  Task<api::VmInfo> suspend(Message<msg::Suspend> request) {
    // Other guests may stand still until this is answered.
    if (request->getCause() == Cause::MEMORY_PRESSURE && turns_.is_busy()) {
      fail(ErrorCode::UNAVAILABLE, "VM ", id_, " is busy");
    }
    if (request->getCause() == Cause::NODE_SHUT_DOWN) {
      hurry_stop(services().settings.deadlines.stop);
    }
    const auto suspending = in_turn([this, request] { return steps_.suspend(request->getCause()); });
    co_return co_await suspending;
  }

  Task<api::VmInfo> resume(Message<msg::Resume> /*request*/) {
    return in_turn([this] { return steps_.resume(); });
  }

  Task<api::VmInfo> stop(Message<msg::Stop> request) {
    if (request->getGraceMillis() > api::MAX_WAIT_MILLIS) {
      fail(ErrorCode::INVALID_ARGUMENT, "a guest may have up to 365 days to shut down");
    }
    hurry_stop(std::chrono::milliseconds(request->getGraceMillis()));
    const auto stopping = in_turn([this, request] { return stopping_.emplace(steps_.stop(request)); });
    co_return co_await stopping;
  }

  Task<api::VmInfo> start(Message<msg::Start> /*request*/) {
    return in_turn([this] { return steps_.start(); });
  }

  Task<api::VmInfo> roll_back(Message<msg::Rollback> request) {
    return in_turn([this, request] { return steps_.roll_back(request); });
  }

  Task<api::VmInfo> update(Message<msg::Update> request) {
    return in_turn([this, request] {
      timer_.reset();
      return steps_.update(request);
    });
  }

  Task<msg::Done> remove(Message<msg::Delete> /*request*/) { return steps_.remove(Cause::REQUEST); }

  Task<msg::Done> evict(Message<msg::Evict> /*request*/) {
    return in_turn([this] { return evict_now(); });
  }

  Task<msg::Taken> cut(Message<msg::Cut> /*request*/) {
    return in_turn([this] { return cut_with_memory(); });
  }

  // Other requests wait for the cut, and only other captures for the writing.
  Task<msg::Taken> capture(Message<msg::Capture> request) {
    return captures_.run([this, request] { return capture_now(request); });
  }

  Task<msg::Done> begin_move(Message<msg::BeginMove> request) {
    return in_turn([this, request] { return steps_.begin_move(request); });
  }

  Task<msg::Done> depart(Message<msg::Depart> request) {
    return in_turn([this, request] { return steps_.depart(request); });
  }

  Task<msg::Done> end_move(Message<msg::EndMove> /*request*/) {
    return in_turn([this] { return steps_.end_move(); });
  }

  Task<msg::Done> adopt(Message<msg::Adopt> /*request*/) {
    return in_turn([this] { return steps_.adopt(); });
  }

  Task<msg::Done> attend(Message<msg::Attend> /*request*/) {
    dismiss_attendant();
    attendant_ = std::make_unique<Completer<msg::Done>>();
    const auto attended = attendant_->task();
    follow_record();
    co_return co_await attended;
  }

 private:
  // What an idle timer was set for. A timeout of zero is no timer.
  struct Timer {
    uint64_t epoch = 0;
    uint64_t timeout_millis = 0;

    bool operator==(const Timer&) const = default;
  };

  template <typename Step>
  auto in_turn(Step step) -> decltype(step()) {
    const auto turn = turns_.run([this, step] { return after_exit(step); });
    co_await turn.failure();
    follow_record();
    co_return co_await turn;
  }

  // No step may take a dead VMM for a live one.
  template <typename Step>
  auto after_exit(Step step) -> decltype(step()) {
    catalog().require_no_handover(id_.str());
    if (exit_ && watched_epoch_ == steps_.epoch()) {
      co_await steps_.conclude(*exit_, false);
    }
    co_return co_await step();
  }

  // A stop has its turn for the whole of its grace.
  void hurry_stop(std::chrono::milliseconds grace) {
    if (is_under_way(stopping_)) {
      order<msg::Exited>(naming<msg::Stop>(id_).with([&](auto root) { root.setGraceMillis(grace.count()); }));
    }
  }

  static Task<msg::Done> nothing() { co_return {}; }

  // Begins and ends the waits for the VMM's exit and for idleness, as the record needs them.
  void follow_record() {
    let_go_if_node_stops();
    if (turns_.is_busy()) {
      return;
    }
    const auto record = catalog().find_vm(id_);
    const bool runs = record && storage::has_vmm(**record);
    if (runs && watched_epoch_ != steps_.epoch()) {
      watch_vmm();
    }
    const bool is_ephemeral =
        record && (*record)->getPolicy().getPersistence() == api::Persistence::EPHEMERAL;
    const Timer wanted{steps_.epoch(),
                       runs || is_ephemeral ? (*record)->getPolicy().getIdleTimeoutMillis() : 0};
    if (timer_ != wanted && (wanted.timeout_millis > 0 || is_under_way(idle_wait_))) {
      timer_ = wanted;
      idle_wait_ = await_idleness(wanted);
    }
    if (!runs && wanted.timeout_millis == 0) {
      dismiss_attendant();
    }
  }

  void dismiss_attendant() {
    if (const auto attendant = std::move(attendant_)) {
      attendant->complete(Message<msg::Done>());
    }
  }

  // Otherwise this actor and its node's would keep each other alive.
  void let_go_if_node_stops() {
    if (services().stopping.stop_requested()) {
      dismiss_attendant();
    }
  }

  Task<msg::Done> watch_vmm() {
    const uint64_t epoch = steps_.epoch();
    watched_epoch_ = epoch;
    exit_.reset();
    const auto watching = order<msg::Exited>(naming<msg::Watch>(id_));
    co_await watching.failure();
    let_go_if_node_stops();
    const auto exit = co_await watching;
    if (epoch == steps_.epoch() && !exit->isTerminated()) {
      exit_ = exit;
      const auto recording = in_turn(nothing);
      if (const auto failure = co_await recording.failure()) {
        log().error("the end of {} was not recorded: {}", id_.str(), failure->message);
      }
    }
    co_return {};
  }

  Task<msg::Done> await_idleness(Timer timer) {
    const auto request =
        naming<msg::AwaitIdle>(id_).with([&](auto root) { root.setTimeoutMillis(timer.timeout_millis); });
    const auto waiting = order<msg::Done>(request);
    co_await waiting.failure();
    let_go_if_node_stops();
    co_await waiting;
    if (timer.timeout_millis == 0) {
      co_return {};
    }
    const auto retiring = in_turn([this, timer] { return retire(timer); });
    if (const auto failure = co_await retiring.failure();
        failure && failure->code != ErrorCode::WRONG_STATE) {
      log().warn("{} is idle, and stays as it is: {}", id_.str(), failure->message);
    }
    co_return {};
  }

  Task<msg::Done> retire(Timer timer) {
    if (timer_ != timer || timer.epoch != steps_.epoch()) {
      co_return {};
    }
    timer_.reset();
    const storage::VmRecord record = catalog().vm(id_);
    // A guest that waits for its disk only looks idle.
    if (storage::shown_state(*record) == VmState::MIGRATING || record->getHeld()) {
      co_return {};
    }
    if (was_displaced(*record)) {
      // It may have been at work, and only a running VM can show that it is idle.
      co_await steps_.resume();
      co_return {};
    }
    // Near the disk's floor, it could not be woken again.
    const DiskSpace& disk = services().disk;
    if (storage::has_vmm(*record) && record->getPolicy().getPersistence() != api::Persistence::EPHEMERAL &&
        disk.room_bytes() < disk.bytes_to_store(record->getSize().getMemoryBytes())) {
      co_return {};
    }
    const auto doze =
        naming<msg::Doze>(id_).with([&](auto root) { root.setTimeoutMillis(timer.timeout_millis); });
    co_await order<msg::Done>(doze);
    if (record->getPolicy().getPersistence() != api::Persistence::EPHEMERAL) {
      co_await steps_.suspend(Cause::IDLE);
      co_return {};
    }
    const auto removing = steps_.remove(Cause::IDLE);
    if (const auto failure = co_await removing.failure(); failure && storage::has_vmm(*record)) {
      co_await order<msg::Done>(naming<msg::Thaw>(id_));
    }
    co_return co_await removing;
  }

  Task<msg::Done> evict_now() {
    if (storage::is_evictable(*catalog().vm(id_))) {
      co_await steps_.remove(Cause::STORAGE_QUOTA);
    }
    co_return {};
  }

  Task<msg::Taken> cut_with_memory() {
    if (const auto record = catalog().vm(id_);
        !storage::has_vmm(*record) && record->getState() != VmState::SUSPENDED) {
      fail_for_state(*record);
    }
    co_return co_await steps_.cut();
  }

  Task<msg::Taken> capture_now(Message<msg::Capture> request) {
    const auto cutting = in_turn([this] { return steps_.cut(); });
    const auto taken = co_await cutting;
    if (const SnapshotId snapshot(taken->getSnapshot().getId()); !taken->getSnapshot().getDurable()) {
      const auto persisting =
          request->getIsRound() ? steps_.persist_round(snapshot) : steps_.persist(snapshot);
      if (co_await persisting.failure()) {
        release_pin(snapshot.str());
      }
      co_await persisting;
    }
    co_return taken;
  }

  VmId id_;
  VmSteps steps_;
  Turns turns_;
  Turns captures_;
  std::unique_ptr<Completer<msg::Done>> attendant_;
  std::optional<uint64_t> watched_epoch_;
  std::optional<Message<msg::Exited>> exit_;  // Of the VMM of that epoch.
  std::optional<Task<api::VmInfo>> stopping_;
  std::optional<Timer> timer_;
  std::optional<Task<msg::Done>> idle_wait_;
};

}  // namespace

VmActor spawn_vm(caf::actor_system& system, const Context& context, const VmId& id) {
  return system.spawn(
      [context = context.counted_as("VM")](VmActor::pointer self, const VmId& id) -> VmActor::behavior_type {
        const auto vm = std::make_shared<Vm>(self, context, id);
        return {
            route(self, vm, &Vm::suspend),  route(self, vm, &Vm::resume),     route(self, vm, &Vm::stop),
            route(self, vm, &Vm::start),    route(self, vm, &Vm::roll_back),  route(self, vm, &Vm::update),
            route(self, vm, &Vm::remove),   route(self, vm, &Vm::evict),      route(self, vm, &Vm::cut),
            route(self, vm, &Vm::capture),  route(self, vm, &Vm::begin_move), route(self, vm, &Vm::depart),
            route(self, vm, &Vm::end_move), route(self, vm, &Vm::adopt),      route(self, vm, &Vm::attend)};
      },
      id);
}

}  // namespace ramet
