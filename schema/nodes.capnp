@0xc7a4e19d5b38f260;
# The part of the public API that describes a cluster. api.capnp has the calls.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::api");

interface MigrationWatcher {
  update @0 (progress :MigrationProgress);
  # The migration doesn't wait for the answer, and skips updates while one is under way.
}

interface DrainWatcher {
  update @0 (progress :DrainProgress);
  # As in `MigrationWatcher`.
}

struct MigrationProgress {
  phase @0 :Phase;
  target @1 :Text;
  rounds @2 :UInt32;       # Each sends what has changed since the last.
  sentBytes @3 :UInt64;    # In all rounds.
  totalBytes @4 :UInt64;   # The same, with the rest of this round.
  slowdown @5 :UInt32 = 1; # The guest runs for one part of this many, so that the link can keep up.
  pauseNanos @6 :UInt64;   # At the end: from the order to stop the guest until it took commands again.

  enum Phase {
    copying @0;
    handingOver @1;  # It can't be cancelled any more.
    done @2;
  }
}

struct DrainProgress {
  moved @0 :UInt64;  # VMs, snapshots and repositories.
  left @1 :UInt64;
}
