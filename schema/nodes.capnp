@0xc7a4e19d5b38f260;
# The part of the public API that describes nodes and their cluster. api.capnp has the calls.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::api");

using import "annotations.capnp".optional;

interface MigrationWatcher {
  update @0 (progress :MigrationProgress);
  # The migration doesn't wait for the answer, and skips updates while one is under way.
}

interface DrainWatcher {
  update @0 (progress :DrainProgress);
  # As in `MigrationWatcher`.
}

struct MigrationProgress {
  # How far a VM's move has come.

  phase @0 :Phase;
  target @1 :Text;
  rounds @2 :UInt32;       # Each sends what has changed since the last.
  sentBytes @3 :UInt64;    # In all rounds.
  totalBytes @4 :UInt64;   # The same, with the rest of this round.
  slowdown @5 :UInt32 = 1; # The guest runs for one part of this many, so that the link can keep up.
  pauseNanos @6 :UInt64;   # At the end: from the order to stop the guest until it took commands again.

  enum Phase {
    # What the move is doing.

    copying @0;
    handingOver @1;  # It can't be cancelled any more.
    done @2;
  }
}

struct DrainProgress {
  # How far a node's drain has come.

  moved @0 :UInt64;  # VMs, snapshots and repositories.
  left @1 :UInt64;
  problem @2 :Text $optional;  # Why the last attempt has left something behind.
}

struct BucketStatus {
  # How far a node's bucket is behind it. The last two count from the node's start.

  url @0 :Text;
  problem @1 :Text $optional;  # Why something is not being sent.
  unsent @2 :UInt64;           # VMs, snapshots, images, repositories, tenants and tokens that have unsent changes.
  lagNanos @3 :UInt64;         # The age of the oldest such change.
  droppedBytes @4 :UInt64;     # Of the layers that the node has dropped from its disk, since the bucket has them.
  sentBytes @5 :UInt64;
  fetchedBytes @6 :UInt64;
}

struct VmCopy {
  # What the bucket has of a VM.

  stateUnixNanos @0 :Int64 $optional;  # When the VM had the memory and disk that are there. 0 if nothing is.
  unsent @1 :Bool;                     # A change or a checkpoint is yet to be sent.
  missingBytes @2 :UInt64;             # What the node must still fetch before the VM can run.
}

struct Rescued {
  # A VM, a snapshot, an image or a repository of a node that was removed.

  id @0 :Text;
  node @1 :Text $optional;             # The node that has it now. Empty if the bucket had no copy, and it is lost.
  stateUnixNanos @2 :Int64 $optional;  # For a VM, as in `VmCopy`.
  wasRunning @3 :Bool;                 # The VM is back at its last checkpoint, and has lost what it did since.
}

struct Vitals {
  # What a node remembers of its recent work, since it started. Each list has the oldest first.

  actors @0 :List(ActorCount);
  load @1 :List(Load);       # Every 5 seconds of the last 30 minutes in which a VM ran, or this was asked for.
  timings @2 :List(Timing);  # The last 200 of each operation.

  struct ActorCount {
    # How many actors of one kind a node has.

    kind @0 :Text;
    count @1 :UInt32;
  }

  struct Load {
    # How busy a node is.

    unixNanos @0 :Int64;
    runningVms @1 :UInt32;
    cpuShare @2 :Float32;     # Of all the host's CPUs, since the sample before.
    memoryShare @3 :Float32;  # Of the host's RAM.
  }

  struct Timing {
    # How long one kind of operation takes.

    unixNanos @0 :Int64;
    operation @1 :Operation;
    nanos @2 :UInt64;
  }

  enum Operation {
    # What a node times.

    create @0;
    fork @1;
    forkPause @2;  # The part of a fork for which the parent stood still.
    resume @3;
    suspend @4;
  }
}

struct VmMemory {
  # How much of the host's RAM a VM uses.

  id @0 :Text;
  sharedBytes @1 :UInt64;   # Pages that another process maps too, as a fork does.
  privateBytes @2 :UInt64;
}
