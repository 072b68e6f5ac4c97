#include "ramet/actors/vm_actor.h"

#include "ramet/actors/snapshot_actor.h"
#include "ramet/actors/vm_lifecycle.h"

namespace ramet {
namespace {

using api::VmState;
using storage::Durability;
using storage::Transaction;
using AfterCut = control::Vmm::AfterCut;
using Change = std::function<void(records::Vm::Builder)>;

// Records a cut. The VM's disk so far passes to the snapshot, unless the VMM kept its empty top layer.
storage::Manifest record_cut(Transaction& transaction, const VmId& vm, const SnapshotId& snapshot,
                             capnp::Text::Reader top_layer) {
  const storage::VmRecord record = transaction.vm(vm);
  auto manifest = storage::Manifest::build([&](auto root) {
    root.setId(snapshot.str());
    root.setParent(record->getSnapshot());
    root.setSize(record->getSize());
    root.setGuest(record->getGuest());
    root.setCreatedUnixNanos(unix_nanos_now());
    if (top_layer != record->getTopLayer()) {
      root.setDiskLayers({record->getTopLayer()});
    }
  });
  transaction.put_snapshot(manifest);
  transaction.update_vm(record.with([&](auto root) {
    root.setSnapshot(snapshot.str());
    root.setTopLayer(top_layer);
  }));
  return manifest;
}

class Vm : public ActorState<VmActor> {
 public:
  Vm(VmActor::pointer self, Context context, VmId id)
      : ActorState(self, std::move(context)), id_(std::move(id)) {}

  Task<msg::Done> adopt(Message<msg::Adopt> /*request*/) {
    // The VMM resumed when the last node's connection closed.
    if (catalog().vm(id_)->getState() == VmState::SUSPENDING) {
      become(VmState::RUNNING, Durability::kDeferred);
    }
    may_have_missed_cut_ = true;
    const auto reconciling = turns_.run([this] { return reconcile(); });
    const auto failure = co_await reconciling.failure();
    if (failure && failure->code != ErrorCode::NOT_FOUND) {
      fail(failure->code, failure->message);
    }
    if (failure) {
      co_await watch(naming<msg::Watch>());
    }
    co_return {};
  }

  Task<msg::Exited> watch(Message<msg::Watch> request) {
    const auto exited = co_await ramet::ask<msg::Exited>(self(), context().hypervisor, request, kNoDeadline);
    if (!exited->isTerminated()) {
      const auto recording = turns_.run([this, exited] { return record_exit(exited); });
      co_await recording;
    }
    co_return exited;
  }

  Task<msg::Frozen> cut(Message<msg::Cut> /*request*/) {
    return turns_.run([this] { return freeze(AfterCut::RUN_ON); });
  }

  Task<msg::Done> suspend(Message<msg::Suspend> /*request*/) {
    return turns_.run([this] { return suspend_now(); });
  }

  Task<msg::Done> wake(Message<msg::Wake> /*request*/) {
    return turns_.run([this] { return wake_now(); });
  }

  // A request that is under way fails at its next step, for lack of a VMM or of a record.
  Task<msg::Done> remove(Message<msg::Delete> /*request*/) {
    commit(Durability::kSynced, [&](Transaction& transaction) { transaction.delete_vm(id_); });
    log().info("{} deleted", id_.str());
    co_return co_await terminate(id_);
  }

 private:
  template <typename Request>
  [[nodiscard]] Message<Request> naming() const {
    return Message<Request>::build([&](auto request) { request.setVm(id_.str()); });
  }

  void become(VmState state, Durability durability, const Change& change = {}) const {
    commit(durability, [&](Transaction& transaction) {
      const storage::VmRecord record = transaction.vm(id_);
      if (!can_become(record->getState(), state)) {
        fail_as_not_running(*record);
      }
      transaction.update_vm(record.with([&](auto root) {
        root.setState(state);
        if (change) {
          change(root);
        }
      }));
    });
  }

  Task<msg::Done> record_exit(Message<msg::Exited> exited) {
    const auto record = catalog().find_vm(id_);
    if (!record || !has_vmm(**record)) {
      co_return {};
    }
    const std::string reason = exited->isFailure() ? parse_failure(view(exited->getFailure())).message : "";
    become(exited->isFailure() ? VmState::FAILED : VmState::STOPPED, Durability::kSynced, [&](auto root) {
      root.setReason(reason);
      root.setVmmPid(0);
    });
    if (exited->isFailure()) {
      log().error("{} failed: {}", id_.str(), reason);
    } else {
      log().info("{} powered off", id_.str());
    }
    co_return co_await terminate(id_);
  }

  // A cut whose answer was lost has still sealed a disk layer, which the record must not lose.
  Task<msg::Done> reconcile() {
    if (may_have_missed_cut_) {
      const auto standing = co_await order<msg::Started>(naming<msg::Attach>());
      if (standing->getTopLayer() != catalog().vm(id_)->getTopLayer()) {
        commit(Durability::kSynced, [&](Transaction& transaction) {
          record_cut(transaction, id_, SnapshotId::generate(), standing->getTopLayer());
        });
      }
      may_have_missed_cut_ = false;
    }
    co_return {};
  }

  // The snapshot is pinned for the caller, unless the VM stays paused, and so keeps it.
  Task<msg::Frozen> freeze(AfterCut then) {
    if (const storage::VmRecord record = catalog().vm(id_); !has_vmm(*record)) {
      fail_as_not_running(*record);
    }
    co_await reconcile();
    const SnapshotId snapshot = SnapshotId::generate();
    const auto request = naming<msg::Freeze>().with([&](auto root) {
      root.setSnapshot(snapshot.str());
      root.setThen(then);
    });
    may_have_missed_cut_ = true;
    const auto frozen = co_await order<msg::Frozen>(request);

    storage::Manifest manifest;
    try {
      commit(Durability::kDeferred, [&](Transaction& transaction) {
        manifest = record_cut(transaction, id_, snapshot, frozen->getTopLayer());
        transaction.put_machine(snapshot, Message<saved::Machine>::parse(bytes_of(frozen->getMachine())));
        if (then == AfterCut::RUN_ON) {
          transaction.pin(snapshot.str());
        }
      });
    } catch (...) {
      release_keeper(snapshot);
      if (!catalog().find_vm(id_)) {
        catalog().files().remove(FileId(frozen->getTopLayer()));
      }
      throw;
    }
    may_have_missed_cut_ = false;
    co_return Message<msg::Frozen>::build([&](auto root) {
      root.setSnapshot(*manifest);
      root.setPauseNanos(frozen->getPauseNanos());
    });
  }

  Task<msg::Done> suspend_now() {
    if (const auto record = catalog().find_vm(id_); !record || !has_vmm(**record)) {
      co_return {};
    }
    become(VmState::SUSPENDING, Durability::kDeferred);
    const auto storing = store_whole();
    if (co_await storing.failure()) {
      order<msg::Done>(naming<msg::Thaw>());
      become(VmState::RUNNING, Durability::kDeferred);
    }
    co_await storing;
    log().info("{} suspended", id_.str());
    co_return co_await terminate(id_);
  }

  Task<msg::Done> store_whole() {
    const auto frozen = co_await freeze(AfterCut::STAY_PAUSED);
    const auto snapshot =
        spawn_snapshot(self()->system(), context(), SnapshotId(frozen->getSnapshot().getId()));
    co_await ask<msg::Done>(snapshot, Message<msg::Persist>());
    become(VmState::SUSPENDED, Durability::kSynced, [](auto root) {
      root.setTopLayer("");
      root.setVmmPid(0);
    });
    co_return {};
  }

  Task<msg::Done> wake_now() {
    const storage::VmRecord record = catalog().vm(id_);
    if (record->getState() != VmState::SUSPENDED) {
      fail_as_not_running(*record);
    }
    const auto snapshot = spawn_snapshot(self()->system(), context(), SnapshotId(record->getSnapshot()));
    const auto request = Message<msg::Sprout>::build([&](auto sprout) {
      sprout.setVms({record->getId()});
      sprout.setAs(msg::Start::Identity::SAME_VM);
    });
    const auto sprouted = co_await ask<msg::Sprouted>(snapshot, request);
    const auto started = sprouted->getVms()[0];
    try {
      become(VmState::RUNNING, Durability::kSynced, [&](auto root) {
        root.setTopLayer(started.getTopLayer());
        root.setVmmPid(started.getVmmPid());
      });
    } catch (...) {
      abandon(started);
      throw;
    }
    log().info("{} woke", id_.str());
    co_return {};
  }

  VmId id_;
  Turns turns_;
  bool may_have_missed_cut_ = false;
};

}  // namespace

void fail_as_not_running(records::Vm::Reader record) {
  fail(ErrorCode::WRONG_STATE, "VM ", view(record.getId()), " is ", enum_name(record.getState()),
       record.getReason().size() > 0 ? ": " : "", view(record.getReason()));
}

VmActor spawn_vm(caf::actor_system& system, const Context& context, const VmId& id) {
  return system.spawn([context, id](VmActor::pointer self) -> VmActor::behavior_type {
    const auto vm = std::make_shared<Vm>(self, context, id);
    return {route(self, vm, &Vm::adopt),   route(self, vm, &Vm::watch), route(self, vm, &Vm::cut),
            route(self, vm, &Vm::suspend), route(self, vm, &Vm::wake),  route(self, vm, &Vm::remove)};
  });
}

}  // namespace ramet
