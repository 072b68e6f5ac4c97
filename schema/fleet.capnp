@0xa95c27e1d4f8b306;
# The messages of the actors that a CAF program embeds. actors/fleet.h pairs each request with its reply. Most requests
# are not here, since they are the parameters of a method in api.capnp: see $message in annotations.capnp.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::fleet");

using Api = import "api.capnp";

const maxOutputBytes :UInt64 = 0x10000000;  # 256 MiB

struct Done {}

# To the fleet's actor.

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

struct Nodes {
  nodes @0 :List(Api.MemberInfo);
}

struct Events {
  # To a subscriber.
  events @0 :List(Api.Event);
}

# To a VM's actor.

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
