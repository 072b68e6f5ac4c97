#pragma once

#include "ramet/actors/vm/vm_actor.h"

namespace ramet {

// The steps of a VM's life, inside its actor. Each but remove() is to have the VM to itself. A step that
// fails leaves the VM as it was. So does a crash, unless the step's last commit has happened.
class VmSteps : public ActorState<VmActor> {
 public:
  VmSteps(VmActor::pointer self, Context context, VmId id)
      : ActorState(self, std::move(context)), id_(std::move(id)) {}

  // Changes whenever the VM gets or loses a VMM.
  [[nodiscard]] uint64_t epoch() const { return epoch_; }

  Task<msg::Done> adopt();
  Task<api::VmInfo> suspend(api::Cause cause);
  Task<api::VmInfo> resume();
  Task<api::VmInfo> start();
  Task<api::VmInfo> stop(Message<msg::Stop> request);
  Task<api::VmInfo> roll_back(Message<msg::Rollback> request);
  Task<api::VmInfo> update(Message<msg::Update> request);
  Task<msg::Done> remove(api::Cause cause);

  // The snapshot is pinned for the caller. If the VM runs, it is yet to be written.
  Task<msg::Taken> cut();
  Task<msg::Done> persist(const SnapshotId& snapshot, const Message<msg::Persist>& request = {});

  // vm_steps_moving.cpp
  Task<msg::Done> begin_move(Message<msg::BeginMove> request);
  Task<msg::Done> persist_round(SnapshotId snapshot);
  Task<msg::Done> depart(Message<msg::Depart> request);
  Task<msg::Done> end_move();

  // Records that the VMM has ended.
  Task<api::VmInfo> conclude(Message<msg::Exited> exit, bool requested);

 private:
  using Change = std::function<storage::VmRecord(const storage::VmRecord&)>;

  [[nodiscard]] storage::VmRecord record() const { return catalog().vm(id_); }
  [[nodiscard]] Message<api::VmInfo> info() const;
  void change(const Change& change_record) const;
  void become(api::VmState state, api::Cause cause, const std::string& reason = "") const;

  Task<msg::Done> adopt_vmm(storage::VmRecord left);
  Task<api::VmInfo> conclude_unseen(Message<msg::Exited> exit);
  Task<msg::Done> reconcile();
  Task<msg::Done> enforce_egress();
  void prepare_next_layer() const;
  Task<msg::Frozen> freeze(SnapshotId snapshot, control::Vmm::AfterCut then);
  Task<msg::Done> store_whole(api::Cause cause);

  Task<msg::Done> launch();
  Task<msg::Done> launch_admitted();
  void require_right_to_secrets(records::Snapshot::Reader manifest) const;
  Task<msg::Done> launch_reserved();
  Task<msg::Done> run_vmm(storage::VmRecord before);
  Task<msg::Done> salvage();
  Task<msg::Done> end_vmm(msg::Terminate::Fate commands, const char* fate);

  void end_round();

  VmId id_;
  std::optional<SnapshotId> round_;  // Its keeper is still there.
  uint64_t epoch_ = 0;
  bool may_have_missed_cut_ = false;
};

}  // namespace ramet
