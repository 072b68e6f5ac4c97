@0xa95c27e1d4f8b306;
# The messages of the actors that a CAF program embeds. actors/fleet.h pairs each request with its reply. One without a
# comment does what api.capnp says of the call that has its name.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::fleet");

using Api = import "api.capnp";

const maxOutputBytes :UInt64 = 0x10000000;  # 256 MiB

struct Done {}

# To the fleet's actor.

struct Create {
  spec @0 :Api.VmSpec;
  idempotencyKey @1 :Text;
}

struct GetVm {
  id @0 :Text;
}

struct ListVms {
  cursor @0 :Text;
  limit @1 :UInt32 = 100;
  states @2 :List(Api.VmState);
  labels @3 :List(Api.Label);
}

struct ListSnapshots {
  cursor @0 :Text;
  limit @1 :UInt32 = 100;
  labels @2 :List(Api.Label);
}

struct Describe {
  # Up to 1,000 VMs and snapshots. Those that are gone are left out of the answer.
  ids @0 :List(Text);
}

struct Page {
  vms @0 :List(Api.VmInfo);
  snapshots @1 :List(Api.SnapshotInfo);
  nextCursor @2 :Text;
}

struct DeleteSnapshot {
  idOrName @0 :Text;
}

struct ListNodes {}

struct Nodes {
  nodes @0 :List(Api.MemberInfo);
}

struct Subscribe {
  from @0 :Api.EventPosition;
}

struct Events {
  # To a subscriber.
  events @0 :List(Api.Event);
}

# To a VM's actor.

struct Inspect {}

struct Run {
  # Runs a command to its end.
  command @0 :Api.Command;
  input @1 :Data;
  outputLimitBytes @2 :UInt64 = 0x1000000;  # 16 MiB of each stream are kept.
}

struct Ran {
  exit @0 :Api.Exit;
  stdout @1 :Data;
  stderr @2 :Data;
  droppedBytes @3 :UInt64;  # What came after the limit.
}

struct Fork {
  count @0 :UInt32 = 1;
  idempotencyKey @1 :Text;
}

struct TakeSnapshot {
  name @0 :Text;
  labels @1 :List(Api.Label);
  idempotencyKey @2 :Text;
}

struct Suspend {}
struct Resume {}
struct Start {}
struct Delete {}

struct Stop {
  graceMillis @0 :UInt64 = Api.defaultGraceMillis;
  exactGrace @1 :Bool;
}

struct Rollback {
  snapshot @0 :Text;
}

struct Update {
  policy @0 :Api.PolicyChange;
  setLabels @1 :List(Api.Label);
  removeLabels @2 :List(Text);
}

struct Migrate {
  node @0 :Text;
}
