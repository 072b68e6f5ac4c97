#include "ramet/cluster/moving/bucket_duties.h"

#include "ramet/actors/node/bucket_work.h"
#include "ramet/cluster/moving/inheriting.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/handovers.h"
#include "ramet/storage/catalog/changes/notices.h"
#include "ramet/storage/catalog/changes/repositories.h"
#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/storage/catalog/keys.h"

namespace ramet {
namespace {

using storage::Transaction;

// The others have its usage too. Its notices would tell etcd of things that are no longer its own.
void remove_all_but_vms(Transaction& transaction) {
  for (const storage::SnapshotInfo& info : transaction.published("", "", SIZE_MAX)) {
    storage::remove_published(transaction, info);
  }
  for (const auto& info : transaction.repositories("", "", SIZE_MAX)) {
    storage::remove_repository(transaction, transaction.repository(RepositoryId(info->getId())));
  }
  for (const auto& tenant : transaction.tenants("", SIZE_MAX)) {
    storage::delete_cached_steps(transaction, view(tenant->getName()));
    storage::delete_templates_of(transaction, view(tenant->getName()));
    transaction.batch().erase(storage::keys::meter(view(tenant->getName())));
  }
  for (const auto& notice : transaction.notices("", SIZE_MAX)) {
    if (storage::is_thing(view(notice->getSubject()))) {
      storage::drop_notice(transaction, *notice);
    }
  }
}

// After a crash in between, the node is still retired, and does it again.
Async<void> end_copies(Moving& moving) {
  Runtime& runtime = moving.backend.runtime;
  const storage::Catalog& catalog = moving.backend.catalog;
  runtime.services().log->warn("this node was forgotten, so it ends its copies of what it had");
  auto aborting = runtime.commit([&admission = runtime.services().admission](Transaction& transaction) {
    for (const storage::PreparedHandover& handover : transaction.handovers()) {
      storage::conclude_handover(transaction, handover, records::Verdict::ABORTED);
      for (const auto arrival : handover->getVms()) {
        admission.release(VmId(arrival.getRecord().getId()));
      }
    }
  });
  co_await kj::mv(aborting);
  const Message<msg::Disown> request;
  for (const std::string& id : storage::keys_behind(catalog, storage::keys::kVms)) {
    const VmId vm(id);
    co_await runtime.ask_vm(vm, request);
  }
  const std::vector<std::string> repositories = storage::keys_behind(catalog, storage::keys::kRepositories);
  auto removing = runtime.commit(remove_all_but_vms);
  co_await kj::mv(removing);
  for (const std::string& id : repositories) {
    const RepositoryId repository(id);
    co_await moving.backend.repositories.remove_unless_recorded(repository);
  }
  auto renaming =
      runtime.executor().run(Queue::kParallel, [&bucket = bucket_of(runtime)] { bucket.begin_anew(); });
  co_await kj::mv(renaming);
}

Async<void> watch_fate(Moving& moving) {
  Runtime& runtime = moving.backend.runtime;
  storage::BucketSync& bucket = bucket_of(runtime);
  for (;;) {
    try {
      if (!moving.peers.mirror.is_connected() || !bucket.standing().doubt().empty()) {
        auto asking = runtime.executor().run(Queue::kParallel, [&bucket] { return bucket.check_fate(); });
        const storage::Fate fate = co_await kj::mv(asking);
        if (fate == storage::Fate::kRetired) {
          co_await end_copies(moving);
          continue;
        }
      }
    } catch (const kj::Exception&) {
      // Without an answer, the node's standing runs out.
    }
    co_await moving.backend.timer.afterDelay(to_kj(moving.backend.deadlines.peer / 5));
  }
}

// One whose node is unreachable or is yet to send it stays for the next time.
Async<void> forget_departures(Moving& moving) {
  const std::vector<std::string> things =
      storage::keys_behind(moving.backend.catalog, storage::keys::kDeparted);
  if (things.empty() || moving.peers.mirror.awaits_any()) {
    co_return;
  }
  const std::map<std::string, std::string> owners = co_await owners_of(moving, things);
  std::map<std::string, std::vector<std::string>> by_owner;
  for (const auto& [id, owner] : owners) {
    by_owner[owner].push_back(id);
  }
  for (const auto& share : by_owner) {
    std::set<std::string> absent;
    if (share.first == moving.peers.self() ||
        (!share.first.empty() && !moving.peers.members.is_reachable(share.first))) {
      continue;
    }
    if (!share.first.empty()) {
      absent = co_await await_sent(moving, share.first, share.second);
    }
    auto forgetting = moving.backend.runtime.commit([ids = share.second, absent](Transaction& transaction) {
      for (const std::string& id : ids) {
        if (!absent.contains(id)) {
          storage::forget_departure(transaction, id);
        }
      }
    });
    co_await kj::mv(forgetting);
  }
}

Async<void> keep_forgetting_departures(Moving& moving) {
  for (;;) {
    co_await moving.backend.timer.afterDelay(to_kj(moving.backend.deadlines.peer));
    auto trying = failure_in(forget_departures(moving));
    co_await kj::mv(trying);
  }
}

}  // namespace

kj::Promise<void> do_bucket_duties(Moving& moving) {
  if (!moving.backend.runtime.services().bucket) {
    return kj::NEVER_DONE;
  }
  return kj::Promise<void>(watch_fate(moving)).exclusiveJoin(keep_forgetting_departures(moving));
}

// Without etcd, an entry that stays costs only space.
Async<void> sync_member(Moving& moving, bool thorough) {
  std::ignore = bucket_of(moving.backend.runtime);
  auto trying = failure_in(forget_departures(moving));
  co_await kj::mv(trying);
  co_await sync_node(moving.backend.runtime, thorough);
}

}  // namespace ramet
