#include "ramet/cluster/moving/drain.h"

#include <deque>

#include "ramet/cluster/moving/stored_things.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/usage.h"

namespace ramet {
namespace {

constexpr auto kRoundPause = 200 * kj::MILLISECONDS;
constexpr auto kRetryPause = 1 * kj::MINUTES;
constexpr size_t kResultsAtOnce = 16;

}  // namespace

class Drain::Attempt {
 public:
  explicit Attempt(Drain& drain)
      : drain_(drain), moving_(drain.moving_), catalog_(drain.moving_.backend.catalog) {}

  Async<void> run() {
    kj::TimePoint last_success = moving_.backend.timer.now();
    for (;;) {
      const uint64_t moved_before = moved_;
      refusal_.reset();
      refused_ = 0;
      is_busy_ = false;
      co_await move_all();
      const bool is_drained = co_await close_if_empty();
      if (is_drained) {
        co_return;
      }
      if (!drain_.is_marked()) {
        fail(ErrorCode::WRONG_STATE, "the drain was undone");
      }
      last_success = moved_ > moved_before ? moving_.backend.timer.now() : last_success;
      // What is being built, pushed to or migrated takes a while.
      if (moved_ == moved_before && ((refusal_ && !is_busy_) || moving_.backend.timer.now() - last_success >
                                                                    to_kj(moving_.backend.deadlines.store))) {
        const Failure failure =
            refusal_.value_or(Failure{ErrorCode::UNAVAILABLE, "work is still under way on it"});
        fail(failure.code, moving_.peers.self(), " is not empty: ", failure.message);
      }
      co_await moving_.backend.timer.afterDelay(kRoundPause);
    }
  }

 private:
  void report() {
    drain_.left_ = waiting_.size() + under_way_ + refused_;
    drain_.announce();
  }

  Async<void> move_all() {
    moving_.peers.mirror.require_etcd();
    catalog_.for_each_vm([this](const storage::VmRecord& vm) { waiting_.emplace_back(vm->getId()); });
    for (const auto& snapshot : catalog_.published("", "", SIZE_MAX)) {
      waiting_.emplace_back(snapshot->getId());
    }
    catalog_.for_each_repository(
        [this](const auto& record) { waiting_.emplace_back(record->getInfo().getId()); });
    auto workers = kj::heapArrayBuilder<kj::Promise<void>>(Migrations::kMaxAtOnce);
    while (!workers.isFull()) {
      workers.add(move_next());
    }
    auto working = kj::joinPromises(workers.finish());
    co_await kj::mv(working);
    report();
  }

  Async<void> move_next() {
    while (!waiting_.empty() && drain_.is_marked()) {
      report();
      const std::string id = waiting_.front();
      waiting_.pop_front();
      const auto busy = counting(under_way_);
      auto leaving = failure_in(kj::evalNow([&] { return move(id); }));
      const std::optional<Failure> failure = co_await kj::mv(leaving);
      if (!failure) {
        ++moved_;
        ++drain_.moved_;
        --drain_.left_;
      } else if (!catalog_.tenant_of(id).empty()) {
        ++refused_;
        refusal_ = Failure{failure->code, concat(id, " stays, since ", failure->message)};
        is_busy_ |= failure->code == ErrorCode::UNAVAILABLE || failure->code == ErrorCode::WRONG_STATE;
      }
    }
  }

  kj::Promise<void> move(const std::string& id) {
    if (is_id(VmKind::kPrefix, id)) {
      return done(drain_.migrations_.migrate(VmId(id), "", std::nullopt));
    }
    return moving_.peers.tasks.to_its_end<void>(is_id(SnapshotKind::kPrefix, id)
                                                    ? move_snapshot(moving_, SnapshotId(id))
                                                    : move_repository(moving_, RepositoryId(id)));
  }

  // Once it is marked as drained, its catalog takes nothing new. So it is looked at once more after that.
  Async<bool> close_if_empty() {
    bool is_empty = co_await holds_nothing();
    if (is_empty) {
      co_await pass_on_accounts();
      co_await moving_.peers.registrar.publish();
      co_await become(Directory::Standing::kDrained);
      is_empty = co_await holds_nothing();
      if (!is_empty) {
        co_await become(Directory::Standing::kStillDraining);
      }
    }
    co_return is_empty;
  }

  Async<void> become(Directory::Standing standing) {
    const int64_t revision = co_await moving_.peers.directory.set_standing(moving_.peers.self(), standing);
    co_await moving_.peers.mirror.catch_up(revision);
    co_await moving_.peers.publisher.share(revision);
  }

  // Holdings also count what is being made, or is about to arrive.
  Async<bool> holds_nothing() {
    for (const auto& tenant : catalog_.tenants("", SIZE_MAX)) {
      const std::string name = tenant->getName();
      const Holdings held = co_await moving_.own_holdings(name);
      if (held->getVms() + held->getOthers() > 0) {
        co_return false;
      }
    }
    co_return catalog_.handovers().empty();
  }

  // Another node gets the answers to idempotency keys, and the tenants' usage.
  Async<void> pass_on_accounts() {
    const std::string successor = moving_.placement.candidates().front();
    std::string cursor;
    for (auto results = catalog_.results(cursor, kResultsAtOnce); !results.empty();
         results = catalog_.results(cursor, kResultsAtOnce)) {
      auto request = moving_.peers.members.peer(successor).keepResultsRequest();
      fill_structs(request.initResults(results.size()), results);
      co_await request.send();
    }
    for (const auto& tenant : catalog_.tenants("", SIZE_MAX)) {
      auto passing = moving_.peers.tasks.to_its_end<void>(pass_meter(moving_, tenant->getName(), successor));
      co_await kj::mv(passing);
    }
  }

  // In this order, a failure is to the tenant's benefit.
  static Async<void> pass_meter(Moving& moving, std::string tenant, std::string successor) {
    auto request = moving.peers.members.peer(successor).inheritRequest();
    const auto meter = std::make_shared<Message<records::Meter>>();
    auto clearing = moving.backend.runtime.commit([tenant, meter](storage::Transaction& transaction) {
      *meter = transaction.meter(tenant);
      storage::add_to_meter(transaction, tenant, **meter, -1);
      storage::delete_cached_steps(transaction, tenant);
    });
    co_await kj::mv(clearing);
    request.setTenant(tenant);
    request.setMeter(**meter);
    co_await request.send();
  }

  Drain& drain_;
  Moving& moving_;
  const storage::Catalog& catalog_;
  std::deque<std::string> waiting_;
  size_t under_way_ = 0;
  size_t refused_ = 0;
  uint64_t moved_ = 0;
  std::optional<Failure> refusal_;
  bool is_busy_ = false;
};

Async<void> Drain::run() {
  for (;;) {
    while (!is_marked() || is_complete()) {
      auto waiting = moving_.peers.members.when_changed().exclusiveJoin(asked_.wait());
      co_await kj::mv(waiting);
    }
    moved_ = left_ = 0;
    do {
      co_await attempt_and_rest();
    } while (is_marked() && !is_complete());
  }
}

Async<void> Drain::attempt_and_rest() {
  failure_.reset();
  Attempt attempt(*this);
  auto trying = failure_in(attempt.run());
  is_attempting_ = true;
  failure_ = co_await kj::mv(trying);
  is_attempting_ = false;
  announce();
  for (auto& follower : std::exchange(followers_, {})) {
    failure_ ? follower->reject(to_exception(*failure_)) : follower->fulfill(progress());
  }
  if (failure_) {
    auto resting = moving_.backend.timer.afterDelay(kRetryPause)
                       .exclusiveJoin(asked_.wait())
                       .exclusiveJoin(when_unmarked());
    co_await kj::mv(resting);
  }
}

kj::Promise<Drain::Progress> Drain::follow(std::optional<api::DrainWatcher::Client> watcher) {
  if (is_complete() && !is_attempting_) {
    return progress();
  }
  auto outcome = kj::newPromiseAndFulfiller<Progress>();
  std::erase_if(followers_, [](auto& follower) { return !follower->isWaiting(); });
  followers_.push_back(kj::mv(outcome.fulfiller));
  asked_.notify();
  return outcome.promise.exclusiveJoin(keep_reporting(kj::mv(watcher)));
}

Async<Drain::Progress> Drain::keep_reporting(std::optional<api::DrainWatcher::Client> watcher) {
  for (Reporter<api::DrainWatcher> reporter(kj::mv(watcher)); is_marked();) {
    if (is_attempting_) {
      reporter.report(progress());
    }
    auto waiting = progressed_.wait().exclusiveJoin(moving_.peers.members.when_changed());
    co_await kj::mv(waiting);
  }
  fail(ErrorCode::WRONG_STATE, "the drain was undone");
}

Drain::Progress Drain::progress() const {
  return Progress::build([this](auto root) {
    root.setMoved(moved_);
    root.setLeft(left_);
    root.setProblem(failure_ ? failure_->message : "");
  });
}

void Drain::announce() {
  moving_.peers.members.set_drain_progress(is_marked() ? std::optional(progress()) : std::nullopt);
  progressed_.notify();
}

kj::Promise<void> Drain::when_unmarked() {
  return is_marked() ? moving_.peers.members.when_changed().then([this] { return when_unmarked(); })
                     : kj::READY_NOW;
}

}  // namespace ramet
