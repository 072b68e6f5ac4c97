#include "ramet/cluster/moving/drain.h"

#include <deque>

#include "ramet/cluster/moving/stored_things.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/usage.h"

namespace ramet {
namespace {

using Progress = Message<api::DrainProgress>;

constexpr auto kRoundPause = 200 * kj::MILLISECONDS;
constexpr size_t kResultsAtOnce = 16;

class Drain {
 public:
  Drain(Moving& moving, Migrations& migrations, std::optional<api::DrainWatcher::Client> watcher)
      : moving_(moving),
        migrations_(migrations),
        catalog_(moving.backend.catalog),
        reporter_(kj::mv(watcher)) {}

  Async<Progress> run() {
    kj::TimePoint last_success = moving_.backend.timer.now();
    for (;;) {
      const uint64_t moved_before = moved_;
      refusal_.reset();
      is_busy_ = false;
      co_await move_all();
      const bool is_drained = co_await close_if_empty();
      if (is_drained) {
        break;
      }
      if (!moving_.peers.members.is_draining(moving_.peers.self())) {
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
    co_return progress();
  }

 private:
  [[nodiscard]] Progress progress() const {
    return Progress::build([&](auto root) {
      root.setMoved(moved_);
      root.setLeft(waiting_.size() + under_way_);
    });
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
  }

  Async<void> move_next() {
    while (!waiting_.empty() && moving_.peers.members.is_draining(moving_.peers.self())) {
      reporter_.report(progress());
      const std::string id = waiting_.front();
      waiting_.pop_front();
      const auto busy = counting(under_way_);
      auto leaving = failure_in(kj::evalNow([&] { return move(id); }));
      const std::optional<Failure> failure = co_await kj::mv(leaving);
      if (!failure) {
        ++moved_;
      } else if (!catalog_.tenant_of(id).empty()) {
        refusal_ = Failure{failure->code, concat(id, " stays, since ", failure->message)};
        is_busy_ |= failure->code == ErrorCode::UNAVAILABLE || failure->code == ErrorCode::WRONG_STATE;
      }
    }
  }

  kj::Promise<void> move(const std::string& id) {
    if (is_id(VmKind::kPrefix, id)) {
      return done(migrations_.migrate(VmId(id), "", std::nullopt));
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
        co_await become(Directory::Standing::kDraining);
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

  Moving& moving_;
  Migrations& migrations_;
  const storage::Catalog& catalog_;
  Reporter<api::DrainWatcher> reporter_;
  std::deque<std::string> waiting_;
  size_t under_way_ = 0;
  uint64_t moved_ = 0;
  std::optional<Failure> refusal_;
  bool is_busy_ = false;
};

}  // namespace

Async<Progress> drain_node(Moving& moving, Migrations& migrations,
                           std::optional<api::DrainWatcher::Client> watcher) {
  Drain drain(moving, migrations, kj::mv(watcher));
  co_return co_await drain.run();
}

}  // namespace ramet
