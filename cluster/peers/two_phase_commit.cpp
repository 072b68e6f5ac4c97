#include "ramet/cluster/peers/two_phase_commit.h"

#include <algorithm>

namespace ramet {
namespace {

Async<void> prepare_all(Ledger& ledger, const Handover& handover, const std::vector<Party>& parties) {
  // If a node could prepare before this, it might take "not open" for "aborted", and be wrong.
  co_await ledger.open(handover.id);
  co_await parties.front().prepare();
  auto others = kj::heapArrayBuilder<kj::Promise<void>>(parties.size() - 1);
  for (size_t index = 1; index < parties.size(); ++index) {
    others.add(kj::evalNow(parties[index].prepare));
  }
  auto preparing = kj::joinPromises(others.finish());
  co_await kj::mv(preparing);
}

// A commit that gets no answer leaves all in doubt until etcd is back, so first a question shows that it is
// there.
Async<void> require_open(Ledger& ledger, const Handover& handover) {
  const bool is_open = co_await ledger.is_open(handover.id);
  if (!is_open) {
    fail(ErrorCode::UNAVAILABLE, "a node has given the hand-over up; try again");
  }
}

kj::Promise<void> tell_all(const std::vector<Party>& parties, std::optional<Verdict> verdict) {
  auto told = kj::heapArrayBuilder<kj::Promise<void>>(parties.size());
  // A VM that is to run on a target is waiting.
  std::for_each(parties.rbegin(), parties.rend(), [&](const Party& party) {
    told.add(kj::evalNow([&] { return party.tell(verdict); }).catch_([](kj::Exception&& /*it_will_ask*/) {}));
  });
  return kj::joinPromises(told.finish());
}

}  // namespace

Async<void> hand_over(Ledger& ledger, Handover handover, std::vector<Party> parties,
                      std::function<kj::Promise<void>()> approve) {
  // Only the source commits, so until it has tried to, it can abort without the ledger.
  std::optional<Verdict> verdict = Verdict::ABORTED;
  Failure failure{ErrorCode::UNAVAILABLE, "etcd has refused the hand-over; try again"};
  try {
    co_await prepare_all(ledger, handover, parties);
    if (approve) {
      co_await approve();
    }
    co_await require_open(ledger, handover);
    verdict.reset();
    const bool is_committed = co_await ledger.commit(handover);
    verdict = is_committed ? Verdict::COMMITTED : Verdict::ABORTED;
  } catch (...) {
    failure = current_failure();
  }
  co_await tell_all(parties, verdict);
  if (!verdict) {
    fail(ErrorCode::UNAVAILABLE, "the outcome will show when etcd is back: ", failure.message);
  }
  if (verdict == Verdict::ABORTED) {
    fail(failure.code, failure.message);
  }
}

Async<void> settle(Ledger& ledger, std::string id, Site site, std::optional<Verdict> verdict) {
  for (bool is_carried_out = false;;) {
    try {
      if (!verdict) {
        verdict = co_await ledger.close(id, site.node);
      }
      if (!is_carried_out) {
        co_await site.carry_out(*verdict);
        is_carried_out = true;
      }
      co_await ledger.forget(id, site.node);
      co_return;
    } catch (const kj::Exception&) {
      // Each step may be repeated.
    }
    co_await site.pause();
  }
}

}  // namespace ramet
