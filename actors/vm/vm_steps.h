// The steps of a VM's life, inside its actor. Each is to have the VM to itself. A step that
// fails leaves the VM as it was. So does a crash, unless the step's last commit has happened.
#pragma once

#include "ramet/actors/vm/vm_actor.h"

namespace ramet {

class VmSteps : public ActorState<VmActor> {
 public:
  VmSteps(VmActor::pointer self, Context context, VmId id)
      : ActorState(self, std::move(context)), id_(std::move(id)) {}

  // Changes whenever the VM gets or loses a VMM.
  [[nodiscard]] uint64_t epoch() const { return epoch_; }

  Task<Done> adopt();
  Task<api::VmInfo> suspend(api::Cause cause);
  Task<api::VmInfo> roll_back(std::string snapshot_name);
  Task<api::VmInfo> update(Message<fleet::Update> request);
  Task<Done> revoke_previews();
  Task<Done> finish_build(Message<msg::FinishBuild> request);
  Task<Done> thaw() const;

  // These three need no turn. A shutdown has its turn for the whole of its grace, which the last shortens.
  Task<Done> remove(api::Cause cause);
  void set_held(const std::optional<msg::HeldVms::Held::Reader>& held) const;
  void hurry_shutdown(std::chrono::milliseconds grace) const;

  enum class Purpose { kAny, kRound, kSuspension };

  // The snapshot is pinned for the caller. If the VM runs, it is yet to be written.
  Task<msg::Taken> cut(Purpose purpose);
  Task<Done> persist(const SnapshotId& snapshot, const Message<msg::Persist>& request = {});

  // vm_steps_power.cpp
  Task<api::VmInfo> resume();
  Task<api::VmInfo> start();
  Task<api::VmInfo> stop(std::chrono::milliseconds grace);
  Task<api::VmInfo> reboot(std::chrono::milliseconds grace);

  // Records that the VMM has ended. An ephemeral VM that has stopped is deleted, unless it is to boot again.
  Task<api::VmInfo> conclude(Message<msg::Exited> exit, bool requested, bool boots_again = false);

  // vm_steps_limits.cpp
  Task<api::VmInfo> resize(Message<api::Vm::ResizeParams> request);
  Task<Done> halt_if_expired();

  // vm_steps_moving.cpp
  Task<Done> begin_move(Message<msg::BeginMove> request);
  Task<Done> persist_round(SnapshotId snapshot);
  Task<Done> depart(Message<msg::Depart> request);
  Task<Done> leave(Message<msg::Leave> request);  // It needs no turn, since the VM takes no request by now.
  Task<Done> end_move();
  Task<Done> disown();  // It needs no turn either.

 private:
  using Change = std::function<storage::VmRecord(const storage::VmRecord&)>;

  [[nodiscard]] storage::VmRecord record() const { return catalog().vm(id_); }
  [[nodiscard]] Message<api::VmInfo> info() const;
  void change(const Change& change_record) const;
  void become(api::VmState state, api::Cause cause, const std::string& reason = "") const;

  Task<Done> adopt_vmm(storage::VmRecord left);
  Task<api::VmInfo> conclude_unseen(Message<msg::Exited> exit);
  Task<Done> reconcile();
  Task<Done> enforce_egress();
  void prepare_next_layer() const;
  Task<msg::Frozen> freeze(SnapshotId snapshot, Purpose purpose);
  Task<Done> store_whole(api::Cause cause);

  void require_room_to_boot() const;
  Task<Done> require_quota_for(Message<api::VmSize> size);
  Task<Done> launch();
  Task<Done> launch_admitted();
  void require_right_to_secrets(records::Snapshot::Reader manifest) const;
  Task<Done> launch_reserved();
  Task<Done> run_vmm(storage::VmRecord before);
  Task<Done> salvage();
  Task<msg::Exited> shut_down(std::chrono::milliseconds grace);
  Task<Done> announce_update() const;
  Task<Done> end_vmm(Followers followers, const char* fate);

  void end_round();

  VmId id_;
  std::optional<SnapshotId> round_;  // Its keeper is still there.
  std::optional<Task<msg::Exited>> shutdown_;
  uint64_t epoch_ = 0;
  bool may_have_missed_cut_ = false;
};

}  // namespace ramet
