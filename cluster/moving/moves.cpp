#include "ramet/cluster/moving/moves.h"

#include "ramet/cluster/moving/transfer_sender.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet {
namespace {

using storage::CatalogReader;
using storage::PreparedHandover;

Party giver_of(Cluster& cluster, const Handover& handover,
               const std::function<void(const CatalogReader&)>& check) {
  const auto leaving = PreparedHandover::build([&](auto root) {
    root.setId(handover.id);
    root.setLeaving(handover.thing);
  });
  return own_party(cluster, handover.id,
                   [&cluster, leaving, check] { return cluster.handovers.give(leaving, check); });
}

// Keeps a published snapshot for as long as the result exists.
std::pair<std::shared_ptr<void>, kj::Promise<void>> pin_published(Cluster& cluster, const SnapshotId& id) {
  const auto is_pinned = std::make_shared<bool>(false);
  storage::Catalog& catalog = cluster.catalog;
  Runtime& runtime = cluster.runtime;
  auto pinned = runtime.in_turn(Runtime::Queue::kShort, [&catalog, id, is_pinned] {
    catalog.commit(storage::Durability::kDeferred, [&](storage::Transaction& transaction) {
      transaction.pin(view(transaction.published(id)->getId()));
    });
    *is_pinned = true;
  });
  const auto release = [&catalog, &runtime, id, is_pinned](void* /*nothing*/) {
    std::ignore = runtime.in_turn(Runtime::Queue::kShort, [&catalog, id, is_pinned] {
      if (*is_pinned) {
        catalog.release_pin(id.str());
      }
    });
  };
  return {std::shared_ptr<void>(nullptr, release), kj::mv(pinned)};
}

PreparedHandover arrival_of(const CatalogReader& catalog, const std::string& handover,
                            const RepositoryId& id) {
  const storage::Refs refs = catalog.refs(id);
  return PreparedHandover::build([&](auto root) {
    root.setId(handover);
    root.setRepository(*catalog.repository(id));
    auto list = root.initRefs(refs.size());
    unsigned index = 0;
    for (const auto& [name, object] : refs) {
      list[index].setName(name);
      list[index++].setAfter(object);
    }
  });
}

std::vector<Party> parties_for(Cluster& cluster, const Handover& handover, TransferSender& sender,
                               const SnapshotId& id) {
  const auto arrival = PreparedHandover::build([&](auto root) {
    root.setId(handover.id);
    root.setSnapshot(*cluster.catalog.published(id));
  });
  return {giver_of(cluster, handover,
                   [id](const CatalogReader& catalog) { std::ignore = catalog.published(id); }),
          sender.as_party([arrival] { return arrival; })};
}

// Its files are copied while it is in a hand-over, so that no push comes in between.
std::vector<Party> parties_for(Cluster& cluster, const Handover& handover, TransferSender& sender,
                               const RepositoryId& id) {
  const auto require_quiet = [id](const CatalogReader& catalog) {
    if (catalog.repository(id)->getOpenPushes() > 0) {
      fail(ErrorCode::UNAVAILABLE, "a push to ", id, " is under way");
    }
  };
  return {giver_of(cluster, handover, require_quiet),
          sender.as_party([&cluster, &sender, id, handover = handover.id] {
            return sender.send_repository(id).then(
                [&cluster, id, handover] { return arrival_of(cluster.catalog, handover, id); });
          })};
}

template <typename Kind>
Async<void> hand_to(Cluster& cluster, TransferSender& sender, Id<Kind> id, std::string target) {
  co_await cluster.registrar.publish();
  const Handover handover = handover_of(cluster, id.str(), target);
  const std::vector<Party> parties = parties_for(cluster, handover, sender, id);
  co_await hand_over(cluster.ledger, handover, parties);
}

}  // namespace

Handover handover_of(Cluster& cluster, const std::string& thing, const std::string& target) {
  const auto listing = listing_of(cluster.catalog, thing).with([&](auto root) { root.setNode(target); });
  return {generate_id("move"), {cluster.self(), target}, thing, storage::encode(listing)};
}

Party own_party(Cluster& cluster, const std::string& handover, std::function<kj::Promise<void>()> prepare) {
  return {std::move(prepare), [&cluster, handover](std::optional<Verdict> verdict) {
            return done(cluster.handovers.settle(handover, verdict));
          }};
}

kj::Promise<Holdings> own_holdings(Cluster& cluster, const std::string& tenant) {
  return cluster.runtime.ask<msg::Holdings>(
      Message<msg::CountHoldings>::build([&](auto root) { root.setTenant(tenant); }));
}

kj::Promise<void> release_pins(Cluster& cluster, std::vector<SnapshotId> snapshots) {
  return cluster.runtime.in_turn(
      Runtime::Queue::kLong, [&catalog = cluster.catalog, snapshots = std::move(snapshots)] {
        // The newest first, so that no layer is merged into one that is about to go.
        std::for_each(snapshots.rbegin(), snapshots.rend(),
                      [&](const auto& snapshot) { catalog.release_pin(snapshot.str()); });
      });
}

Async<void> move_snapshot(Cluster& cluster, SnapshotId id) {
  auto pin = pin_published(cluster, id);
  co_await kj::mv(pin.second);
  const Need need =
      need_of(storage::Catalog::View(cluster.catalog), id).with([](auto root) { root.setRuns(false); });
  const std::vector<Placement::Offer> offers = co_await cluster.placement.offers(need, cluster.self());
  const std::string target = offers.front().node;
  TransferSender sender(cluster, target);
  co_await blaming(target, sender.send_snapshot(id));
  co_await hand_to(cluster, sender, id, target);
}

Async<void> move_repository(Cluster& cluster, RepositoryId id) {
  const Need nothing;
  const std::vector<Placement::Offer> offers = co_await cluster.placement.offers(nothing, cluster.self());
  const std::string target = offers.front().node;
  TransferSender sender(cluster, target);
  co_await hand_to(cluster, sender, id, target);
}

Async<std::shared_ptr<void>> lend_snapshot(Cluster& cluster, SnapshotId id, std::string borrower) {
  auto pin = pin_published(cluster, id);
  co_await kj::mv(pin.second);
  if (borrower == cluster.self()) {
    co_return pin.first;
  }
  const Need need =
      need_of(storage::Catalog::View(cluster.catalog), id).with([](auto root) { root.setRuns(false); });
  co_await cluster.placement.offer_of(borrower, need);
  const auto sender = std::make_shared<TransferSender>(cluster, borrower);
  const storage::SnapshotInfo info = cluster.catalog.published(id);
  co_await blaming(borrower, sender->send_snapshot(id));
  co_await blaming(borrower, sender->borrow(info));
  co_return sender;
}

}  // namespace ramet
