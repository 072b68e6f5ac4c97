@0xe6409bd3a72f58c1;
# What the actors say to each other. Each actor's header pairs requests with their replies. The parameters of the
# API's methods that have $route(actor) are messages too.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::msg");

using Api = import "api.capnp";
using Records = import "records.capnp";

struct Envelope {
  # Any message, on its way from outside the actors or from another node, and then its reply.

  to @0 :Text;      # The id of a VM or a snapshot. Empty for the node.
  type @1 :UInt64;  # The id of the content's struct.
  content @2 :AnyPointer;
}

# To a node.

struct Recover {}
# Finds the VMMs that outlived the last node, and clears away what its unfinished work left.

struct Create {
  # Runs none of the spec's steps, and gives it no secrets. The sender has claimed the idempotency key.
  spec @0 :Api.VmSpec;
  result @1 :Records.IdempotentResult;  # Its tenant, key and request.
  cached @2 :Text;                      # The hash of the steps whose result it carries on from, if any.
  builds @3 :Bool;                      # As in its record.
}

struct Fork {
  vm @0 :Text;
  count @1 :UInt32;
  idempotencyKey @2 :Text;
  tenant @3 :Text;  # The VM's. A retry finds its result by this, even if the VM is gone.
  names @4 :List(Text);
  labels @5 :List(Api.Label);
}

struct Import {
  # Makes a VM, or a published snapshot, of an archive that was stored as this snapshot.
  snapshot @0 :Text;
  header @1 :Records.ArchiveHeader;
  idempotencyKey @2 :Text;
  tenant @3 :Text;
  vmName @4 :Text;
}

struct MakeRoom {}
# Suspends the least recently used VMs until another could start. Fails unless memory was short, and now is not.

struct CheckResources {}
# A VM has changed, so the node looks at its memory and its quotas again.

struct MakeSpace {
  # Evicts until the store and this tenant are within their quotas, or fails.
  tenant @0 :Text;
}

struct VmPage {
  vms @0 :List(Api.VmInfo);
  nextCursor @1 :Text;
}

struct ListTree {
  tree @0 :Text;
  cursor @1 :Text;
  limit @2 :UInt32;
}

struct TreePage {
  members @0 :List(Api.TreeMember);
  nextCursor @1 :Text;
}

struct DescribeNode {}

struct SuspendAll {}
# On success, the node starts no VM any more.

struct CountHoldings {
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

struct Conclude {
  # Carries out the verdict on a hand-over, and wakes the VMs that are to run.
  handover @0 :Text;
  verdict @1 :Records.Verdict;
}

# To a VM.

struct TakeSnapshot {
  # The result of its idempotency key is stored with a hash of this struct, so its layout must not change.
  vm @0 :Text;
  name @1 :Text;
  labels @2 :List(Api.Label);
  idempotencyKey @3 :Text;
  tenant @4 :Text = "default";  # As in `Fork`.
}

struct CacheStep {
  # Stores the VM as the result of the steps that have this hash.
  hash @0 :Text;
}

struct FinishBuild {
  # The VM has had its own steps, and is now its tenant's.
  secrets @0 :Records.Secrets;
  result @1 :Records.IdempotentResult;
}

struct Displace {
  # Suspends the VM for a reason of the node's.
  cause @0 :Api.Cause;
}

struct SetHeld {
  held @0 :HeldVms.Held;  # Null if it writes again.
}

struct Cut {}
# Makes a snapshot with memory, which is pinned for the caller. Of a running VM, a keeper holds it.

struct Capture {
  # Makes a durable snapshot, which is pinned for the caller.
  isRound @0 :Bool;  # Of a migration. The keeper stays until the next, which is much quicker for it.
}

struct BeginMove {
  to @0 :Text;
}

struct Depart {
  # Stores the VM whole, ends its VMM, and prepares its hand-over.
  handover @0 :Text;
}

struct Leave {
  # That hand-over is committed, so the VM's record goes.
  handover @0 :Text;
}

struct Disown {}
# The node was forgotten, so its copy of the VM ends, and the cluster hears nothing of that.

struct EndMove {}
# Wakes the VM if it is to run, whatever the quotas.

struct Adopt {}
# Takes charge of what an earlier node left: a VMM, the end of one, or half an operation.

struct Attend {}
# Begins to watch the VM's VMM and its idleness.

struct Evict {}
# Deletes the VM, if it is sticky and doesn't run.

struct Expire {}
# Deletes or suspends the VM, if its lifetime is over.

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
  ready @4 :Launched;           # If there is just one, and it runs already.
  names @5 :List(Text);         # None, or one for each of the VMs, in the order of their ids.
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

struct Publish {
  # Shows a durable snapshot to its tenant. An image replaces its namesake.
  wishes @0 :Api.SnapshotInfo;          # Its name, labels and egress.
  result @1 :Records.IdempotentResult;  # All but its snapshot.
}

# To a template.

struct GetSnapshot {
  unusable @0 :Text;  # A snapshot that could not be restored. The template boots again if it is this one.
}

# What the effects on VMMs and guests yield.

struct Launched {
  vm @0 :Text;
  vmmPid @1 :UInt32;
  topLayer @2 :Text;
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

struct Frozen {
  pauseNanos @0 :UInt64;
  machine @1 :Data;
  topLayer @2 :Text;  # The file that takes the VM's writes from here on.
  idleNanos @3 :UInt64;
  work @4 :Api.Work;  # That of this VMM.
}

struct Stored {
  file @0 :Text;
  base @1 :Text;  # The layer on which that file's pages lie, or empty.
}

struct BootedTemplate {
  machine @0 :Data;
  memoryFile @1 :Text;
  diskFile @2 :Text;  # Empty if the guest wrote nothing.
}

struct Commands {
  commands @0 :List(Api.CommandInfo);
}

struct Surveyed {
  running @0 :List(Text);  # The least recently used first.
  awaited @1 :List(Text);  # Suspended, while a client follows one of their commands. In the same order.
}

struct HeldVms {
  vms @0 :List(Held);

  struct Held {
    vm @0 :Text;
    cause @1 :Api.Cause;
    reason @2 :Text;
  }
}

