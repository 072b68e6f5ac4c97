#include "ramet/cluster/peers/directory.h"

#include <algorithm>

#include "ramet/cluster/peers/etcd_keys.h"
#include "ramet/schema/peer.capnp.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet {
namespace {

namespace shared_keys = storage::shared_keys;
using Test = Etcd::Test;

// A claim needs to last only until its thing is recorded and registered.
constexpr std::chrono::seconds kClaimLifetime{60};

// Each takes up to four operations.
constexpr size_t kListingsRemovedAtOnce = Etcd::kMaxOperations / 4;

// Each takes two tests.
constexpr size_t kNamesClaimedAtOnce = Etcd::kMaxOperations / 2;

std::span<const std::string> take_batch(std::span<const std::string>& names) {
  const auto batch = names.first(std::min(names.size(), kNamesClaimedAtOnce));
  names = names.subspan(batch.size());
  return batch;
}

Directory::Listing listing_in(const Etcd::Entry& entry) {
  return storage::decode<records::Listing>(entry.key, entry.value.value_or(""));
}

template <typename Info>
void erase_name(std::string_view kind, Info info, std::vector<Etcd::Operation>& operations) {
  const std::string key =
      etcd_keys::shared(shared_keys::name(kind, view(info.getTenant()), view(info.getName())));
  operations.push_back(Etcd::Operation::erase(key).only_if(Test::value_is(key, info.getId())));
}

Etcd::Transaction erase_listings(const std::string& node, const std::vector<Etcd::Entry>& entries) {
  Etcd::Transaction transaction;
  for (const Etcd::Entry& entry : entries) {
    const std::string id = entry.key.substr(etcd_keys::held(node).size());
    transaction.then.push_back(Etcd::Operation::erase(entry.key));
    transaction.then.push_back(
        Etcd::Operation::erase(etcd_keys::owner(id)).only_if(Test::value_is(etcd_keys::owner(id), node)));
    if (const Directory::Listing listing = listing_in(entry); listing->isSnapshot()) {
      erase_name(SnapshotKind::kPrefix, listing->getSnapshot(), transaction.then);
    } else if (listing->isVm()) {
      if (listing->getVm().getName().size() > 0) {
        erase_name(VmKind::kPrefix, listing->getVm(), transaction.then);
      }
    } else if (listing->isRepository()) {
      erase_name(RepositoryKind::kPrefix, listing->getRepository(), transaction.then);
      transaction.then.push_back(Etcd::Operation::erase(etcd_keys::shared(shared_keys::repository(id))));
    }
  }
  return transaction;
}

}  // namespace

kj::Promise<std::string> Directory::owner(const std::string& thing) {
  mirror_.require_etcd();
  return etcd_.get(etcd_keys::owner(thing)).then([](const std::optional<Etcd::Entry>& entry) {
    return entry ? entry->value.value_or("") : "";
  });
}

kj::Promise<std::optional<Directory::Listing>> Directory::listing(const std::string& node,
                                                                  const std::string& thing) {
  return etcd_.get(etcd_keys::held(node, thing)).then([](const std::optional<Etcd::Entry>& entry) {
    return entry ? std::optional(listing_in(*entry)) : std::nullopt;
  });
}

Async<Directory::Page> Directory::listings(std::string node, std::string kind, std::string cursor,
                                           size_t limit) {
  mirror_.require_etcd();
  auto reading =
      etcd_.range(etcd_keys::held(node, kind), cursor.empty() ? "" : cursor.substr(kind.size()), limit);
  const Etcd::Answer answer = co_await kj::mv(reading);
  Page page;
  std::ranges::transform(answer.entries, std::back_inserter(page.listings), listing_in);
  if (answer.succeeded) {
    page.next_cursor = answer.entries.back().key.substr(etcd_keys::held(node).size());
  }
  co_return page;
}

Async<void> Directory::claim_names(std::string kind, std::string tenant, std::vector<std::string> names) {
  mirror_.require_etcd();
  const int64_t lease = co_await etcd_.grant_lease(kClaimLifetime);
  for (std::span<const std::string> rest = names; !rest.empty();) {
    const auto batch = take_batch(rest);
    Etcd::Transaction transaction;
    for (const std::string& name : batch) {
      transaction.tests.push_back(Test::absent(etcd_keys::shared(shared_keys::name(kind, tenant, name))));
      transaction.tests.push_back(Test::absent(etcd_keys::name_claim(kind, tenant, name)));
      transaction.then.push_back(
          Etcd::Operation::put(etcd_keys::name_claim(kind, tenant, name), node_, lease));
    }
    const Etcd::Answer answer = co_await etcd_.run(transaction);
    // One by one, it shows which is taken, and by whom.
    for (size_t index = 0; !answer.succeeded && index < batch.size(); ++index) {
      co_await claim_name(kind, tenant, batch[index], lease);
    }
  }
}

Async<void> Directory::release_names(std::string kind, std::string tenant, std::vector<std::string> names) {
  mirror_.require_etcd();
  for (std::span<const std::string> rest = names; !rest.empty();) {
    Etcd::Transaction transaction;
    for (const std::string& name : take_batch(rest)) {
      const std::string claim = etcd_keys::name_claim(kind, tenant, name);
      transaction.then.push_back(Etcd::Operation::erase(claim).only_if(Test::value_is(claim, node_)));
    }
    co_await etcd_.run(transaction);
  }
}

Async<void> Directory::claim_name(std::string kind, std::string tenant, std::string name, int64_t lease) {
  const std::string key = etcd_keys::shared(shared_keys::name(kind, tenant, name));
  const std::string claim = etcd_keys::name_claim(kind, tenant, name);
  Etcd::Transaction transaction;
  transaction.tests.push_back(Test::absent(key));
  transaction.tests.push_back(Test::absent(claim));
  transaction.then.push_back(Etcd::Operation::put(claim, node_, lease));
  transaction.otherwise.push_back(Etcd::Operation::get(key));
  transaction.otherwise.push_back(Etcd::Operation::get(claim));
  const Etcd::Answer answer = co_await etcd_.run(transaction);
  // Among its own requests, a node's catalog decides.
  if (answer.succeeded || answer.entries.at(0).value == node_) {
    co_return;
  }
  if (answer.entries.at(0).key == claim) {
    fail(ErrorCode::UNAVAILABLE, "another request has claimed the name '", printable(name),
         "'; if that has failed, it is free in a minute");
  }
  fail(ErrorCode::ALREADY_EXISTS, "the name '", printable(name), "' is taken already");
}

Async<int64_t> Directory::set_standing(std::string node, Standing standing) {
  mirror_.require_etcd();
  const std::string key = etcd_keys::shared(shared_keys::kMembers, node);
  for (;;) {
    const std::optional<Etcd::Entry> before = co_await etcd_.get(key);
    if (!before) {
      fail(ErrorCode::NOT_FOUND, "there is no node '", printable(node), "'");
    }
    const auto old = storage::decode<peer::Member>(key, before->value.value_or(""));
    if ((standing == Standing::kDrained || standing == Standing::kStillDraining) && !old->getDraining()) {
      fail(ErrorCode::WRONG_STATE, "the drain was undone");
    }
    const auto member = old.with([&](auto root) { root.setDraining(standing != Standing::kServing); });
    const std::string drained = etcd_keys::shared(shared_keys::kDrained, node);
    Etcd::Transaction transaction;
    transaction.tests.push_back(Test::revision_is(key, before->revision));
    transaction.then.push_back(Etcd::Operation::put(key, storage::encode(member)));
    transaction.then.push_back(standing == Standing::kDrained ? Etcd::Operation::put(drained, "")
                                                              : Etcd::Operation::erase(drained));
    const Etcd::Answer answer = co_await etcd_.run(transaction);
    if (answer.succeeded) {
      co_return answer.revision;
    }
  }
}

Async<bool> Directory::begin_to_forget(std::string node) {
  mirror_.require_etcd();
  const std::string key = etcd_keys::shared(shared_keys::kMembers, node);
  const std::optional<Etcd::Entry> before = co_await etcd_.get(key);
  const auto old =
      before ? storage::decode<peer::Member>(key, before->value.value_or("")) : Message<peer::Member>();
  const auto member = old.with([&](auto root) {
    root.setId(node);
    root.setIsBeingForgotten(true);
  });
  Etcd::Transaction transaction;
  transaction.tests.push_back(Test::revision_is(key, before ? before->revision : 0));
  transaction.tests.push_back(Test::absent(etcd_keys::shared(shared_keys::kAlive, node)));
  transaction.then.push_back(Etcd::Operation::put(key, storage::encode(member)));
  const Etcd::Answer answer = co_await etcd_.run(transaction);
  co_return answer.succeeded;
}

kj::Promise<bool> Directory::take_over(const std::string& thing, const std::string& owner) {
  mirror_.require_etcd();
  const std::string key = etcd_keys::owner(thing);
  Etcd::Transaction transaction{{owner.empty() ? Test::absent(key) : Test::value_is(key, owner)},
                                {Etcd::Operation::put(key, node_)}};
  if (!owner.empty() && owner != node_) {
    transaction.then.push_back(Etcd::Operation::erase(etcd_keys::held(owner, thing)));
  }
  return etcd_.run(transaction).then([](const Etcd::Answer& answer) { return answer.succeeded; });
}

Async<int64_t> Directory::remove(std::string node) {
  mirror_.require_etcd();
  const std::string prefix = etcd_keys::held(node);
  const std::string beginning;
  for (Etcd::Answer page{true, 0, {}}; page.succeeded;) {
    page = co_await etcd_.range(prefix, beginning, kListingsRemovedAtOnce);
    auto erasing = etcd_.run(erase_listings(node, page.entries));
    co_await kj::mv(erasing);
  }
  // The verdicts that it has yet to carry out stay, for the day that it returns.
  Etcd::Transaction transaction;
  transaction.then.push_back(Etcd::Operation::erase(etcd_keys::shared(shared_keys::kMembers, node)));
  transaction.then.push_back(Etcd::Operation::erase(etcd_keys::shared(shared_keys::kDrained, node)));
  transaction.then.push_back(Etcd::Operation::put(etcd_keys::shared(shared_keys::kTick), ""));
  const Etcd::Answer answer = co_await etcd_.run(transaction);
  co_return answer.revision;
}

kj::Promise<void> EtcdLedger::open(const std::string& id) {
  return done(etcd_.run({{}, {Etcd::Operation::put(etcd_keys::open(id), "", mirror_.lease())}}));
}

kj::Promise<bool> EtcdLedger::is_open(const std::string& id) {
  mirror_.require_etcd();
  return etcd_.get(etcd_keys::open(id)).then([](const std::optional<Etcd::Entry>& entry) {
    return entry.has_value();
  });
}

kj::Promise<bool> EtcdLedger::commit(const Handover& handover) {
  Etcd::Transaction transaction{{Test::present(etcd_keys::open(handover.id))},
                                {Etcd::Operation::erase(etcd_keys::open(handover.id))}};
  for (const std::string& node : handover.nodes) {
    transaction.then.push_back(Etcd::Operation::put(etcd_keys::committed(node, handover.id), ""));
  }
  if (const std::string& thing = handover.thing; !thing.empty()) {
    const std::string& source = handover.nodes.front();
    const std::string& target = handover.nodes.back();
    transaction.tests.push_back(Test::value_is(etcd_keys::owner(thing), source));
    transaction.then.insert(transaction.then.end(),
                            {Etcd::Operation::put(etcd_keys::owner(thing), target),
                             Etcd::Operation::put(etcd_keys::held(target, thing), handover.listing),
                             Etcd::Operation::erase(etcd_keys::held(source, thing))});
  }
  return etcd_.run(transaction).then([](const Etcd::Answer& answer) { return answer.succeeded; });
}

kj::Promise<Verdict> EtcdLedger::close(const std::string& id, const std::string& node) {
  return etcd_
      .run({{},
            {Etcd::Operation::erase(etcd_keys::open(id)),
             Etcd::Operation::get(etcd_keys::committed(node, id))}})
      .then([](const Etcd::Answer& answer) {
        return answer.entries.empty() ? Verdict::ABORTED : Verdict::COMMITTED;
      });
}

kj::Promise<void> EtcdLedger::forget(const std::string& id, const std::string& node) {
  return done(etcd_.run({{},
                         {Etcd::Operation::erase(etcd_keys::open(id)),
                          Etcd::Operation::erase(etcd_keys::committed(node, id))}}));
}

}  // namespace ramet
