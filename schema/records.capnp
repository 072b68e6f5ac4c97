@0xc82f5b76e1a4d039;
# What a node stores: the values of its catalog, and the index of a layer file.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::records");

using Api = import "api.capnp";
using Git = import "git.capnp";
using Tenants = import "tenants.capnp";

const formatVersion :UInt32 = 1;
# Stands in front of each value in the catalog, and in the header of each layer file.

enum Secrets {
  unknown @0;
  none @1;
  some @2;
}

struct Guest {
  # What a VM boots, at first and at every reboot.

  kernel @0 :Text;     # A file id.
  initramfs @1 :Text;  # A file id, or empty.
  commandLine @2 :Text;
  readyText @3 :Text;  # Set for a guest without an agent: it has booted when its console shows this.
  devPort @4 :UInt16;  # Of the dev server that it starts, or 0.
  secrets @5 :Secrets; # Whether a spec's are on its disk.
}

struct Layer {
  # A link in a chain of memory or disk layers. A chain is named by its top layer, and what that name stands for
  # never changes. A merge gives a layer another file, which holds some of its ancestors too, and another parent.

  id @0 :Text;
  parent @1 :Text;
  file @2 :Text;
  sealed @3 :Bool;       # The file is known to be final and synced. Only a disk layer is recorded before that.
  storedBytes @4 :UInt64;
  verified @5 :Text;     # The host's boot and the file's change time, when all its pages were last known good.
  unused @6 :Text;
  tenant @7 :Text;       # These two are charged for it. An image has neither, and an import or a template no VM.
  vm @8 :Text;

  copies @9 :List(Blob);
  # Layer files in the bucket, oldest first, that together hold what `file` does. While `file` is empty, the layer is
  # dropped: only the bucket has it. Otherwise they may have been collected since.
}

struct Vm {
  id @0 :Text;
  state @1 :Api.VmState;
  cause @2 :Api.Cause;
  reason @3 :Text;
  parent @4 :Text;
  tree @5 :Text;
  size @6 :Api.VmSize;
  guest @7 :Guest;
  createdUnixNanos @8 :Int64;
  lastUsedUnixNanos @9 :Int64;  # While it has no VMM.
  policy @10 :Api.VmPolicy;
  labels @11 :List(Api.Label);

  identity @12 :Text;
  # The VM whose name and keys its guest has. After a rollback that may be another, until its next start.

  snapshot @13 :Text;
  # Its latest cut, or the one that it started from. A suspended VM resumes from here. Empty from a stop until the
  # next cut.

  disk @14 :Text;       # A layer, or empty.
  topLayer @15 :Text;   # The file with its writes on top of `disk`. It stays after a crash, until it is salvaged.
  nextLayer @16 :Text;  # The file that a cut puts on top. It is recorded first, so that a crash can't lose it.

  vmmPid @17 :UInt32;
  hostBoot @18 :Text;   # The boot of the host in which its last VMM started.

  tenant @19 :Text = "default";
  grants @20 :List(Grant);
  builds @21 :Bool;     # It runs a recipe's steps or awaits its secrets, and is of no use to the next node.

  held @24 :Bool;       # It runs, and is shown as `held`.
  previewEpoch @25 :UInt32;
  unsalvagedBytes @26 :UInt64;  # What its top and next layers take, from a crash until they are salvaged.
  name @27 :Text;
  expiresUnixNanos @28 :Int64;  # Or 0, also from the end of one lifetime until the VM runs again.
  nextSize @29 :Api.VmSize;     # Null, or what it gets when it next has no memory.
  work @30 :Api.Work;           # That of its earlier VMMs.
  generation @31 :UInt64;       # Grows whenever it comes to another node.

  move :group {
    to @22 :Text;       # The node that it is migrating to, or has just reached. It is shown as `migrating` meanwhile.
    wakes @23 :Bool;    # It was suspended for this, and is to run again wherever it ends up.
  }
}

struct Grant {
  info @0 :Git.GrantInfo;
  username @1 :Text;        # For a service, the name of the header whose value the password is.
  password @2 :Text;        # Only on its way to the catalog, or to another node.
  sealedPassword @3 :Data;  # See storage/catalog/vault.h.
}

struct Meter {
  # The compute of a VM, or of a tenant, but for what is running now.

  cpuSeconds @0 :Float64;
  memoryByteSeconds @1 :Float64;
  runningSinceUnixNanos @2 :Int64;  # Or 0.
}

struct Token {
  info @0 :Tenants.TokenInfo;
  hash @1 :Text;  # SHA-256 of the secret.
}

struct Repository {
  info @0 :Git.RepositoryInfo;  # Without its URL.
  openPushes @1 :UInt32;        # Their changes may be in git's files, and not yet in the catalog.
  generation @2 :UInt64;        # As in `Vm`.
}

struct CachedStep {
  tenant @0 :Text;
  hash @1 :Text;  # Of the steps so far.
  snapshot @2 :Text;
  lastUsedUnixNanos @3 :Int64;
}

struct Snapshot {
  # A manifest. It is collected when nothing refers to it.

  id @0 :Text;
  size @1 :Api.VmSize;
  guest @2 :Guest;
  createdUnixNanos @3 :Int64;
  vm @4 :Text;
  identity @5 :Text;  # As in `Vm`.
  disk @6 :Text;      # A layer, or empty.
  durable @7 :Bool;   # Until then, a keeper has its memory.

  memory @8 :Text;
  # A layer: once durable its own memory, which a stopped VM's lacks, and before that the base to compare with.

  parent @9 :Text;    # Until it is being written: the earlier cut whose memory will be that base.
  tenant @10 :Text;
}

struct TreeMember {
  id @0 :Text;
  parent @1 :Text;
  pauseNanos @2 :UInt64;
  children @3 :UInt64;  # Members whose parent this is. A deleted VM stays a member until it has none.
}

struct Template {
  # The snapshot of a freshly booted guest of one size. No two tenants share one, since all its VMs have the same
  # kernel layout, and the secrets that the kernel chose at its boot.

  snapshot @0 :Text;
  edition @1 :Text;  # Names the guest's files and the host's CPU.
  createdUnixNanos @2 :Int64;
  size @3 :Api.VmSize;
  image @4 :Text;    # Empty for the node's default. A tenant's own has the name that its snapshot has.
  tenant @5 :Text;
}

struct IdempotentResult {
  # The answer to a request that had an idempotency key.

  key @0 :Text;
  request @1 :Text;  # What was asked, in a canonical form.
  vms @2 :List(Api.VmInfo);
  pauseNanos @3 :UInt64;
  snapshot @4 :Api.SnapshotInfo;
  tenant @5 :Text = "default";
  repository @6 :Git.RepositoryInfo;
}

struct Node {
  id @0 :Text;
  hasTenants @1 :Bool;  # Until then, the VMs and snapshots are in no tenant's indexes.
  firstTailEvent @2 :UInt64;
  # The events before this one are in no tenant's tail. While it is 0, records may have passwords in the clear.
  needsCompaction @3 :Bool;  # The catalog's files may still have those.
}

struct PreparedHandover {
  # One node's part in a hand-over. It stands until the node has carried out the verdict.

  id @0 :Text;
  leaving @1 :Text;           # A VM, a published snapshot or a repository. It takes no change meanwhile.
  vms @2 :List(Arrival);      # These and the rest come into effect if the hand-over is committed.
  snapshot @3 :Api.SnapshotInfo;
  repository @4 :Repository;
  refs @5 :List(Git.RefChange);  # That repository's.
  result @6 :IdempotentResult;

  struct Arrival {
    record @0 :Vm;                  # It doesn't run.
    isNew @1 :Bool;                 # A fork.
    lineage @2 :List(TreeMember);   # Itself, and then its ancestors.
    meter @3 :Meter;
    followed @4 :List(Text);        # The commands that have clients.
  }
}

enum Verdict {
  aborted @0;
  committed @1;
}

struct Listing {
  # What etcd knows of a VM, a published snapshot or a repository.

  tenant @0 :Text;
  node @1 :Text;
  union {
    vm @2 :Api.VmInfo;
    snapshot @3 :Api.SnapshotInfo;
    repository @4 :Git.RepositoryInfo;
  }
}

struct Notice {
  # Something that etcd has yet to be told of.

  subject @0 :Text;  # An id, or a tenant's name behind "tenant/".
  tenant @1 :Text;
  name @2 :Text;     # The one that a deletion frees.
  number @3 :UInt64; # A later notice on the same subject has a higher one.
  change @4 :Change;

  enum Change {
    present @0;
    deleted @1;
    departed @2;  # To another node.
  }
}

struct Shared {
  # A copy of a value in etcd.
  value @0 :Data;
}

struct Reference {
  target @0 :Text;
  tenant @1 :Text = "default";  # Of a target that is only a name.
}

struct Count {
  count @0 :UInt64;
}

struct Blob {
  # A file's bytes in the bucket. It never changes.

  id @0 :Text;
  sizeBytes @1 :UInt64;
}

struct Hold {
  # This node's claim on a blob, which keeps other nodes from collecting it.

  blob @0 :Blob;
  marks @1 :List(Text);  # The objects that say so. Each is recorded before it is written.
  isValid @2 :Bool;      # One of them is known to have come in time.
  copyOf @3 :Text;       # A layer or a boot file.
}

struct Entry {
  # All that the bucket knows of one VM, snapshot, repository, tenant or token, in one node's log.

  subject @0 :Text;  # As in `Notice`.
  isRemoved @1 :Bool;
  generation @2 :UInt64;
  hasDeparted @3 :Bool;  # To another node, whose log may not have it yet.
  isUnlisted @4 :Bool;   # etcd may never have heard of it.

  vm @5 :PreparedHandover.Arrival;
  wasRunning @6 :Bool;
  stateUnixNanos @7 :Int64;

  snapshot @8 :Api.SnapshotInfo;

  manifest @9 :Snapshot;  # These four belong to a VM or a snapshot.
  machine @10 :Data;      # Compressed with zstd.
  layers @11 :List(Layer);  # Parents first, and all dropped.
  bootFiles @12 :List(BootFile);

  repository @13 :Repository;
  refs @14 :List(Git.RefChange);
  parcels @15 :List(Parcel);

  tenant @16 :Tenants.TenantInfo;
  meter @17 :Meter;  # The tenant's, on this node.
  token @18 :Token;

  struct BootFile {
    id @0 :Text;
    blob @1 :Blob;
  }

  struct Parcel {
    # Some of a repository's files, one after another.

    blob @0 :Blob;
    files @1 :List(File);

    struct File {
      path @0 :Text;
      sizeBytes @1 :UInt64;
    }
  }
}

struct Segment {
  # One object of a node's log in the bucket.

  first @0 :UInt64;  # The segments from that one to this have all entries. 0 while a recovery still writes them.
  unixNanos @1 :Int64;  # When the node last learnt of a change to the tenants or tokens.
  previewKey @2 :Data;
  entries @3 :List(Entry);
}

struct Marker {
  # Says whose a bucket is.

  id @0 :Text;
  era @1 :Text;  # Each recovery begins a new one, and only the nodes of that era may write.
}

struct Attachment {
  # A node's relation to its bucket.

  writer @0 :Text;   # The name of its log.
  url @1 :Text;
  marker @2 :Marker;  # Null until it has first reached the bucket.
  isRecovering @3 :Bool;
  needsSweep @4 :Bool;

  firstSegment @5 :UInt64;
  lastSegment @6 :UInt64;
  isLastSent @7 :Bool = true;
  lastSubjects @8 :List(Text);  # Those of the last segment, until it is sent.
  weight @9 :UInt64;            # Of what the log has gained since its first segment.
  hasOldSegments @10 :Bool;     # There may be some that are no longer needed.
  earlierStates @11 :List(Int64);  # For each of `lastSubjects`, the `stateUnixNanos` that the bucket is sure to have.
}

struct LayerIndex {
  extents @0 :List(Extent);  # Ascending, and without overlap.

  struct Extent {
    firstPage @0 :UInt32;
    pageCount @1 :UInt32;
    firstSlot @2 :UInt32;  # Slot n is page n + 1 of the file. 0xffffffff: these pages are zero.
  }
}

struct ArchiveHeader {
  # The beginning of an export. storage/archive/archive.h gives the format.

  source @0 :Text;  # The id of what was exported.
  size @1 :Api.VmSize;
  createdUnixNanos @2 :Int64;
  labels @3 :List(Api.Label);
  commandLine @4 :Text;
  readyText @5 :Text;
  machine @6 :Data;  # A `saved::Machine`, if there is memory.

  union {
    vm @7 :Api.VmPolicy;
    snapshot :group {
      name @8 :Text;
      vm @9 :Text;
      egress @11 :Api.Egress;
    }
  }

  devPort @10 :UInt16;
  secrets @12 :Secrets;
}
