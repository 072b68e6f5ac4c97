@0xe1b6d03f94a7c852;
# Between the nodes of a cluster, over mutual TLS. A peer is trusted like an administrator. Requests for actors are not
# here: they travel as CAF's messages, through the sinks of `Port.meet`.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::peer");

using Agent = import "agent.capnp".Agent;
using Api = import "api.capnp";
using Git = import "git.capnp";
using Msg = import "messages.capnp";
using Nodes = import "nodes.capnp";
using Previews = import "previews.capnp".Previews;
using Records = import "records.capnp";
using Tenants = import "tenants.capnp";

const protocolVersion :UInt32 = 3;
# Of this file, of messages.capnp, and of the API as nodes call it. Nodes of different versions refuse each other, so
# only `Port.meet` and `Member` must stay as they are. The first release's nodes name none, which reads as 0.

interface Port {
  # A connection's bootstrap capability.

  meet @0 (node :Text, peer :Peer, actors :Api.ByteSink, version :UInt32)
      -> (node :Text, peer :Peer, actors :Api.ByteSink, version :UInt32);
  # Makes this the connection between two nodes, for calls in both directions. The sinks carry CAF's protocol.

  receiver @1 (source :Text, target :Text) -> (receiver :TransferReceiver);
  # Makes this a connection for stored bytes, which hold up no other call then.
}

interface Peer {
  # One node, and only what it has itself.

  find @0 (id :Text) -> (tenant :Text);
  # Of a VM, a snapshot or a repository. Empty if it isn't here. Waits for the verdict on one that is being handed over.

  tenant @1 (token :Tenants.TokenInfo, actsAs :Text) -> (tenant :Api.Tenant);
  previews @2 () -> (previews :Previews);
  tree @3 (request :Msg.ListTree) -> (page :Msg.TreePage);

  publish @4 () -> (revision :Int64);
  # Returns when etcd knows all that the node has made, changed or deleted. The revision is that of its last change to
  # what all nodes keep a copy of.

  catchUp @5 (revision :Int64);

  relay @6 (vm :Text, command :Text, follower :Text, visit :Visit) -> (agent :Agent);
  # The VM's agent, for one command. Its calls fail with `unavailable` when the connection to the guest breaks, or the
  # VM moves. A command whose agent is dropped waits a while for its follower, and is then detached.

  resolve @7 (repository :Text, revision :Text) -> (commit :Text, branch :Text, mayHaveSubmodules :Bool);

  openGit @8 (repository :Text, output :Api.ByteSink, guardsDefaultBranch :Bool)
      -> (input :Api.ByteSink, stream :Api.PortStream);
  # HTTP, whose requests are all allowed, and all go to this repository.

  result @9 (tenant :Text, key :Text) -> (result :Records.IdempotentResult);
  # Waits for the requests with this key that are under way. Null if there is none.

  keepResults @10 (results :List(Records.IdempotentResult));

  inherit @11 (tenant :Text, meter :Records.Meter);
  # The compute that a tenant has used on a node that is drained.

  offer @12 (need :Need) -> (room :UInt32, missingBytes :UInt64);
  # How many such VMs would fit. Fails with `noCapacity` for none, and with `incompatible`.

  lend @13 (snapshot :Text, borrower :Text) -> (loan :Hold);
  # Until it is dropped, that node can start VMs from this node's snapshot.

  snapshotNeed @14 (snapshot :Text) -> (need :Need);

  migrate @15 (vm :Text, target :Text, watcher :Nodes.MigrationWatcher)
      -> (info :Api.VmInfo, progress :Nodes.MigrationProgress);
  cancelMigration @16 (vm :Text);

  relocate @17 (vm :Text) -> (moved :Bool);
  # Moves a VM that doesn't run, and for which this node has no room, to one that has.

  spread @18 (request :Msg.Fork) -> (result :Records.IdempotentResult);
  # A fork that doesn't fit on this node.

  drain @19 (watcher :Nodes.DrainWatcher) -> (progress :Nodes.DrainProgress);

  sync @20 (thorough :Bool);
  # This node's part of `Admin.sync`.

  awaitSent @21 (things :List(Text)) -> (absent :List(Text));
  # Returns when the node's log in the bucket has those of the things that the node has.

  rescue @22 (orphans :List(Orphan), skipsDamaged :Bool) -> (taken :List(Text));
  # Takes over a forgotten node's things from the bucket, but for those whose owner in etcd has changed meanwhile.

  enum Visit {
    first @0;  # Wakes the VM.
    again @1;
  }
}

struct Orphan {
  entry @0 :Records.Entry;
  owner @1 :Text;  # Or empty.
}

interface Hold {}

interface TransferReceiver {
  # Takes stored things from another node. Dropping it discards all that no hand-over or VM refers to.

  survey @0 (ids :List(Text)) -> (present :List(Text));
  # Of layers, boot files and snapshots. Those that the node has are kept for as long as the receiver.

  write @1 (offset :UInt64, data :Data) -> stream;
  # To the next file, which an `end` call ends. What is not written is a hole.

  endLayer @2 (layer :Records.Layer, sizeBytes :UInt64);
  # Checks all its pages. Its parent must be there. A dropped layer comes without bytes, and stays in the bucket.

  endBootFile @3 (id :Text, sizeBytes :UInt64);
  endRepositoryFile @4 (repository :Text, path :Text, sizeBytes :UInt64);

  putSnapshot @5 (manifest :Records.Snapshot, machine :Data);
  borrow @6 (info :Api.SnapshotInfo);

  prepare @7 (handover :Records.PreparedHandover);
  # Durably promises to take what it names if the hand-over is committed. If the receiver is dropped before `settle`, the
  # node asks etcd for the verdict.

  settle @8 (verdict :Records.Verdict) -> (vms :List(Api.VmInfo));
  # Returns when the VMs that are to run do, or can't.

  endConsole @9 (vm :Text, sizeBytes :UInt64);
}

struct Need {
  memoryBytes @0 :UInt64;
  machine @1 :Data;                # A `saved::Machine` with only its CPU model and first vCPU. Empty for a VM that boots.
  chains @2 :List(List(Records.Layer));  # Oldest first.
  runs @3 :Bool;                   # Else it takes no memory yet.
}

struct Member {
  # In etcd, until the node is removed.

  id @0 :Text;
  address @1 :Text;
  draining @2 :Bool;
  bucketWriter @3 :Text;       # The name of its log in the bucket, if it has one.
  isBeingForgotten @4 :Bool;   # It gets no lease any more.
  standingSeconds @5 :UInt32;  # How long it runs its VMs without a word from etcd or the bucket.
}
