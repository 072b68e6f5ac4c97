#include "ramet/cluster/moving/inheriting.h"

#include "ramet/actors/node/bucket_work.h"
#include "ramet/cluster/moving/background_release.h"
#include "ramet/storage/catalog/changes/notices.h"

namespace ramet {
namespace {

using storage::Entry;

// Only now is the node asked whether it has them, since one may have come by a hand-over meanwhile.
Async<std::vector<Entry>> become_owner(Moving& moving, std::vector<Entry> entries,
                                       std::map<std::string, std::string> owners) {
  co_await moving.peers.registrar.publish();
  auto answers = kj::heapArrayBuilder<kj::Promise<bool>>(entries.size());
  for (const Entry& entry : entries) {
    const std::string id = entry->getSubject();
    answers.add(moving.backend.catalog.find_tenant(storage::tenant_in(*entry))
                    ? moving.peers.directory.take_over(id, owners.at(id))
                    : kj::Promise<bool>(false));
  }
  auto asking = kj::joinPromises(answers.finish());
  const kj::Array<bool> is_owner = co_await kj::mv(asking);
  std::vector<Entry> owned;
  for (size_t index = 0; index < entries.size(); ++index) {
    if (is_owner[index]) {
      owned.push_back(entries[index]);
    }
  }
  co_return owned;
}

}  // namespace

storage::DamagePolicy damage_policy(const Services& services, bool skips) {
  if (!skips) {
    return storage::refuse_damage;
  }
  return [log = services.log](const Failure& failure) { log->error("abandoned: {}", failure.message); };
}

Async<std::vector<std::string>> rescue_orphans(Moving& moving, Message<peer::Peer::RescueParams> request) {
  Runtime& runtime = moving.backend.runtime;
  storage::Catalog& catalog = moving.backend.catalog;
  if (std::exchange(moving.is_rescuing, true)) {
    fail(ErrorCode::UNAVAILABLE, moving.peers.self(), " is taking over another node's things; try again");
  }
  KJ_DEFER(moving.is_rescuing = false);
  std::vector<Entry> entries;
  std::map<std::string, std::string> owners;
  for (const auto orphan : request->getOrphans()) {
    owners.emplace(entries.emplace_back(orphan.getEntry())->getSubject(), orphan.getOwner());
  }
  const auto pins = make_released_in_background<storage::Pins>(runtime.executor(), catalog);
  auto preparing =
      runtime.in_background("", [&catalog, &bucket = bucket_of(runtime).bucket(), entries, pins,
                                 policy = damage_policy(runtime.services(), request->getSkipsDamaged())] {
        return storage::prepare_rescue(catalog, bucket, entries, policy, *pins);
      });
  entries = co_await kj::mv(preparing);
  entries = co_await become_owner(moving, entries, owners);

  const auto taken = std::make_shared<std::vector<std::string>>();
  auto recording = runtime.commit([entries, taken, pins](storage::Transaction& transaction) {
    for (const Entry& entry : entries) {
      // A notice says that it has been here, and has gone since etcd was asked.
      const std::string id = entry->getSubject();
      if (transaction.find_notice(id) || !transaction.tenant_of(id).empty() ||
          transaction.is_in_handover(id)) {
        continue;
      }
      if (storage::record_rescue(transaction, entry)) {
        taken->push_back(id);
      } else {
        storage::leave_notice(transaction, id, records::Notice::Change::DELETED);
      }
    }
  });
  co_await kj::mv(recording);
  const Message<msg::CheckResources> lifetimes;
  co_await runtime.ask_node(lifetimes);
  co_await moving.peers.registrar.publish();
  co_await await_sent_here(moving, *taken);
  co_return *taken;
}

Async<std::vector<std::string>> await_sent_here(Moving& moving, std::vector<std::string> things) {
  std::vector<std::string> absent;
  auto waits = kj::heapArrayBuilder<kj::Promise<void>>(things.size());
  for (const std::string& id : things) {
    if (moving.backend.catalog.tenant_of(id).empty()) {
      absent.push_back(id);
      waits.add(kj::READY_NOW);
    } else {
      waits.add(when_sent(moving.backend.runtime, id));
    }
  }
  auto waiting = kj::joinPromises(waits.finish());
  co_await kj::mv(waiting);
  // One that has left meanwhile may have done so without an entry.
  for (const std::string& id : things) {
    if (moving.backend.catalog.tenant_of(id).empty() && std::ranges::count(absent, id) == 0) {
      absent.push_back(id);
    }
  }
  co_return absent;
}

Async<std::set<std::string>> await_sent(Moving& moving, std::string node, std::vector<std::string> things) {
  std::set<std::string> absent;
  for (std::span<const std::string> rest = things; !rest.empty();) {
    const auto some = rest.first(std::min(rest.size(), kThingsAtOnce));
    rest = rest.subspan(some.size());
    auto request = moving.peers.members.peer(node).awaitSentRequest();
    fill_texts(request.initThings(some.size()), some);
    const auto response = co_await request.send();
    for (const auto id : response.getAbsent()) {
      absent.emplace(id);
    }
  }
  co_return absent;
}

Async<std::map<std::string, std::string>> owners_of(Moving& moving, std::vector<std::string> things) {
  constexpr size_t kAskedAtOnce = 16;
  std::map<std::string, std::string> owners;
  for (size_t start = 0; start < things.size(); start += kAskedAtOnce) {
    auto answers =
        kj::heapArrayBuilder<kj::Promise<std::string>>(std::min(kAskedAtOnce, things.size() - start));
    while (!answers.isFull()) {
      answers.add(moving.peers.directory.owner(things[start + answers.size()]));
    }
    auto asking = kj::joinPromises(answers.finish());
    const kj::Array<std::string> found = co_await kj::mv(asking);
    for (size_t index = 0; index < found.size(); ++index) {
      owners.emplace(things[start + index], found[index]);
    }
  }
  co_return owners;
}

}  // namespace ramet
