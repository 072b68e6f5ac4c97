#include "ramet/cluster/moving/forgetting.h"

#include "ramet/actors/node/bucket_work.h"
#include "ramet/cluster/moving/inheriting.h"
#include "ramet/storage/bucket/rescue.h"
#include "ramet/storage/catalog/changes/usage.h"

namespace ramet {
namespace {

using Rescued = Message<api::Rescued>;
using Orphan = Message<peer::Orphan>;
using storage::Entry;

constexpr size_t kBytesAtOnce = 2 * kMiB;

// What the bucket knows of one node's things.
struct Estate {
  std::set<std::string> writers;
  storage::Entries things;  // The latest entry of each, from any log.
  storage::Entries tenants;
};

// A thing that has just come to the node may be only in the log of the node that it has left.
Estate read_estate(storage::Bucket& bucket, const std::string& node, const std::set<std::string>& listed,
                   const storage::DamagePolicy& on_damage) {
  Estate estate;
  storage::read_logs(bucket, on_damage, [&](const storage::Log& log) {
    const bool is_own = log.writer.node() == node;
    if (is_own) {
      estate.writers.insert(log.writer.name);
    }
    for (const auto& [subject, entry] : log.entries) {
      if (storage::is_thing(subject) && (is_own || listed.contains(subject))) {
        storage::keep_latest(estate.things, entry);
      } else if (is_own && entry->hasTenant()) {
        estate.tenants.emplace(subject, entry);
      }
    }
  });
  return estate;
}

class Forgetting {
 public:
  Forgetting(Moving& moving, std::string node, api::Admin::Contents contents)
      : moving_(moving),
        peers_(moving.peers),
        runtime_(moving.backend.runtime),
        node_(std::move(node)),
        abandons_(contents == api::Admin::Contents::ABANDON) {}

  Async<std::vector<Rescued>> run() {
    const auto found = peers_.members.all().find(node_);
    const bool is_member = found != peers_.members.all().end();
    member_ = is_member ? found->second : Members::Record();
    if (peers_.members.is_reachable(node_) && !member_->getIsBeingForgotten()) {
      fail(ErrorCode::WRONG_STATE, node_, " is up; drain it and end it first");
    }
    require_whole_directory();
    co_await list_things();
    if (runtime_.services().bucket) {
      co_await survey();
    }
    // After etcd has lost its data, only the bucket knows a node that has not come back.
    if (!is_member && estate_.writers.empty()) {
      peers_.members.require_reachable(node_);
    }
    require_no_loss();
    co_await await_end_of_lease();
    if (!estate_.writers.empty()) {
      co_await fence();
      co_await list_things();
      co_await survey();
      co_await share_out();
      co_await retire();
    }
    const int64_t revision = co_await peers_.directory.remove(node_);
    co_await peers_.publisher.share(revision);
    co_return report();
  }

 private:
  // Until then, a thing without an owner may be on any node, or may be this one's.
  void require_whole_directory() const {
    if (runtime_.services().bucket && peers_.mirror.awaits_any()) {
      fail(ErrorCode::UNAVAILABLE,
           "etcd has lost its data, and the nodes are filling it again; try again in a minute");
    }
  }

  Async<void> list_things() {
    listed_.clear();
    const std::string all;
    Directory::Page page;
    do {
      page = co_await peers_.directory.listings(node_, all, page.next_cursor, api::MAX_PAGE_SIZE);
      for (const Directory::Listing& listing : page.listings) {
        const bool is_ephemeral =
            listing->isVm() && listing->getVm().getPolicy().getPersistence() == api::Persistence::EPHEMERAL;
        listed_.emplace(listing->isVm()         ? listing->getVm().getId()
                        : listing->isSnapshot() ? listing->getSnapshot().getId()
                                                : listing->getRepository().getId(),
                        is_ephemeral);
      }
    } while (!page.next_cursor.empty());
  }

  Async<void> survey() {
    std::set<std::string> ids;
    std::ranges::transform(listed_, std::inserter(ids, ids.end()),
                           [](const auto& each) { return each.first; });
    auto reading = runtime_.in_background("", [&bucket = bucket_of(runtime_), node = node_, ids,
                                               policy = damage_policy(runtime_.services(), abandons_)] {
      storage::require_active(bucket.check_fate());
      return read_estate(bucket.bucket(), node, ids, policy);
    });
    estate_ = co_await kj::mv(reading);
    if (member_->getBucketWriter().size() > 0) {
      estate_.writers.insert(member_->getBucketWriter());
    }
  }

  // An ephemeral VM is never sent, and is lost with its node.
  void require_no_loss() const {
    const auto is_lost = [this](const auto& each) {
      return estate_.writers.empty() || (!each.second && !estate_.things.contains(each.first));
    };
    const auto first = std::ranges::find_if(listed_, is_lost);
    if (first == listed_.end() || abandons_ || member_->getIsBeingForgotten()) {
      return;
    }
    fail(ErrorCode::WRONG_STATE, node_, " still has VMs, snapshots or repositories",
         estate_.writers.empty()
             ? ""
             : concat(" of which the bucket has no copy (", std::ranges::count_if(listed_, is_lost),
                      ", such as ", first->first, ")"),
         "; bring it back and drain it, or abandon them");
  }

  // One that is only cut off from this node has a lease that never ends.
  Async<void> await_end_of_lease() {
    kj::Timer& timer = moving_.backend.timer;
    const kj::TimePoint deadline = timer.now() + to_kj(4 * moving_.backend.deadlines.peer);
    while (peers_.members.has_lease(node_)) {
      if (timer.now() >= deadline) {
        fail(ErrorCode::WRONG_STATE, node_, " still reaches etcd; end it first");
      }
      auto waiting = peers_.mirror.when_changed().exclusiveJoin(timer.atTime(deadline));
      co_await kj::mv(waiting);
    }
  }

  kj::Promise<void> for_each_writer(void (*step)(storage::Bucket&, const std::string&)) {
    return runtime_.in_background("",
                                  [&bucket = bucket_of(runtime_).bucket(), writers = estate_.writers, step] {
                                    for (const std::string& writer : writers) {
                                      step(bucket, writer);
                                    }
                                  });
  }

  Async<void> fence() {
    const bool has_begun = co_await peers_.directory.begin_to_forget(node_);
    if (!has_begun) {
      fail(ErrorCode::WRONG_STATE, node_, " reaches etcd again; end it first");
    }
    co_await for_each_writer(storage::fence);
    const auto term = std::max<std::chrono::seconds>(moving_.backend.deadlines.standing(),
                                                     std::chrono::seconds(member_->getStandingSeconds()));
    co_await moving_.backend.timer.afterDelay(to_kj(storage::Standing::time_to_stop(term)));
  }

  [[nodiscard]] bool is_other_member(const std::string& node) const {
    return node != node_ && peers_.members.all().contains(node);
  }

  // Without an owner, it has been deleted, unless etcd never heard of it or has lost its data.
  [[nodiscard]] bool was_deleted(const Entry& entry, const std::string& owner) const {
    return owner.empty() &&
           (entry->getHasDeparted() || (member_->getAddress().size() > 0 && !entry->getIsUnlisted()));
  }

  Async<void> share_out() {
    std::vector<std::string> ids;
    std::ranges::transform(estate_.things, std::back_inserter(ids),
                           [](const auto& each) { return each.first; });
    const std::map<std::string, std::string> owners = co_await owners_of(moving_, ids);

    require_whole_directory();
    const std::vector<std::string> heirs = moving_.placement.candidates();
    std::map<std::string, std::vector<std::string>> shares;  // By node.
    for (const auto& [id, owner] : owners) {
      const Entry& entry = estate_.things.at(id);
      // The VMs of a fork tree stay together, since they share their layers.
      const std::string_view family = entry->hasVm() ? view(entry->getVm().getRecord().getTree()) : id;
      if (is_other_member(owner)) {
        shares[owner].push_back(id);
      } else if (!was_deleted(entry, owner)) {
        shares[heirs[storage::checksum(bytes_of(family)) % heirs.size()]].push_back(id);
      }
    }
    std::string down;
    for (const auto& share : shares) {
      if (peers_.members.is_reachable(share.first)) {
        co_await give(share.first, share.second, owners);
      } else {
        down = concat("its log has a copy of ", share.second.front(), ", which has moved to ", share.first);
      }
    }
    if (!down.empty()) {
      fail(ErrorCode::UNAVAILABLE, node_, " is not forgotten yet, since ", down,
           "; bring that node back or forget it, and then run this again");
    }
  }

  // A node that is the owner may have got the thing by a hand-over, or may have failed while it took it over.
  Async<void> give(std::string heir, std::vector<std::string> ids,
                   const std::map<std::string, std::string>& owners) {
    const std::set<std::string> absent = co_await await_sent(moving_, heir, ids);
    for (auto next = absent.begin(); next != absent.end();) {
      std::vector<Orphan> orphans;
      for (size_t bytes = 0; next != absent.end() && orphans.size() < kThingsAtOnce && bytes < kBytesAtOnce;
           ++next) {
        orphans.push_back(Orphan::build([&](auto root) {
          root.setEntry(*estate_.things.at(*next));
          root.setOwner(owners.at(*next));
        }));
        bytes += orphans.back().bytes().size();
      }
      auto request = peers_.members.peer(heir).rescueRequest();
      fill_structs(request.initOrphans(orphans.size()), orphans);
      request.setSkipsDamaged(abandons_);
      const auto response = co_await request.send();
      for (const auto id : response.getTaken()) {
        heirs_.emplace(id, heir);
      }
    }
  }

  Async<void> retire() {
    co_await require_all_given();
    co_await for_each_writer(storage::retire);
    // In this order, a failure is to the tenants' benefit.
    auto inheriting = runtime_.commit([tenants = estate_.tenants](storage::Transaction& transaction) {
      for (const auto& each : tenants) {
        if (const std::string_view name = view(each.second->getTenant().getName());
            transaction.find_tenant(name)) {
          storage::add_to_meter(transaction, name, each.second->getMeter());
        }
      }
      storage::change_attachment(transaction, [](auto root) { root.setNeedsSweep(true); });
    });
    co_await kj::mv(inheriting);
    peers_.tasks.add(when_all_sent(runtime_, false));
  }

  // Another call may be at work on the same node, and the log must stay until all heirs have sent theirs.
  Async<void> require_all_given() {
    std::vector<std::string> rest;
    for (const auto& each : estate_.things) {
      if (!heirs_.contains(each.first)) {
        rest.push_back(each.first);
      }
    }
    const std::map<std::string, std::string> owners = co_await owners_of(moving_, rest);
    std::map<std::string, std::vector<std::string>> by_owner;
    for (const auto& [id, owner] : owners) {
      if (is_other_member(owner)) {
        by_owner[owner].push_back(id);
      } else if (!abandons_ && !owner.empty() &&
                 moving_.backend.catalog.find_tenant(storage::tenant_in(*estate_.things.at(id)))) {
        fail(ErrorCode::UNAVAILABLE, "no node has taken ", id, " over yet; run this again");
      }
    }
    for (const auto& share : by_owner) {
      const std::set<std::string> absent = co_await await_sent(moving_, share.first, share.second);
      if (!absent.empty() && !abandons_) {
        fail(ErrorCode::UNAVAILABLE, *absent.begin(), " is still on its way to ", share.first,
             "; run this again");
      }
    }
  }

  [[nodiscard]] std::vector<Rescued> report() const {
    std::map<std::string, std::string> nodes = heirs_;
    for (const auto& each : listed_) {
      nodes[each.first];
    }
    std::vector<Rescued> things;
    for (const auto& each : nodes) {
      const Entry entry = each.second.empty() ? Entry() : estate_.things.at(each.first);
      things.push_back(Rescued::build([&](auto root) {
        root.setId(each.first);
        root.setNode(each.second);
        root.setStateUnixNanos(entry->getStateUnixNanos());
        root.setWasRunning(entry->getWasRunning());
      }));
    }
    std::ranges::stable_sort(things, {}, [](const Rescued& each) {
      return std::pair(each->getNode().size() > 0, !each->getWasRunning());
    });
    return things;
  }

  Moving& moving_;
  Peers& peers_;
  Runtime& runtime_;
  std::string node_;
  bool abandons_;
  Members::Record member_;
  std::map<std::string, bool> listed_;  // What etcd says that the node has, and whether each is ephemeral.
  Estate estate_;
  std::map<std::string, std::string> heirs_;  // By thing.
};

}  // namespace

Async<std::vector<Rescued>> forget_node(Moving& moving, std::string node, api::Admin::Contents contents) {
  Forgetting forgetting(moving, node, contents);
  co_return co_await forgetting.run();
}

}  // namespace ramet
