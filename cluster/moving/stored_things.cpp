#include "ramet/cluster/moving/stored_things.h"

#include "ramet/cluster/moving/transfer_sender.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet {
namespace {

using storage::CatalogReader;
using storage::PreparedHandover;

Party giver_of(Moving& moving, const Handover& handover,
               const std::function<void(const CatalogReader&)>& check) {
  const auto leaving = PreparedHandover::build([&](auto root) {
    root.setId(handover.id);
    root.setLeaving(handover.thing);
  });
  return moving.handovers.own_party(
      handover.id, [&moving, leaving, check] { return moving.handovers.give(leaving, check); });
}

// Keeps a published snapshot for as long as the result exists.
std::pair<std::shared_ptr<void>, kj::Promise<void>> pin_published(Moving& moving, const SnapshotId& id) {
  const auto is_pinned = std::make_shared<bool>(false);
  storage::Catalog& catalog = moving.backend.catalog;
  Runtime& runtime = moving.backend.runtime;
  auto pinned = runtime.executor().run(Queue::kCommits, [&catalog, id, is_pinned] {
    catalog.commit(storage::Durability::kDeferred, [&](storage::Transaction& transaction) {
      transaction.pin(view(transaction.published(id)->getId()));
    });
    *is_pinned = true;
  });
  const auto release = [&catalog, &runtime, id, is_pinned](void* /*nothing*/) {
    std::ignore = runtime.executor().run(Queue::kCommits, [&catalog, id, is_pinned] {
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

std::vector<Party> parties_for(Moving& moving, const Handover& handover, TransferSender& sender,
                               const SnapshotId& id) {
  const auto arrival = PreparedHandover::build([&](auto root) {
    root.setId(handover.id);
    root.setSnapshot(*moving.backend.catalog.published(id));
  });
  return {
      giver_of(moving, handover, [id](const CatalogReader& catalog) { std::ignore = catalog.published(id); }),
      sender.as_party([arrival] { return arrival; })};
}

// Its files are copied while it is in a hand-over, so that no push comes in between.
std::vector<Party> parties_for(Moving& moving, const Handover& handover, TransferSender& sender,
                               const RepositoryId& id) {
  const auto require_quiet = [id](const CatalogReader& catalog) {
    if (catalog.repository(id)->getOpenPushes() > 0) {
      fail(ErrorCode::UNAVAILABLE, "a push to ", id, " is under way");
    }
  };
  return {giver_of(moving, handover, require_quiet),
          sender.as_party([&moving, &sender, id, handover = handover.id] {
            return sender.send_repository(id).then(
                [&moving, id, handover] { return arrival_of(moving.backend.catalog, handover, id); });
          })};
}

template <typename Kind>
Async<void> hand_to(Moving& moving, TransferSender& sender, Id<Kind> id, std::string target) {
  co_await moving.peers.registrar.publish();
  const Handover handover = moving.handovers.of(id.str(), target);
  const std::vector<Party> parties = parties_for(moving, handover, sender, id);
  co_await moving.handovers.run(handover, parties);
}

}  // namespace

Async<void> move_snapshot(Moving& moving, SnapshotId id) {
  auto pin = pin_published(moving, id);
  co_await kj::mv(pin.second);
  const Need need = need_of(storage::Catalog::View(moving.backend.catalog), id).with([](auto root) {
    root.setRuns(false);
  });
  const std::vector<Placement::Offer> offers = co_await moving.placement.offers(need, moving.peers.self());
  const std::string target = offers.front().node;
  TransferSender sender(moving.backend.runtime, moving.peers.members, target);
  co_await blaming(target, sender.send_snapshot(id));
  co_await hand_to(moving, sender, id, target);
}

Async<void> move_repository(Moving& moving, RepositoryId id) {
  const Need nothing;
  const std::vector<Placement::Offer> offers = co_await moving.placement.offers(nothing, moving.peers.self());
  const std::string target = offers.front().node;
  TransferSender sender(moving.backend.runtime, moving.peers.members, target);
  co_await hand_to(moving, sender, id, target);
}

Async<std::shared_ptr<void>> lend_snapshot(Moving& moving, SnapshotId id, std::string borrower) {
  auto pin = pin_published(moving, id);
  co_await kj::mv(pin.second);
  if (borrower == moving.peers.self()) {
    co_return pin.first;
  }
  const Need need = need_of(storage::Catalog::View(moving.backend.catalog), id).with([](auto root) {
    root.setRuns(false);
  });
  co_await moving.placement.offer_of(borrower, need);
  const auto sender =
      std::make_shared<TransferSender>(moving.backend.runtime, moving.peers.members, borrower);
  const storage::SnapshotInfo info = moving.backend.catalog.published(id);
  co_await blaming(borrower, sender->send_snapshot(id));
  co_await blaming(borrower, sender->borrow(info));
  co_return sender;
}

}  // namespace ramet
