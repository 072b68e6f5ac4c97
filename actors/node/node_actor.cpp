#include "ramet/actors/node/node_actor.h"

#include <deque>

#include "ramet/actors/node/handover_verdicts.h"
#include "ramet/actors/node/vm_factory.h"

namespace ramet {
namespace {

using storage::Durability;
using storage::Transaction;

constexpr size_t kMaxSuspensionsAtOnce = 8;

// Other guests may use up the room that was made for a VM, before it has started.
constexpr unsigned kMaxReliefsPerStart = 8;

class Node : public ActorState<NodeActor> {
 public:
  Node(NodeActor::pointer self, const Context& context)
      : ActorState(self, context),
        vms_(self, context),
        monitor_(self, context, vms_),
        factory_(self, context, vms_, monitor_),
        verdicts_(self, context, vms_) {}

  Task<msg::Done> recover(Message<msg::Recover> /*request*/) {
    commit(Durability::kSynced, [&](Transaction& transaction) {
      transaction.unpin_all();
      std::set<std::string> editions;
      for (const StoredGuest& guest : services().guests) {
        guest.pin(transaction, catalog().files());
        editions.insert(guest.edition());
      }
      transaction.delete_templates_except(editions);
    });
    catalog().remove_unreferenced_files();
    co_await order<msg::Done>(Message<msg::Sweep>());

    std::vector<Task<msg::Done>> adoptions;
    catalog().for_each_vm([&](const storage::VmRecord& record) {
      const VmId id(record->getId());
      if (storage::has_vmm(*record) || record->getState() == api::VmState::STARTING || record->getBuilds() ||
          (storage::has_unfinished_move(*record) && !catalog().is_in_handover(id.str()))) {
        adoptions.push_back(adopt(id));
      } else if (record->getPolicy().getPersistence() == api::Persistence::EPHEMERAL) {
        vms_.attend(id);
      }
    });
    for (const auto& adoption : adoptions) {
      co_await adoption;
    }
    monitor_.keep_watching();
    co_return {};
  }

  Task<records::IdempotentResult> create(Message<msg::Create> request) {
    return creations_.track(factory_.create(request));
  }
  Task<records::IdempotentResult> fork(Message<msg::Fork> request) {
    return creations_.track(factory_.fork(request));
  }
  Task<records::IdempotentResult> import_archive(Message<msg::Import> request) {
    return creations_.track(factory_.import_archive(request));
  }

  Task<records::IdempotentResult> take_snapshot(Message<msg::TakeSnapshot> request) {
    return creations_.track(factory_.take_snapshot(request));
  }

  Task<msg::Done> cache_step(Message<msg::CacheStep> request) {
    return creations_.track(factory_.cache_step(request));
  }

  Task<msg::Done> delete_snapshot(Message<msg::DeleteSnapshot> request) {
    const SnapshotId id(request->getSnapshot());
    commit(Durability::kSynced, [&](Transaction& transaction) { transaction.unpublish(id); });
    log().info("{} deleted", id.str());
    co_return {};
  }

  Task<msg::Done> make_space(Message<msg::MakeSpace> request) {
    return monitor_.make_space(request->getTenant());
  }

  template <typename Reply, typename Request>
  Task<Reply> pass_on(Message<Request> request) {
    KJ_DEFER(monitor_.keep_watching());
    co_return co_await vms_.tell<Reply>(request);
  }

  // For a request that is safe to repeat. A VM that exists is not refused for as long as others can make
  // room.
  template <typename Request>
  Task<api::VmInfo> pass_on_with_room(Message<Request> request) {
    for (unsigned reliefs = 0;; ++reliefs) {
      const auto asking = pass_on<api::VmInfo>(request);
      const auto failure = co_await asking.failure();
      if (!failure || failure->code != ErrorCode::NO_CAPACITY || reliefs == kMaxReliefsPerStart ||
          !monitor_.lacks_memory()) {
        co_return co_await asking;
      }
      const auto relieving = monitor_.make_room();
      if (co_await relieving.failure()) {
        co_return co_await asking;
      }
    }
  }

  // A fork's own snapshot is written first, or its migration would not know what it shares.
  Task<msg::Done> begin_move(Message<msg::BeginMove> request) {
    const auto settling = factory_.settle(TreeId(catalog().vm(VmId(request->getVm()))->getTree()));
    co_await settling;
    co_return co_await pass_on<msg::Done>(request);
  }

  Task<msg::VmPage> conclude(Message<msg::Conclude> request) {
    KJ_DEFER(monitor_.keep_watching());
    co_return co_await verdicts_.conclude(request);
  }

  Task<msg::Holdings> holdings(Message<msg::CountHoldings> request) {
    co_return factory_.holdings(request->getTenant());
  }

  Task<msg::Done> await_key(Message<msg::AwaitKey> request) { return factory_.await_key(request); }

  Task<api::NodeInfo> describe_node(Message<msg::DescribeNode> /*request*/) {
    const HostMemory host = read_host_memory();
    const Admission& admission = services().admission;
    co_return Message<api::NodeInfo>::build([&](auto info) {
      info.setId(catalog().node_id());
      info.setVersion(RAMET_VERSION);
      info.setConsoleUrl(services().settings.console_url);
      info.setHost(services().settings.host_kind);
      info.setRunningVms(admission.vm_count());
      info.setCommittedMemoryBytes(admission.committed_bytes());
      info.setMemoryLimitBytes(admission.limit_bytes(host));
      info.setAvailableMemoryBytes(host.available_bytes);
      info.setPendingSnapshots(factory_.unsettled_forks());
      info.setStoredBytes(services().stored_bytes());
      info.setQuotaBytes(services().settings.quota_bytes);
      info.setTidying(services().merging);
      info.setFreeDiskBytes(services().disk.free_bytes());
      info.setDiskFloorBytes(services().disk.floor_bytes());
      info.setCacheBytes(catalog().cache_bytes());
      services().confinement.describe(info);
    });
  }

  Task<msg::Done> suspend_all(Message<msg::SuspendAll> /*request*/) {
    if (!is_under_way(closing_)) {
      closing_ = close();
    }
    return *closing_;
  }

 private:
  Task<msg::Done> adopt(VmId id) {
    const auto adopting = vms_.tell<msg::Done>(naming<msg::Adopt>(id));
    if (const auto failure = co_await adopting.failure()) {
      log().warn("{}: {}", id.str(), failure->message);
    }
    if (const auto record = catalog().find_vm(id); record && storage::has_unfinished_move(**record)) {
      co_await verdicts_.end_move(id);
    }
    co_return {};
  }

  Task<msg::Done> close() {
    services().admission.set_closed(true);
    // A new VM has its reservation before it has a record.
    co_await creations_.drain();
    const std::vector<VmId> reserved = services().admission.vms();
    std::deque<VmId> running(reserved.begin(), reserved.end());
    std::vector<Task<msg::Done>> workers;
    while (workers.size() < kMaxSuspensionsAtOnce) {
      workers.push_back(suspend_next(running));
    }
    for (const auto& worker : workers) {
      if (co_await worker.failure()) {
        services().admission.set_closed(false);
        monitor_.recall_displaced();
      }
    }
    for (const auto& worker : workers) {
      co_await worker;
    }
    co_return {};
  }

  Task<msg::Done> suspend_next(std::deque<VmId>& running) {
    while (!running.empty()) {
      const VmId id = running.front();
      running.pop_front();
      const auto request =
          naming<msg::Suspend>(id).with([](auto root) { root.setCause(api::Cause::NODE_SHUT_DOWN); });
      const auto suspending = vms_.tell<api::VmInfo>(request);
      const auto failure = co_await suspending.failure();
      const bool ended_meanwhile =
          failure && (failure->code == ErrorCode::GUEST_FAILED || failure->code == ErrorCode::WRONG_STATE);
      if (failure && !ended_meanwhile && catalog().find_vm(id)) {
        fail(failure->code, "cannot suspend ", id, ", so the node runs on: ", failure->message);
      }
    }
    co_return {};
  }

  VmRoster vms_;
  ResourceMonitor monitor_;
  VmFactory factory_;
  HandoverVerdicts verdicts_;
  Tracker creations_;
  std::optional<Task<msg::Done>> closing_;
};

}  // namespace

NodeActor spawn_node(caf::actor_system& system, const Context& context) {
  return system.spawn(
      [](NodeActor::pointer self, const Context& context) -> NodeActor::behavior_type {
        const auto node = std::make_shared<Node>(self, context);
        return {route(self, node, &Node::recover),
                route(self, node, &Node::create),
                route(self, node, &Node::fork),
                route(self, node, &Node::take_snapshot),
                route(self, node, &Node::cache_step),
                route(self, node, &Node::import_archive),
                route(self, node, &Node::delete_snapshot),
                route(self, node, &Node::make_space),
                route(self, node, &Node::pass_on<api::VmInfo, msg::Suspend>),
                route(self, node, &Node::pass_on_with_room<msg::Resume>),
                route(self, node, &Node::pass_on_with_room<msg::Stop>),
                route(self, node, &Node::pass_on_with_room<msg::Start>),
                route(self, node, &Node::pass_on<api::VmInfo, msg::Rollback>),
                route(self, node, &Node::pass_on<api::VmInfo, msg::Update>),
                route(self, node, &Node::pass_on<msg::Taken, msg::Capture>),
                route(self, node, &Node::begin_move),
                route(self, node, &Node::pass_on<msg::Done, msg::Depart>),
                route(self, node, &Node::pass_on<msg::Done, msg::EndMove>),
                route(self, node, &Node::conclude),
                route(self, node, &Node::holdings),
                route(self, node, &Node::await_key),
                route(self, node, &Node::pass_on<msg::Done, msg::Delete>),
                route(self, node, &Node::describe_node),
                route(self, node, &Node::suspend_all)};
      },
      context.counted_as("node"));
}

}  // namespace ramet
