#include "ramet/actors/node_actor.h"

#include <deque>
#include <list>

#include "ramet/actors/admission.h"
#include "ramet/actors/fork_tree_actor.h"
#include "ramet/actors/queries.h"
#include "ramet/actors/roster.h"
#include "ramet/actors/template_actor.h"
#include "ramet/actors/vm_actor.h"

namespace ramet {
namespace {

using Receipt = Message<records::Receipt>;
using Seats = std::vector<Admission::Seat>;

constexpr size_t kMaxSuspensionsAtOnce = 8;

// Adds to a count for as long as it lives.
std::shared_ptr<void> counted(const std::shared_ptr<uint64_t>& count, uint64_t amount) {
  *count += amount;
  return {nullptr, [count, amount](void* /*nothing*/) { *count -= amount; }};
}

std::string describe(api::VmSize::Reader size) {
  return concat(size.getCpus(), "/", size.getMemoryBytes(), "/", size.getDiskBytes());
}

// The beginning of a request's receipt.
Receipt ticket(capnp::Text::Reader key, const std::string& request) {
  if (key.size() > api::MAX_KEY_BYTES) {
    fail(ErrorCode::INVALID_ARGUMENT, "an idempotency key may have ", api::MAX_KEY_BYTES, " bytes, not ",
         key.size());
  }
  return Receipt::build([&](auto receipt) {
    receipt.setKey(key);
    receipt.setRequest(request);
  });
}

class Node : public ActorState<NodeActor> {
 public:
  Node(NodeActor::pointer self, Context context)
      : ActorState(self, std::move(context)), admission_(services().settings.admission) {}

  Task<msg::Done> recover(Message<msg::Recover> /*request*/) {
    commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
      transaction.unpin_all_except(services().guest.files());
      transaction.delete_templates_except(services().guest.edition());
    });
    std::vector<Task<msg::Done>> adoptions;
    for_each_running_vm(catalog(), [&](records::Vm::Reader record) {
      adoptions.push_back(adopt(VmId(record.getId()), admission_.seat(record.getSize().getMemoryBytes())));
    });
    bool all_answered = true;
    for (const auto& adoption : adoptions) {
      const auto failure = co_await adoption.failure();
      all_answered &= !failure;
    }
    co_await order<msg::Done>(Message<msg::Sweep>());
    // A VMM that didn't answer may be writing to a layer that its record doesn't name yet.
    if (all_answered) {
      catalog().remove_unreferenced_files();
    }
    co_return {};
  }

  Task<records::Receipt> create(Message<msg::Create> request) {
    const auto size = resolve_size(services(), request->getSpec());
    const Receipt receipt = ticket(request->getIdempotencyKey(), "create " + describe(*size));
    co_return co_await once(receipt, [&] { return track(create_now(size, receipt)); });
  }

  Task<records::Receipt> fork(Message<msg::Fork> request) {
    const VmId parent(request->getVm());
    const uint32_t count = request->getCount();
    if (count < 1 || count > api::MAX_FORK_COUNT) {
      fail(ErrorCode::INVALID_ARGUMENT, "a fork makes from 1 to ", api::MAX_FORK_COUNT, " VMs, not ", count);
    }
    const Receipt receipt = ticket(request->getIdempotencyKey(), concat("fork ", parent, " ", count));
    co_return co_await once(receipt, [&] { return track(fork_now(parent, count, receipt)); });
  }

  Task<msg::Done> wake(Message<msg::Wake> request) {
    co_return co_await ensure_running(VmId(request->getVm()));
  }

  Task<msg::Done> remove(Message<msg::Delete> request) {
    const auto vm = vm_actor(VmId(request->getVm()));
    co_return co_await ask<msg::Done>(*vm, request);
  }

  Task<api::VmInfo> inspect(Message<msg::Inspect> request) {
    co_return describe_vm(*catalog().vm(VmId(request->getVm())), catalog().node_id());
  }

  Task<msg::VmPage> vms(Message<msg::ListVms> request) { co_return list_vms(catalog(), *request); }
  Task<msg::TreePage> tree(Message<msg::ListTree> request) { co_return list_tree(catalog(), *request); }

  Task<api::NodeInfo> describe_node(Message<msg::DescribeNode> /*request*/) {
    const HostMemory host = read_host_memory();
    co_return Message<api::NodeInfo>::build([&](auto info) {
      info.setId(catalog().node_id());
      info.setVersion(RAMET_VERSION);
      info.setHost(services().settings.host_kind);
      info.setRunningVms(admission_.vm_count());
      info.setCommittedMemoryBytes(admission_.committed_bytes());
      info.setMemoryLimitBytes(admission_.limit_bytes(host));
      info.setAvailableMemoryBytes(host.available_bytes);
      info.setPendingSnapshots(*unsettled_);
    });
  }

  Task<msg::Done> suspend_all(Message<msg::SuspendAll> /*request*/) {
    if (!closing_ || closing_->await_ready()) {
      closing_ = close();
    }
    const auto closing = *closing_;
    co_return co_await closing;
  }

 private:
  Roster<VmId, VmActor>::Lease vm_actor(const VmId& id) {
    return vms_.lease(id, [&] { return spawn_vm(self()->system(), context(), id); });
  }

  Task<msg::Done> adopt(VmId id, Admission::Seat seat) {
    const auto vm = vm_actor(id);
    const auto adopting = ask<msg::Done>(*vm, Message<msg::Adopt>());
    if (const auto failure = co_await adopting.failure()) {
      log().warn("{}: {}", id.str(), failure->message);
    }
    supervise(id, std::move(seat));
    co_return co_await adopting;
  }

  // Holds a VM's actor and its seat for as long as it has a VMM.
  Task<msg::Done> supervise(VmId id, Admission::Seat seat) {
    const auto vm = vm_actor(id);
    const auto request = Message<msg::Watch>::build([&](auto watch) { watch.setVm(id.str()); });
    const auto watching = ramet::ask<msg::Exited>(self(), *vm, request, kNoDeadline);
    if (const auto failure = co_await watching.failure();
        failure && failure->code != ErrorCode::UNAVAILABLE) {
      log().error("the end of {} was not recorded: {}", id.str(), failure->message);
    }
    seat.reset();
    co_return {};
  }

  // Does the work, unless a request with the same key has done it or is doing it.
  template <typename Work>
  Task<records::Receipt> once(Receipt wanted, Work work) {
    const std::string key(view(wanted->getKey()));
    std::optional<Task<records::Receipt>> task;
    std::optional<Receipt> receipt;
    if (const auto found = unfinished_.find(key); found != unfinished_.end()) {
      task = found->second;
    } else if (receipt = catalog().find_receipt(key); !receipt) {
      task = work();
      if (!key.empty()) {
        unfinished_.emplace(key, *task);
        task->on_outcome([this, key](const auto& /*outcome*/) { unfinished_.erase(key); });
      }
    }
    if (task) {
      receipt = co_await *task;
    }
    if ((*receipt)->getRequest() != wanted->getRequest()) {
      fail(ErrorCode::INVALID_ARGUMENT, "the idempotency key '", printable(key),
           "' was used for another request");
    }
    co_return *receipt;
  }

  // Notes work that may start VMs, for as long as it lasts.
  template <typename Struct>
  Task<Struct> track(Task<Struct> task) {
    const auto ended = std::make_shared<Completer<msg::Done>>();
    const auto entry = starts_.insert(starts_.end(), ended->task());
    task.on_outcome([this, entry, ended](const auto& /*outcome*/) {
      starts_.erase(entry);
      ended->complete(Message<msg::Done>());
    });
    return task;
  }

  // The VMs count as starting while `starting` lives.
  struct Admitted {
    Seats seats;
    std::shared_ptr<void> starting;
  };

  Admitted admit(uint32_t count, uint64_t memory_bytes) {
    if (closed_) {
      fail(ErrorCode::UNAVAILABLE, "the node is shutting down");
    }
    return {admission_.admit(count, memory_bytes, *starting_, read_host_memory()), counted(starting_, count)};
  }

  Task<records::Receipt> create_now(Message<api::VmSize> size, Receipt receipt) {
    const Admitted admitted = admit(1, size->getMemoryBytes());
    const auto source =
        templates_.lease(describe(*size), [&] { return spawn_template(self()->system(), context(), size); });
    const auto first = co_await ask<records::Template>(*source, Message<msg::GetSnapshot>());
    const auto growing =
        grow(TreeId::generate(), SnapshotId(first->getSnapshot()), {}, receipt, admitted.seats);
    const auto failure = co_await growing.failure();
    if (!failure || (failure->code != ErrorCode::CORRUPT && failure->code != ErrorCode::INCOMPATIBLE)) {
      co_return co_await growing;
    }
    // A template holds nobody's work, so one that is damaged, or from another CPU, is made again.
    log().warn("a template can't be restored: {}", failure->message);
    const auto again =
        Message<msg::GetSnapshot>::build([&](auto root) { root.setUnusable(first->getSnapshot()); });
    const auto second = co_await ask<records::Template>(*source, again);
    const auto regrowing =
        grow(TreeId::generate(), SnapshotId(second->getSnapshot()), {}, receipt, admitted.seats);
    co_return co_await regrowing;
  }

  Task<records::Receipt> fork_now(VmId parent, uint32_t count, Receipt receipt) {
    const storage::VmRecord record = catalog().vm(parent);
    const Admitted admitted = admit(count, record->getSize().getMemoryBytes());
    co_await ensure_running(parent);
    const auto vm = vm_actor(parent);
    const auto frozen = co_await ask<msg::Frozen>(*vm, Message<msg::Cut>());
    const auto growing =
        grow(TreeId(record->getTree()), SnapshotId(frozen->getSnapshot().getId()), parent,
             receipt.with([&](auto root) { root.setPauseNanos(frozen->getPauseNanos()); }), admitted.seats);
    co_return co_await growing;
  }

  Task<records::Receipt> grow(TreeId id, SnapshotId snapshot, std::optional<VmId> parent, Receipt receipt,
                              Seats seats) {
    const auto tree = trees_.lease(id, [&] { return spawn_fork_tree(self()->system(), context(), id); });
    const auto request = Message<msg::Grow>::build([&](auto root) {
      root.setSnapshot(snapshot.str());
      if (parent) {
        root.setParent(parent->str());
      }
      auto vms = root.initVms(seats.size());
      for (unsigned index = 0; index < vms.size(); ++index) {
        vms.set(index, VmId::generate().str());
      }
      root.setReceipt(*receipt);
    });
    const auto grown = co_await ask<records::Receipt>(*tree, request);
    for (unsigned index = 0; index < seats.size(); ++index) {
      const VmId vm(grown->getVms()[index].getId());
      log().info("{} {}", vm.str(), parent ? "forked from " + parent->str() : "created");
      supervise(vm, seats[index]);
    }
    if (parent) {
      hold_until_settled(tree);
    }
    co_return grown;
  }

  Task<msg::Done> hold_until_settled(Roster<TreeId, ForkTreeActor>::Lease tree) {
    const auto unsettled = counted(unsettled_, 1);
    co_return co_await ramet::ask<msg::Done>(self(), *tree, Message<msg::Settle>(), kNoDeadline);
  }

  Task<msg::Done> ensure_running(VmId id) {
    const storage::VmRecord record = catalog().vm(id);
    if (!waking_.contains(id) && record->getState() == api::VmState::RUNNING) {
      co_return {};
    }
    if (!waking_.contains(id) && !closed_ && record->getState() != api::VmState::SUSPENDED) {
      fail_as_not_running(*record);
    }
    const auto waking = waking_.contains(id) ? waking_.at(id) : track(wake_now(record));
    if (waking_.emplace(id, waking).second) {
      waking.on_outcome([this, id](const auto& /*outcome*/) { waking_.erase(id); });
    }
    co_return co_await waking;
  }

  Task<msg::Done> wake_now(storage::VmRecord record) {
    const VmId id(record->getId());
    const Admitted admitted = admit(1, record->getSize().getMemoryBytes());
    const auto vm = vm_actor(id);
    co_await ask<msg::Done>(*vm, Message<msg::Wake>());
    supervise(id, admitted.seats.front());
    co_return {};
  }

  Task<msg::Done> close() {
    closed_ = true;
    // Starts that were admitted before may still add VMs.
    while (!starts_.empty()) {
      const auto start = starts_.front();
      co_await start;
    }
    std::deque<VmId> running;
    for_each_running_vm(catalog(), [&](records::Vm::Reader record) { running.emplace_back(record.getId()); });
    std::vector<Task<msg::Done>> workers;
    while (workers.size() < kMaxSuspensionsAtOnce) {
      workers.push_back(suspend_next(running));
    }
    for (const auto& worker : workers) {
      const auto failure = co_await worker.failure();
      closed_ &= !failure;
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
      const auto vm = vm_actor(id);
      const auto suspending = ask<msg::Done>(*vm, Message<msg::Suspend>());
      const auto failure = co_await suspending.failure();
      const bool ended_meanwhile =
          failure && (failure->code == ErrorCode::GUEST_FAILED || failure->code == ErrorCode::WRONG_STATE);
      if (failure && !ended_meanwhile && catalog().find_vm(id)) {
        fail(failure->code, "cannot suspend ", id, ", so the node runs on: ", failure->message);
      }
    }
    co_return {};
  }

  Admission admission_;
  Roster<VmId, VmActor> vms_;
  Roster<TreeId, ForkTreeActor> trees_;
  Roster<std::string, TemplateActor> templates_;
  std::map<std::string, Task<records::Receipt>> unfinished_;  // By idempotency key.
  std::map<VmId, Task<msg::Done>> waking_;
  std::list<Task<msg::Done>> starts_;
  std::shared_ptr<uint64_t> starting_ = std::make_shared<uint64_t>();
  std::shared_ptr<uint64_t> unsettled_ = std::make_shared<uint64_t>();
  std::optional<Task<msg::Done>> closing_;
  bool closed_ = false;
};

}  // namespace

NodeActor spawn_node(caf::actor_system& system, const Context& context) {
  return system.spawn([context](NodeActor::pointer self) -> NodeActor::behavior_type {
    const auto node = std::make_shared<Node>(self, context);
    return {route(self, node, &Node::recover),       route(self, node, &Node::create),
            route(self, node, &Node::fork),          route(self, node, &Node::wake),
            route(self, node, &Node::remove),        route(self, node, &Node::inspect),
            route(self, node, &Node::vms),           route(self, node, &Node::tree),
            route(self, node, &Node::describe_node), route(self, node, &Node::suspend_all)};
  });
}

}  // namespace ramet
