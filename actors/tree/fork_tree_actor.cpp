#include "ramet/actors/tree/fork_tree_actor.h"

#include <deque>

#include "ramet/actors/rules/queries.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/actors/snapshot/snapshot_actor.h"
#include "ramet/actors/vm/vm_records.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/vms.h"

namespace ramet {
namespace {

using storage::Durability;
using storage::Transaction;

// A waiting keeper holds on to the old pages of its VM. Beyond this many the oldest is let go, which loses
// nothing: a later snapshot is then compared with an older one.
constexpr size_t kMaxWaitingKeepers = 2;

class ForkTree : public ActorState<ForkTreeActor> {
 public:
  ForkTree(ForkTreeActor::pointer self, Context context, TreeId id)
      : ActorState(self, std::move(context)), id_(std::move(id)) {}

  Task<records::IdempotentResult> handle(Message<msg::AddMembers> request) {
    const SnapshotId snapshot(request->getSnapshot());
    const SnapshotActor actor = snapshot_actor(context(), snapshot);
    const auto growing = add_members(actor, request);
    const auto failure = co_await growing.failure();
    if (const bool has_keeper = !catalog().snapshot(snapshot)->getDurable(); has_keeper && failure) {
      release_keepers({snapshot});
    } else if (has_keeper) {
      persist_later(snapshot, actor);
    }
    co_return co_await growing;
  }

  Task<Done> handle(Message<msg::Settle> /*request*/) {
    if (const auto writing = writing_) {
      co_await *writing;
    }
    co_return {};
  }

 private:
  Task<msg::StartedVms> start_members(SnapshotActor snapshot, Message<msg::AddMembers> request) {
    if (request->hasReady()) {
      co_return Message<msg::StartedVms>::build(
          [&](auto root) { root.initVms(1).setWithCaveats(0, request->getReady()); });
    }
    const auto start_vms = Message<msg::StartVms>::build([&](auto root) {
      root.setVms(request->getVms());
      root.setEgress(request->getTraits().getPolicy().getEgress());
    });
    const auto starting = ask<msg::StartedVms>(snapshot, start_vms);
    co_return co_await starting;
  }

  Task<records::IdempotentResult> add_members(SnapshotActor snapshot, Message<msg::AddMembers> request) {
    const auto starting = start_members(snapshot, request);
    const auto started_vms = co_await starting;
    try {
      co_return record_members(*request, *started_vms);
    } catch (...) {
      for (const auto launched : started_vms->getVms()) {
        abandon(launched);
      }
      throw;
    }
  }

  // One synced batch makes them all visible.
  Message<records::IdempotentResult> record_members(msg::AddMembers::Reader request,
                                                    msg::StartedVms::Reader started_vms) {
    const storage::Manifest manifest = catalog().snapshot(SnapshotId(request.getSnapshot()));
    std::vector<storage::VmRecord> members;
    for (const auto launched : started_vms.getVms()) {
      members.push_back(new_record(request, *manifest, launched));
    }
    std::sort(members.begin(), members.end(),
              [](const auto& left, const auto& right) { return left->getId() < right->getId(); });

    for (unsigned index = 0; index < request.getNames().size(); ++index) {
      members.at(index) = members.at(index).with([&](auto root) { root.setName(request.getNames()[index]); });
    }

    std::vector<Message<api::VmInfo>> infos;
    infos.reserve(members.size());
    for (const auto& member : members) {
      infos.push_back(describe_new_vm(*member, catalog().node_id(), members.size()));
    }
    auto result = Message<records::IdempotentResult>(request.getResult()).with([&](auto root) {
      fill_structs(root.initVms(infos.size()), infos);
    });
    catalog().files().sync();
    commit(Durability::kSynced, [&](Transaction& transaction) {
      // A grant that was revoked during the fork must not live on in it.
      const auto traits = request.getTraits();
      const auto parent = traits.hasParent() ? transaction.find_vm(VmId(traits.getParent())) : std::nullopt;
      for (auto& member : members) {
        if (parent && traits.hasGrants()) {
          member = member.with([&](auto root) { root.setGrants((*parent)->getGrants()); });
        }
        storage::add_vm(transaction, member, std::chrono::nanoseconds(result->getPauseNanos()));
      }
      storage::put_result(transaction, result, unix_nanos_now());
    });
    return result;
  }

  [[nodiscard]] storage::VmRecord new_record(msg::AddMembers::Reader request,
                                             records::Snapshot::Reader manifest,
                                             msg::Launched::Reader launched) const {
    return storage::VmRecord(request.getTraits()).with([&](auto vm) {
      vm.setId(launched.getVm());
      vm.setState(api::VmState::RUNNING);
      vm.setTree(id_.str());
      vm.setSize(manifest.getSize());
      vm.setGuest(manifest.getGuest());
      if (const uint16_t port = request.getTraits().getGuest().getDevPort(); port != 0) {
        vm.getGuest().setDevPort(port);
      }
      if (request.getTraits().getGuest().getSecrets() == records::Secrets::SOME) {
        vm.getGuest().setSecrets(records::Secrets::SOME);
      }
      vm.setCreatedUnixNanos(unix_nanos_now());
      vm.setSnapshot(manifest.getId());
      vm.setDisk(manifest.getDisk());
      set_vmm(vm, launched);
      begin_lifetime(vm);
    });
  }

  void persist_later(const SnapshotId& snapshot, const SnapshotActor& actor) {
    waiting_.emplace_back(snapshot, actor);
    if (waiting_.size() > kMaxWaitingKeepers) {
      release_keepers({waiting_.front().first});
      waiting_.pop_front();
    }
    if (!is_under_way(writing_)) {
      writing_ = persist_waiting();
    }
  }

  Task<Done> persist_waiting() {
    while (!waiting_.empty()) {
      const auto next = waiting_.front();
      waiting_.pop_front();
      const auto persisting = ask(next.second, Message<msg::Persist>());
      const auto failure = co_await persisting.failure();
      if (failure && catalog().find_snapshot(next.first)) {
        log().warn("snapshot {} was not written; its VMs run on: {}", next.first.str(), failure->message);
      }
    }
    co_return {};
  }

  TreeId id_;
  std::deque<std::pair<SnapshotId, SnapshotActor>> waiting_;
  std::optional<Task<Done>> writing_;
};

}  // namespace

ForkTreeActor tree_actor(const Context& context, const TreeId& id) {
  return context.find_or_spawn<ForkTreeActor, ForkTree>("fork tree", id.str(), id);
}

}  // namespace ramet
