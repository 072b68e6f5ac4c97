#include "ramet/cluster/moving/handovers.h"

#include "ramet/cluster/cluster.h"

namespace ramet {
namespace {

constexpr auto kRetryPause = 100 * kj::MILLISECONDS;

// A verdict shows in the catalog before its VMs have woken.
constexpr auto kLookInterval = 5 * kj::MILLISECONDS;

}  // namespace

kj::Promise<void> Handovers::give(const storage::PreparedHandover& handover,
                                  std::function<void(const storage::CatalogReader&)> check) {
  return cluster_.runtime.in_turn(
      Runtime::Queue::kShort, [&services = cluster_.runtime.services(), handover, check] {
        std::vector<VmId> reserved;
        KJ_ON_SCOPE_FAILURE(for (const VmId& vm : reserved) { services.admission.release(vm); });
        services.catalog.commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
          if (check) {
            check(transaction);
          }
          transaction.put_handover(handover);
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
  Site site{cluster_.self(),
            [this, id, teller](Verdict known) {
              return carry_out(id, known).then([teller](Page page) { (*teller)->fulfill(std::move(page)); },
                                               [teller](kj::Exception&& failure) {
                                                 (*teller)->reject(kj::cp(failure));
                                                 kj::throwFatalException(kj::mv(failure));
                                               });
            },
            [this] { return cluster_.timer.afterDelay(kRetryPause); }};
  cluster_.run(ramet::settle(cluster_.ledger, id, std::move(site), verdict));
  return verdict ? kj::mv(first.promise) : Page();
}

kj::Promise<Message<msg::VmPage>> Handovers::carry_out(const std::string& id, Verdict verdict) {
  const auto handover = cluster_.catalog.find_handover(id);
  if (!handover) {
    return Message<msg::VmPage>();
  }
  const bool is_committed = verdict == Verdict::COMMITTED;
  for (const auto arrival : (*handover)->getVms()) {
    if (is_committed) {
      cluster_.relays.expect(VmId(arrival.getRecord().getId()), arrival.getFollowed());
    }
  }
  const auto request = Message<msg::Conclude>::build([&](auto root) {
    root.setHandover(id);
    root.setVerdict(verdict);
  });
  return cluster_.runtime.ask<msg::VmPage>(request).then(
      [this, handover = *handover](Message<msg::VmPage> page) {
        // The files of one that has left, or has not come.
        for (const auto thing : {handover->getLeaving(), handover->getRepository().getInfo().getId()}) {
          if (is_id(RepositoryKind::kPrefix, view(thing))) {
            return cluster_.backend.repositories.remove_unless_recorded(RepositoryId(thing)).then([page] {
              return page;
            });
          }
        }
        return kj::Promise<Message<msg::VmPage>>(std::move(page));
      });
}

Async<void> Handovers::when_settled(std::string subject) {
  const kj::TimePoint start = cluster_.timer.now();
  while (cluster_.catalog.is_in_handover(subject)) {
    const auto patience =
        cluster_.mirror.is_connected() ? cluster_.deadlines.answer : cluster_.deadlines.peer;
    if (cluster_.timer.now() - start > to_kj(patience)) {
      fail(ErrorCode::UNAVAILABLE, "the hand-over of ", printable(subject), " has no verdict yet; try again");
    }
    co_await cluster_.timer.afterDelay(kLookInterval);
  }
}

}  // namespace ramet
