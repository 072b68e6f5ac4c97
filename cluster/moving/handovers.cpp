#include "ramet/cluster/moving/handovers.h"

#include "ramet/storage/catalog/changes/handovers.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet {
namespace {

constexpr auto kRetryPause = 100 * kj::MILLISECONDS;

// A verdict shows in the catalog before its VMs have woken.
constexpr auto kLookInterval = 5 * kj::MILLISECONDS;

}  // namespace

Handover Handovers::of(const std::string& thing, const std::string& target) const {
  const auto listing = listing_of(backend_.catalog, thing).with([&](auto root) { root.setNode(target); });
  return {generate_id("move"), {peers_.self(), target}, thing, storage::encode(listing)};
}

Party Handovers::own_party(const std::string& handover, std::function<kj::Promise<void>()> prepare) {
  return {std::move(prepare),
          [this, handover](std::optional<Verdict> verdict) { return done(settle(handover, verdict)); }};
}

kj::Promise<void> Handovers::give(const storage::PreparedHandover& handover,
                                  std::function<void(const storage::CatalogReader&)> check) {
  return backend_.runtime.executor().run(
      Queue::kCommits, [&services = backend_.runtime.services(), handover, check] {
        std::vector<VmId> reserved;
        KJ_ON_SCOPE_FAILURE(for (const VmId& vm : reserved) { services.admission.release(vm); });
        services.catalog.commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
          if (check) {
            check(transaction);
          }
          storage::put_handover(transaction, handover);
          std::vector<VmId> waking;
          for (const auto arrival : handover->getVms()) {
            if (arrival.getRecord().getMove().getWakes()) {
              waking.emplace_back(arrival.getRecord().getId());
            }
          }
          // The quota is the source's concern: a VM that moves has its share already.
          if (!waking.empty()) {
            services.admit(waking, Share::of(handover->getVms()[0].getRecord()), api::Quota::Reader());
            reserved = waking;
          }
        });
      });
}

kj::Promise<Message<msg::VmPage>> Handovers::settle(const std::string& id, std::optional<Verdict> verdict) {
  using Page = Message<msg::VmPage>;
  auto first = kj::newPromiseAndFulfiller<Page>();
  const auto teller = std::make_shared<kj::Own<kj::PromiseFulfiller<Page>>>(kj::mv(first.fulfiller));
  Site site{peers_.self(),
            [this, id, teller](Verdict known) {
              return carry_out(id, known).then([teller](Page page) { (*teller)->fulfill(std::move(page)); },
                                               [teller](kj::Exception&& failure) {
                                                 (*teller)->reject(kj::cp(failure));
                                                 kj::throwFatalException(kj::mv(failure));
                                               });
            },
            [this] { return backend_.timer.afterDelay(kRetryPause); }};
  peers_.tasks.add(ramet::settle(ledger_, id, std::move(site), verdict));
  return verdict ? kj::mv(first.promise) : Page();
}

kj::Promise<Message<msg::VmPage>> Handovers::carry_out(const std::string& id, Verdict verdict) {
  const auto handover = backend_.catalog.find_handover(id);
  if (!handover) {
    return Message<msg::VmPage>();
  }
  const bool is_committed = verdict == Verdict::COMMITTED;
  for (const auto arrival : (*handover)->getVms()) {
    if (is_committed) {
      relays_.expect(VmId(arrival.getRecord().getId()), arrival.getFollowed());
    }
  }
  const auto request = Message<msg::Conclude>::build([&](auto root) {
    root.setHandover(id);
    root.setVerdict(verdict);
  });
  return backend_.runtime.ask_node<msg::VmPage>(request).then(
      [this, handover = *handover](Message<msg::VmPage> page) {
        // The files of one that has left, or has not come.
        for (const auto thing : {handover->getLeaving(), handover->getRepository().getInfo().getId()}) {
          if (is_id(RepositoryKind::kPrefix, view(thing))) {
            return backend_.repositories.remove_unless_recorded(RepositoryId(thing)).then([page] {
              return page;
            });
          }
        }
        return kj::Promise<Message<msg::VmPage>>(std::move(page));
      });
}

Async<void> Handovers::when_settled(std::string subject) {
  const kj::TimePoint start = backend_.timer.now();
  while (backend_.catalog.is_in_handover(subject)) {
    const auto patience = peers_.mirror.is_connected() ? backend_.deadlines.answer : backend_.deadlines.peer;
    if (backend_.timer.now() - start > to_kj(patience)) {
      fail(ErrorCode::UNAVAILABLE, "the hand-over of ", printable(subject), " has no verdict yet; try again");
    }
    co_await backend_.timer.afterDelay(kLookInterval);
  }
}

}  // namespace ramet
