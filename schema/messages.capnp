@0xe6409bd3a72f58c1;
# What the actors say to each other. Each actor's header pairs requests with their replies.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::msg");

using Api = import "api.capnp";
using Control = import "control.capnp";
using Records = import "records.capnp";

struct Done {}

# To a node, which passes on what concerns one VM or one fork tree.

struct Recover {}
# Finds the VMMs that outlived the last node, and clears away what its unfinished work left.

struct Create {
  spec @0 :Api.VmSpec;
  idempotencyKey @1 :Text;
}

struct Fork {
  vm @0 :Text;
  count @1 :UInt32;
  idempotencyKey @2 :Text;
}

struct Inspect {
  vm @0 :Text;
}

struct ListVms {
  cursor @0 :Text;
  limit @1 :UInt32;
}

struct VmPage {
  vms @0 :List(Api.VmInfo);
  nextCursor @1 :Text;
}

struct ListTree {
  vm @0 :Text;
  cursor @1 :Text;
  limit @2 :UInt32;
}

struct TreePage {
  members @0 :List(Api.TreeMember);
  nextCursor @1 :Text;
}

struct Wake {
  # Answered when the VM runs.
  vm @0 :Text;
}

struct Delete {
  vm @0 :Text;
}

struct DescribeNode {}

struct SuspendAll {}
# On success, the node starts no VM any more.

# To a VM.

struct Adopt {}
# Takes charge of the VMM that an earlier node started.

struct Cut {
  # Freezes the VM's state in a keeper, and records that as a snapshot, pinned for the caller.
}

struct Frozen {
  snapshot @0 :Records.Snapshot;
  pauseNanos @1 :UInt64;
  machine @2 :Data;
  topLayer @3 :Text;  # The disk layer that takes the VM's writes from here on.
}

struct Suspend {}

struct Exited {
  # A VMM has ended.
  union {
    poweredOff @0 :Void;
    failure @1 :Text;
    terminated @2 :Void;  # On the node's order.
  }
}

# To a fork tree.

struct Grow {
  # Adds VMs that carry on from a snapshot: a template's, or else a member's cut, whose pin the tree takes over.
  snapshot @0 :Text;
  parent @1 :Text;
  vms @2 :List(Text);
  receipt @3 :Records.Receipt;  # All but its VMs.
}

struct Settle {}
# Answered when none of the tree's snapshots is being written.

# To a snapshot.

struct Sprout {
  # Starts these VMs: all, or none.
  vms @0 :List(Text);
  as @1 :Start.Identity;
}

struct Sprouted {
  vms @0 :List(Started);
}

struct Persist {}
# Makes the snapshot durable, and lets its keeper go.

# To a template.

struct GetSnapshot {
  unusable @0 :Text;  # A snapshot that could not be restored. The template boots again if it is this one.
}

# To the hypervisor, which has the effects.

struct Start {
  vm @0 :Text;
  snapshot @1 :Text;
  from @2 :Source;
  as @3 :Identity;

  enum Source {
    keeper @0;
    layers @1;
  }

  enum Identity {
    newVm @0;
    sameVm @1;
  }
}

struct Started {
  vm @0 :Text;
  vmmPid @1 :UInt32;
  topLayer @2 :Text;
}

struct Attach {
  # Connects to a VMM that runs already, unless there is a connection, and says how it stands.
  vm @0 :Text;
}

struct Watch {
  # Answered with `Exited` when this VM's VMM ends, or at once if it has.
  vm @0 :Text;
}

struct Freeze {
  vm @0 :Text;
  snapshot @1 :Text;
  then @2 :Control.Vmm.AfterCut;
}

struct Thaw {
  vm @0 :Text;
}

struct Store {
  snapshot @0 :Text;
}

struct Stored {
  memoryLayers @0 :List(Text);
}

struct Release {
  # Ends a snapshot's keeper.
  snapshot @0 :Text;
}

struct Terminate {
  # Ends a VM's VMM, if it has one. Its console's log stays only if it has a record.
  vm @0 :Text;
}

struct Sweep {}
# Ends the VMMs, and removes the logs, that no VM's record accounts for.

struct Bake {
  # Boots the node's guest, and stores its snapshot.
  size @0 :Api.VmSize;
}
