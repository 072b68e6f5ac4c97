@0xe6409bd3a72f58c1;
# What the actors say to each other. Each actor's header pairs requests with their replies.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::msg");

using Api = import "api.capnp";
using Control = import "control.capnp";
using Git = import "git.capnp";
using Records = import "records.capnp";

struct Done {}

# To a node, which passes on what concerns one VM or one fork tree.

struct Recover {}
# Finds the VMMs that outlived the last node, and clears away what its unfinished work left.

struct Create {
  # Runs none of the spec's steps, and gives it no secrets.
  spec @0 :Api.VmSpec;
  idempotencyKey @1 :Text;
  tenant @2 :Text = "default";
  cached @3 :Text;  # The hash of the steps whose result it carries on from, if any.
  builds @4 :Bool;  # As in its record.
}

struct CacheStep {
  # Stores the VM as the result of the steps that have this hash.
  vm @0 :Text;
  hash @1 :Text;
}

struct Fork {
  vm @0 :Text;
  count @1 :UInt32;
  idempotencyKey @2 :Text;
  tenant @3 :Text = "default";  # The VM's. A retry finds its result by this, even if the VM is gone.
}

struct TakeSnapshot {
  vm @0 :Text;
  name @1 :Text;
  labels @2 :List(Api.Label);
  idempotencyKey @3 :Text;
  tenant @4 :Text = "default";  # As in `Fork`.
}

struct DeleteSnapshot {
  snapshot @0 :Text;
}

struct Import {
  # Makes a VM, or a published snapshot, of an archive that was stored as this snapshot.
  snapshot @0 :Text;
  header @1 :Records.ArchiveHeader;
  idempotencyKey @2 :Text;
  tenant @3 :Text = "default";
}

struct MakeSpace {
  # Evicts until the store and this tenant are within their quotas, or fails.
  tenant @0 :Text = "default";
}


struct ListVms {
  cursor @0 :Text;
  limit @1 :UInt32;
  states @2 :List(Api.VmState);
  labels @3 :List(Api.Label);
  tenant @4 :Text;  # Empty: all.
}

struct ListSnapshots {
  cursor @0 :Text;
  limit @1 :UInt32;
  labels @2 :List(Api.Label);
  tenant @3 :Text;  # Empty: all.
}

struct SnapshotPage {
  snapshots @0 :List(Api.SnapshotInfo);
  nextCursor @1 :Text;
}

struct VmPage {
  vms @0 :List(Api.VmInfo);
  nextCursor @1 :Text;
}

struct ListTree {
  vm @0 :Text;
  cursor @1 :Text;
  limit @2 :UInt32;
  tree @3 :Text;  # In place of the VM.
}

struct TreePage {
  members @0 :List(Api.TreeMember);
  nextCursor @1 :Text;
}

struct DescribeNode {}

struct SuspendAll {}
# On success, the node starts no VM any more.

struct CountHoldings {
  # To a node: its own. To the hypervisor: those of the other nodes.
  tenant @0 :Text;
}

struct Holdings {
  # What counts toward a tenant's quota, with what is being made.
  vms @0 :UInt64;
  cpus @1 :UInt64;
  memoryBytes @2 :UInt64;
  storedBytes @3 :UInt64;
  others @4 :UInt64;  # Snapshots and repositories.
}

struct AwaitKey {
  # Answered when no request with this idempotency key is under way.
  tenant @0 :Text;
  idempotencyKey @1 :Text;
}

struct Conclude {
  # Carries out the verdict on a hand-over, and wakes the VMs that are to run.
  handover @0 :Text;
  verdict @1 :Records.Verdict;
}

# To a VM, through its node. Those without a comment do what api.capnp says.

struct Suspend {
  vm @0 :Text;
  cause @1 :Api.Cause;
}

struct Resume {
  vm @0 :Text;
}

struct Stop {
  vm @0 :Text;
  graceMillis @1 :UInt64;
}

struct Start {
  vm @0 :Text;
}

struct Rollback {
  vm @0 :Text;
  snapshot @1 :Text;
}

struct Update {
  vm @0 :Text;
  policy @1 :Api.PolicyChange;
  setLabels @2 :List(Api.Label);
  removeLabels @3 :List(Text);
  grant @4 :List(Git.Grant);
  revoke @5 :List(Git.RepositorySource);
  revokesPreviews @6 :Bool;
}

struct Delete {
  vm @0 :Text;
}

struct Capture {
  # Makes a durable snapshot, which is pinned for the caller.
  vm @0 :Text;
  isRound @1 :Bool;  # Of a migration. The keeper stays until the next, which is much quicker for it.
}

struct BeginMove {
  vm @0 :Text;
  to @1 :Text;
}

struct Depart {
  # Stores the VM whole, ends its VMM, and prepares its hand-over.
  vm @0 :Text;
  handover @1 :Text;
}

struct EndMove {
  # Wakes the VM if it is to run, whatever the quotas.
  vm @0 :Text;
}

# To a VM, from its node.

struct Adopt {
  # Takes charge of what an earlier node left: a VMM, the end of one, or half an operation.
  vm @0 :Text;
}

struct Attend {}
# Watches the VM's VMM and its idleness. Answered when nothing is left to watch, or the next Attend comes.

struct Evict {
  # Deletes the VM, if it is sticky and doesn't run.
  vm @0 :Text;
}

struct Cut {
  # Makes a snapshot with memory, which is pinned for the caller. Of a running VM, a keeper holds it.
  vm @0 :Text;
}

struct Taken {
  snapshot @0 :Records.Snapshot;
  pauseNanos @1 :UInt64;
}

# To a fork tree.

struct AddMembers {
  # Adds VMs that carry on from a snapshot. If it has a keeper, the tree has it written afterwards.
  snapshot @0 :Text;
  vms @1 :List(Text);
  traits @2 :Records.Vm;        # Their tenant, parent, policy, labels and grants, and any new dev server.
  result @3 :Records.IdempotentResult;  # All but its VMs.
}

struct Settle {}
# Answered when none of the tree's snapshots is being written.

# To a snapshot.

struct StartVms {
  # Starts these new VMs: all, or none.
  vms @0 :List(Text);
  egress @1 :Api.Egress;
}

struct StartedVms {
  vms @0 :List(Launched);
}

struct Persist {
  # Writes the snapshot, and lets its keeper go. It is durable with the next synced commit.
  keepsKeeper @0 :Bool;
  isSuspension @1 :Bool;  # It takes the space that the node has kept free for this.
}

# To a template.

struct GetSnapshot {
  unusable @0 :Text;  # A snapshot that could not be restored. The template boots again if it is this one.
}

# To the hypervisor, which has the effects.

struct Launch {
  # Starts a VMM, and is answered when its guest takes commands.
  vm @0 :Text;
  snapshot @1 :Text;  # Without one, the VM boots as its record says.
  rename @2 :Bool;    # The guest gets this VM's identity.
  egress @3 :Api.Egress;
}

struct SetEgress {
  vm @0 :Text;
  egress @1 :Api.Egress;
}

struct Launched {
  vm @0 :Text;
  vmmPid @1 :UInt32;
  topLayer @2 :Text;
}

struct Attach {
  # Connects to a VMM that runs already, unless there is a connection, and says how it stands.
  vm @0 :Text;
}

struct Watch {
  # Answered when this VM's VMM ends, or at once if it has.
  vm @0 :Text;
}

struct Exited {
  union {
    poweredOff @0 :Void;
    powerCut @1 :Void;    # The guest did not shut down within its grace.
    failure @2 :Text;
    terminated @3 :Void;  # On the node's order.
    hostCrashed @4 :Void;
  }
}

struct Freeze {
  vm @0 :Text;
  snapshot @1 :Text;
  nextLayer @2 :Text;
  then @3 :Control.Vmm.AfterCut;
  notesChanges @4 :Bool;  # Since the last cut. That makes the pause longer, and the writing shorter.
}

struct Frozen {
  pauseNanos @0 :UInt64;
  machine @1 :Data;
  topLayer @2 :Text;  # The file that takes the VM's writes from here on.
  idleNanos @3 :UInt64;
}

struct Thaw {
  # Undoes a Doze, and a Freeze that left the VM paused. After a Launch, lets the clients that have waited go on.
  vm @0 :Text;
}

struct AwaitIdle {
  # Answered when the VM has been idle for so long from now on. The next one for this VM makes it fail. With a
  # timeout of 0, that is all that it does.
  vm @0 :Text;
  timeoutMillis @1 :UInt64;
}

struct Doze {
  # If the VM has been idle for so long, no request reaches it any more but through its actor. Else `wrongState`.
  vm @0 :Text;
  timeoutMillis @1 :UInt64;
}

struct Store {
  # Has a keeper write its snapshot.
  snapshot @0 :Text;
  baseSnapshot @1 :Text;  # The one whose memory is its base, if that is known.
}

struct Stored {
  file @0 :Text;
  base @1 :Text;  # The layer on which that file's pages lie, or empty.
}

struct Release {
  # Ends a snapshot's keeper.
  snapshot @0 :Text;
}

struct Terminate {
  # Ends a VM's VMM, if it has one. Its console's log stays only if it has a record.
  vm @0 :Text;
  commands @1 :Fate;  # Of those that clients follow.
  failure @2 :Text;   # What calls to the guest fail with, unless they wait.

  enum Fate {
    fail @0;
    wait @1;  # For the VM's next VMM.
  }
}

struct Sweep {}
# Ends the VMMs, and removes the logs, that no VM's record accounts for.

struct BootTemplate {
  # Boots one of the node's images, and stores it.
  size @0 :Api.VmSize;
  image @1 :Text;
  tenant @2 :Text;
}

struct BootedTemplate {
  machine @0 :Data;
  memoryFile @1 :Text;
  diskFile @2 :Text;  # Empty if the guest wrote nothing.
}

struct Commands {
  commands @0 :List(Api.CommandInfo);
}

struct Survey {}

struct Surveyed {
  running @0 :List(Text);  # The least recently used first.
  awaited @1 :List(Text);  # Suspended, while a client follows one of their commands. In the same order.
}

struct Tend {}
# Brings the VMMs up to date with their tenants' room on disk and with the host's addresses.

struct HeldVms {
  vms @0 :List(Held);

  struct Held {
    vm @0 :Text;
    cause @1 :Api.Cause;
    reason @2 :Text;
  }
}

struct Hold {
  # Has all guests stand still, or run on.
  still @0 :Bool;
}

struct ClaimName {
  # Keeps the other nodes from giving this name to a snapshot, or fails.
  tenant @0 :Text;
  name @1 :Text;
}

struct Sleep {
  millis @0 :UInt64;
}
