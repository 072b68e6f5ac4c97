@0xc82f5b76e1a4d039;
# What a node stores: the values of its catalog, and the index of a layer file.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::records");

using Api = import "api.capnp";

const formatVersion :UInt32 = 1;
# Stands in front of each value in the catalog, and in the header of each layer file.

struct Guest {
  # What a VM boots, at first and at every reboot.

  kernel @0 :Text;     # A file id.
  initramfs @1 :Text;  # A file id, or empty.
  commandLine @2 :Text;
  readyText @3 :Text;  # Set for a guest without an agent: it has booted when its console shows this.
}

struct Vm {
  id @0 :Text;
  state @1 :Api.VmState;
  reason @2 :Text;
  parent @3 :Text;
  tree @4 :Text;
  size @5 :Api.VmSize;
  guest @6 :Guest;
  createdUnixNanos @7 :Int64;
  snapshot @8 :Text;  # Its latest cut, or the one that it started from. A suspended VM resumes from here.
  topLayer @9 :Text;  # The disk layer with its writes since then. Empty while suspended.
  vmmPid @10 :UInt32;
}

struct Snapshot {
  # A manifest. It keeps its parent and its files alive, and is collected when nothing refers to it.

  id @0 :Text;
  parent @1 :Text;
  size @2 :Api.VmSize;
  guest @3 :Guest;
  createdUnixNanos @4 :Int64;
  diskLayers @5 :List(Text);    # What it adds to its parent's disk, oldest first.
  memoryLayers @6 :List(Text);  # Its whole memory, oldest first. Empty until the snapshot is durable.
}

struct TreeMember {
  id @0 :Text;
  parent @1 :Text;
  pauseNanos @2 :UInt64;
  children @3 :UInt64;  # Members whose parent this is. A deleted VM stays a member until it has none.
}

struct Template {
  # The snapshot of a freshly booted guest of one size.

  snapshot @0 :Text;
  edition @1 :Text;  # Names the guest's files and the host's CPU.
  createdUnixNanos @2 :Int64;
  size @3 :Api.VmSize;
}

struct Receipt {
  # The answer to a request that had an idempotency key.

  key @0 :Text;
  request @1 :Text;  # What was asked, in a canonical form.
  vms @2 :List(Api.VmInfo);
  pauseNanos @3 :UInt64;
}

struct Node {
  id @0 :Text;
}

struct Reference {
  target @0 :Text;
}

struct ReferenceCount {
  count @0 :UInt64;
}

struct LayerIndex {
  extents @0 :List(Extent);  # Ascending, and without overlap.

  struct Extent {
    firstPage @0 :UInt32;
    pageCount @1 :UInt32;
    firstSlot @2 :UInt32;  # Slot n is page n + 1 of the file. 0xffffffff: these pages are zero.
  }
}
