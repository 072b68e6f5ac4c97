#include "ramet/actors/node/node_actor.h"

#include <deque>

#include "ramet/actors/node/handover_verdicts.h"
#include "ramet/actors/node/lifetimes.h"
#include "ramet/actors/node/vm_factory.h"
#include "ramet/actors/vm/vm_actor.h"
#include "ramet/storage/bucket/bucket_sync.h"
#include "ramet/storage/catalog/changes/caches.h"

namespace ramet {
namespace {

using storage::Durability;
using storage::Transaction;

constexpr size_t kMaxSuspensionsAtOnce = 8;

class Node : public ActorState<NodeActor> {
 public:
  Node(NodeActor::pointer self, const Context& context)
      : ActorState(self, context),
        pool_(self, context),
        monitor_(self, context, pool_),
        factory_(self, context, monitor_, pool_),
        verdicts_(self, context),
        lifetimes_(self, context) {}

  Task<Done> handle(Message<msg::Recover> /*request*/) {
    commit(Durability::kSynced, [&](Transaction& transaction) {
      transaction.unpin_all();
      for (const StoredGuest& guest : services().guests) {
        guest.pin(transaction, catalog().files());
      }
      storage::delete_templates_if(transaction, [&](auto each) { return !services().is_current(each); });
    });
    catalog().remove_unreferenced_files();
    const auto sweeping = effect([](Host& host) { return host.vmms.sweep(); });
    co_await sweeping;

    std::vector<Task<Done>> adoptions;
    bool has_sleepers = false;
    catalog().for_each_vm([&](const storage::VmRecord& record) {
      has_sleepers |= record->getState() == api::VmState::SUSPENDED;
      const VmId id(record->getId());
      if (storage::has_vmm(*record) || record->getState() == api::VmState::STARTING || record->getBuilds() ||
          (storage::has_unfinished_move(*record) && !catalog().is_in_handover(id.str()))) {
        adoptions.push_back(adopt(id));
      } else if (record->getPolicy().getPersistence() == api::Persistence::EPHEMERAL) {
        ask(vm_actor(context(), id), Message<msg::Attend>());
      }
    });
    if (has_sleepers) {
      effect([](Host& host) { host.starter.prepare_spare(); });
    }
    for (const auto& adoption : adoptions) {
      co_await adoption;
    }
    monitor_.keep_watching();
    lifetimes_.review();
    co_return {};
  }

  Task<records::IdempotentResult> handle(Message<msg::Create> request) {
    return creations_.track(factory_.create(request));
  }

  Task<records::IdempotentResult> handle(Message<msg::Fork> request) {
    return creations_.track(factory_.fork(request));
  }

  Task<records::IdempotentResult> handle(Message<msg::Import> request) {
    return creations_.track(factory_.import_archive(request));
  }

  Task<Done> handle(Message<msg::MakeRoom> /*request*/) {
    if (!monitor_.lacks_memory()) {
      fail(ErrorCode::NO_CAPACITY, "it is not memory that the node lacks");
    }
    co_return co_await monitor_.make_room();
  }

  Task<Done> handle(Message<msg::MakeSpace> request) { return monitor_.make_space(request->getTenant()); }

  Task<Done> handle(Message<msg::CheckResources> /*request*/) {
    monitor_.keep_watching();
    lifetimes_.review();
    co_return {};
  }

  Task<msg::VmPage> handle(Message<msg::Conclude> request) { return verdicts_.conclude(request); }

  Task<msg::Holdings> handle(Message<msg::CountHoldings> request) {
    co_return factory_.holdings(request->getTenant());
  }

  Task<api::NodeInfo> handle(Message<msg::DescribeNode> /*request*/) {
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
      info.setReadyVms(pool_.size());
      info.setStoredBytes(services().stored_bytes());
      info.setQuotaBytes(services().settings.quota_bytes);
      info.setTidying(services().merging);
      info.setFreeDiskBytes(services().disk.free_bytes());
      info.setDiskFloorBytes(services().disk.floor_bytes());
      info.setCacheBytes(catalog().cache_bytes());
      services().confinement.describe(info);
      if (services().bucket) {
        services().bucket->describe(info.initBucket());
      }
    });
  }

  Task<Done> handle(Message<msg::SuspendAll> /*request*/) {
    if (!is_under_way(closing_)) {
      closing_ = close();
    }
    return *closing_;
  }

 private:
  Task<Done> adopt(VmId id) {
    const auto adopting = ask(vm_actor(context(), id), Message<msg::Adopt>());
    if (const auto failure = co_await adopting.failure()) {
      log().warn("{}: {}", id.str(), failure->message);
    }
    if (const auto record = catalog().find_vm(id); record && storage::has_unfinished_move(**record)) {
      co_await verdicts_.end_move(id);
    }
    co_return {};
  }

  Task<Done> close() {
    services().admission.set_closed(true);
    // A new VM has its reservation before it has a record.
    co_await creations_.drain();
    co_await pool_.clear();
    const std::vector<VmId> reserved = services().admission.vms();
    std::deque<VmId> running(reserved.begin(), reserved.end());
    std::vector<Task<Done>> workers;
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

  Task<Done> suspend_next(std::deque<VmId>& running) {
    while (!running.empty()) {
      const VmId id = running.front();
      running.pop_front();
      const auto suspending =
          ask<api::VmInfo>(vm_actor(context(), id), displacement(api::Cause::NODE_SHUT_DOWN));
      const auto failure = co_await suspending.failure();
      const bool ended_meanwhile =
          failure && (failure->code == ErrorCode::GUEST_FAILED || failure->code == ErrorCode::WRONG_STATE);
      if (failure && !ended_meanwhile && catalog().find_vm(id)) {
        fail(failure->code, "cannot suspend ", id, ", so the node runs on: ", failure->message);
      }
    }
    co_return {};
  }

  VmPool pool_;
  ResourceMonitor monitor_;
  VmFactory factory_;
  HandoverVerdicts verdicts_;
  Lifetimes lifetimes_;
  Tracker creations_;
  std::optional<Task<Done>> closing_;
};

}  // namespace

NodeActor node_actor(const Context& context) {
  return context.find_or_spawn<NodeActor, Node>("node", "");
}

}  // namespace ramet
