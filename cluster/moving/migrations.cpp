#include "ramet/cluster/moving/migrations.h"

#include "ramet/actors/core/task.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/cluster/moving/transfer_sender.h"

namespace ramet {
namespace {

using Phase = api::MigrationProgress::Phase;
using Clock = std::chrono::steady_clock;

// The pause takes about as long as the last round, so a round this short is the last.
constexpr std::chrono::milliseconds kShortRound{50};

// With less than this to send, a slower guest would gain little: over any link, and over one that takes less
// of a round than the storing does.
constexpr uint64_t kFewBytes = 8 * kMiB;
constexpr uint64_t kFewBytesOnFastLink = 32 * kMiB;

// Each is a layer, and a deeper chain would be merged while it is sent.
constexpr uint32_t kMaxRounds = 20;
constexpr uint32_t kMaxSlowdown = 64;

// With a bucket, a VM also moves for lack of disk space, since that sends little.
bool has_room_for(Services& services, records::Vm::Reader vm) {
  const uint64_t memory_bytes = vm.getSize().getMemoryBytes();
  if (services.admission.room_for(memory_bytes, read_host_memory()) == 0) {
    return false;
  }
  if (!services.bucket) {
    return true;
  }
  const storage::Catalog::View now(services.catalog);
  const Need need = need_of(now, vm).with([](auto root) { root.setRuns(true); });
  return missing_bytes(now, *need) + services.disk.bytes_to_run(1, memory_bytes) <=
         services.disk.room_bytes();
}

storage::PreparedHandover arrival_of(Moving& moving, const std::string& id, const storage::VmRecord& record) {
  const VmId vm(record->getId());
  const auto lineage = moving.backend.catalog.lineage(*record);
  const auto followed = moving.relays.followed(vm);
  return storage::PreparedHandover::build([&](auto root) {
    root.setId(id);
    auto arrival = root.initVms(1)[0];
    arrival.setRecord(*record);
    moving.backend.catalog.vault().unseal(arrival.getRecord());
    arrival.setMeter(*moving.backend.catalog.settled_meter(vm));
    fill_structs(arrival.initLineage(lineage.size()), lineage);
    fill_texts(arrival.initFollowed(followed.size()), followed);
  });
}

}  // namespace

// Requests to the actors are never dropped, so that every pin is released. A cancellation ends only the other
// waits.
class Migrations::Migration {
 public:
  Migration(Migrations& all, VmId vm, std::string target, Watcher watcher)
      : all_(all),
        moving_(all.moving_),
        vm_(std::move(vm)),
        target_(std::move(target)),
        reporter_(kj::mv(watcher)) {}

  Async<Outcome> run(bool is_to_run) {
    KJ_DEFER(all_.known_.erase(vm_); all_.ended_.notify());
    while (all_.running_ >= kMaxAtOnce) {
      co_await unless_cancelled(all_.ended_.wait());
    }
    const auto turn = counting(all_.running_);
    co_await choose_target(is_to_run);
    const auto beginning = Message<msg::BeginMove>::build([&](auto root) { root.setTo(target_); });
    co_await moving_.backend.runtime.ask_vm(vm_, beginning);

    TransferSender sender(moving_.backend.runtime, moving_.peers.members, target_);
    sender.on_progress = [&] { reporter_.report(progress(sender)); };
    const std::optional<Failure> failure = co_await failure_in(move(sender));
    co_await clear_up();
    if (failure) {
      moving_.backend.runtime.services().log->warn("{} did not migrate to {}: {}", vm_.str(), target_,
                                                   failure->message);
      fail(failure->code, failure->message);
    }
    phase_ = Phase::DONE;
    co_return Outcome{sender.arrived().empty() ? unseen_ : sender.arrived().front(), progress(sender)};
  }

  // Returns whether it was in time.
  bool cancel() {
    if (phase_ == Phase::COPYING) {
      is_cancelled_ = true;
      waits_.cancel(cancellation());
    }
    return is_cancelled_;
  }

 private:
  static kj::Exception cancellation() {
    return to_exception({ErrorCode::WRONG_STATE, "the migration was cancelled"});
  }

  kj::Promise<void> unless_cancelled(kj::Promise<void> wait) {
    return is_cancelled_ ? cancellation() : waits_.wrap(kj::mv(wait));
  }

  void trace(const std::string& step) const {
    moving_.backend.runtime.services().log->debug("{} migrates: {}", vm_.str(), step);
  }

  Async<void> choose_target(bool is_to_run) {
    moving_.peers.mirror.require_etcd();
    const Need need = current_need().with([&](auto root) { root.setRuns(root.getRuns() || is_to_run); });
    if (target_.empty()) {
      const std::vector<Placement::Offer> offers =
          co_await moving_.placement.offers(need, moving_.peers.self());
      target_ = offers.front().node;
    } else if (moving_.peers.members.require_lease(target_); moving_.peers.members.is_draining(target_)) {
      fail(ErrorCode::WRONG_STATE, target_, " is being drained");
    } else {
      co_await moving_.placement.offer_of(target_, need);
    }
    knows_cpu_ = need->hasMachine();
    moving_.placement.note_placed(target_, need->getMemoryBytes());
  }

  [[nodiscard]] Need current_need() const {
    const storage::Catalog::View now(moving_.backend.catalog);
    return need_of(now, *now.vm(vm_));
  }

  Async<void> move(TransferSender& sender) {
    co_await copy(sender);
    co_await unless_cancelled(done(moving_.peers.registrar.publish()));
    phase_ = Phase::HANDING_OVER;
    sender.on_progress();

    const Handover handover = moving_.handovers.of(vm_.str(), target_);
    unseen_ = describe_vm(*moving_.backend.catalog.vm(vm_), target_).with([](auto root) {
      root.setState(api::VmState::UNREACHABLE);
    });
    const std::vector<Party> parties = parties_of(handover.id, sender);
    co_await moving_.handovers.run(handover, parties);
  }

  std::vector<Party> parties_of(const std::string& id, TransferSender& sender) {
    const Party source = moving_.handovers.own_party(id, [this, id] {
      stopped_ = Clock::now();
      return done(moving_.backend.runtime.ask_vm(
          vm_, Message<msg::Depart>::build([&](auto root) { root.setHandover(id); })));
    });
    Party target = sender.as_party([this, id, &sender] {
      const storage::VmRecord record = moving_.backend.catalog.vm(vm_);
      has_paused_ = record->getMove().getWakes();
      trace("it is prepared");
      return sender.send_vm(record).then([this, id, record] {
        trace("all is sent");
        return arrival_of(moving_, id, record);
      });
    });
    target.tell = [this, tell = target.tell](std::optional<Verdict> verdict) {
      trace("the verdict is in");
      return tell(verdict).then([this] { pause_ = has_paused_ ? Clock::now() - stopped_ : pause_; });
    };
    return {source, target};
  }

  Async<void> copy(TransferSender& sender) {
    kj::Promise<void> slowing = nullptr;
    for (uint64_t last_bytes = UINT64_MAX; rounds_ < kMaxRounds;) {
      const auto start = Clock::now();
      const uint64_t before = sender.sent_bytes;
      ++rounds_;
      const bool runs = storage::has_vmm(*moving_.backend.catalog.vm(vm_));
      const storage::Manifest manifest = co_await store_round(runs);
      const auto stored = Clock::now();
      co_await unless_cancelled(blaming(target_, sender.send_contents(manifest)));
      const uint64_t bytes = sender.sent_bytes - before;
      trace(concat("round ", rounds_, " has sent ", format_bytes(bytes)));
      const bool is_gaining = bytes < std::exchange(last_bytes, bytes) / 4 * 3;
      if (!runs || Clock::now() - start <= kShortRound ||
          (!is_gaining &&
           (bytes <= (Clock::now() - stored < stored - start ? kFewBytesOnFastLink : kFewBytes) ||
            slowdown_ == kMaxSlowdown))) {
        break;
      }
      if (!is_gaining) {
        slowdown_ *= 2;
        slowing = nullptr;
        slowing = moving_.backend.runtime.host().activity.slow_down(vm_, slowdown_);
      }
    }
  }

  Async<storage::Manifest> store_round(bool runs) {
    const auto request = Message<msg::Capture>::build([&](auto root) { root.setIsRound(runs); });
    const auto taken = co_await moving_.backend.runtime.ask_vm<msg::Taken>(vm_, request);
    trace(concat("round ", rounds_, " is stored, after a pause of ", taken->getPauseNanos() / 1000, " us"));
    const SnapshotId snapshot(taken->getSnapshot().getId());
    // All stay pinned, or a layer that the target has might be merged into one that it lacks.
    pinned_.push_back(snapshot);
    if (!std::exchange(knows_cpu_, true)) {
      const Need need = current_need();
      co_await moving_.placement.offer_of(target_, need);
    }
    co_return moving_.backend.catalog.snapshot(snapshot);
  }

  // A VM that is in a hand-over is dealt with by its verdict.
  Async<void> clear_up() {
    if (!moving_.backend.catalog.is_in_handover(vm_.str())) {
      auto ending = failure_in(done(moving_.backend.runtime.ask_vm(vm_, Message<msg::EndMove>())));
      co_await kj::mv(ending);
    }
    moving_.release_pins(pinned_);
  }

  [[nodiscard]] Message<api::MigrationProgress> progress(const TransferSender& sender) const {
    return Message<api::MigrationProgress>::build([&](auto root) {
      root.setPhase(phase_);
      root.setTarget(target_);
      root.setRounds(rounds_);
      root.setSentBytes(sender.sent_bytes);
      root.setTotalBytes(sender.total_bytes);
      root.setSlowdown(slowdown_);
      root.setPauseNanos(pause_.count());
    });
  }

  Migrations& all_;
  Moving& moving_;
  VmId vm_;
  std::string target_;
  Reporter<api::MigrationWatcher> reporter_;
  kj::Canceler waits_;
  Phase phase_ = Phase::COPYING;
  bool is_cancelled_ = false;
  bool knows_cpu_ = false;
  bool has_paused_ = false;
  uint32_t rounds_ = 0;
  uint32_t slowdown_ = 1;
  std::vector<SnapshotId> pinned_;
  Message<api::VmInfo> unseen_;  // The answer, if the target is lost once it has the VM.
  Clock::time_point stopped_;
  std::chrono::nanoseconds pause_{};
};

kj::Promise<Migrations::Outcome> Migrations::migrate(const VmId& vm, const std::string& target,
                                                     Watcher watcher) {
  // So that a retry is safe.
  if (target == moving_.peers.self() && !known_.contains(vm)) {
    return Outcome{describe_vm(*moving_.backend.catalog.vm(vm), target),
                   Message<api::MigrationProgress>::build([&](auto root) {
                     root.setPhase(Phase::DONE);
                     root.setTarget(target);
                   })};
  }
  return begin(vm, target, kj::mv(watcher), false);
}

kj::Promise<Migrations::Outcome> Migrations::begin(const VmId& vm, const std::string& target, Watcher watcher,
                                                   bool is_to_run) {
  if (known_.contains(vm)) {
    fail(ErrorCode::WRONG_STATE, "VM ", vm, " is migrating already");
  }
  if (known_.size() >= kMaxWaiting) {
    fail(ErrorCode::UNAVAILABLE, kMaxWaiting, " VMs are waiting to leave this node already; try again");
  }
  const auto migration = std::make_shared<Migration>(*this, vm, target, kj::mv(watcher));
  known_[vm] = migration;
  return moving_.peers.tasks.to_its_end<Outcome>(migration->run(is_to_run).attach(kj::cp(migration)))
      .attach(kj::defer([left = std::weak_ptr(migration)] {
        if (const auto unfinished = left.lock()) {
          unfinished->cancel();
        }
      }));
}

kj::Promise<void> Migrations::cancel(const VmId& vm) {
  std::ignore = moving_.backend.catalog.vm(vm);
  const auto migration = known_.contains(vm) ? known_.at(vm).lock() : nullptr;
  if (!migration || !migration->cancel()) {
    fail(ErrorCode::WRONG_STATE, "VM ", vm,
         migration ? " is being handed over already" : " is not migrating");
  }
  return when_over(vm);
}

kj::Promise<void> Migrations::when_over(const VmId& vm) {
  return known_.contains(vm) ? ended_.wait().then([this, vm] { return when_over(vm); }) : kj::READY_NOW;
}

Async<bool> Migrations::relocate(VmId vm) {
  // Another call may have found the node full, too.
  co_await when_over(vm);
  const std::optional<storage::VmRecord> record = moving_.backend.catalog.find_vm(vm);
  if (!record) {
    co_return true;
  }
  if (storage::has_vmm(**record) || has_room_for(moving_.backend.runtime.services(), **record)) {
    co_return false;
  }
  const std::string anywhere;
  co_await begin(vm, anywhere, std::nullopt, true);
  co_return true;
}

}  // namespace ramet
