@0xd1c8a3f07b5e4921;
# Ramet's public API. A connection's bootstrap capability is a `Gateway`.
#
# Errors: a failed call throws an exception whose text holds `ramet:CODE: message`, where CODE is the name of
# an `ErrorCode`. RPC libraries put words of their own in front, so search for the first `ramet:`. An
# exception without it comes from the transport.
#
# Unless a method says otherwise, it is safe to retry, and dropping a capability changes nothing.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::api");

enum ErrorCode {
  internal @0;           # A fault in Ramet or its host. Treat codes that you don't know like this one.
  invalidArgument @1;    # The request is wrong as it stands.
  notFound @2;           # Nothing has this id.
  unauthenticated @3;    # The token is missing or wrong.
  permissionDenied @4;
  wrongState @5;         # The object's state doesn't allow this.
  noCapacity @6;         # The node lacks the room. Nothing was created.
  unavailable @7;        # A passing condition: try again.
  deadlineExceeded @8;   # The guest or its VMM didn't answer in time.
  corrupt @9;            # Stored bytes failed their check.
  incompatible @10;      # A format, protocol or CPU feature that this node can't handle.
  guestFailed @11;       # The guest or its agent crashed, or broke the protocol.
  programNotFound @12;   # exec: the guest has no such program.
  directoryNotFound @13; # exec: the guest has no such working directory.
  userNotFound @14;      # exec: the guest has no such user.
}

const maxCpus :UInt32 = 32;
const minMemoryBytes :UInt64 = 0x8000000;     # 128 MiB
const maxMemoryBytes :UInt64 = 0x1000000000;  # 64 GiB
const maxDiskBytes :UInt64 = 0x10000000000;   # 1 TiB
const maxForkCount :UInt32 = 1000;
const maxPageSize :UInt32 = 1000;
const maxKeyBytes :UInt32 = 256;              # An idempotency key.
const maxCommandBytes :UInt32 = 0x100000;     # 1 MiB: a `Command`, with its arguments and environment.
const maxMessageBytes :UInt32 = 0x400000;     # 4 MiB: a larger message to the node ends the connection.
const maxOpenCalls :UInt32 = 0x10000;         # So do more calls than this whose results are yet to be released.

interface Gateway {
  login @0 (token :Text) -> (tenant :Tenant);
  # On the node's unix socket, which only its owner can open, an empty token stands for the administrator's.
  # A TCP connection that hasn't logged in after 10 seconds is closed.
}

interface Tenant {
  # Everything that one token may do.

  create @0 (spec :VmSpec, idempotencyKey :Text) -> (vm :Vm, info :VmInfo);
  # Returns when the VM takes commands. The first VM of each size waits for a boot; later ones are restored
  # from its snapshot.
  #
  # Safe to retry only with a key: for 24 hours, the same key and request give the same answer and create
  # nothing more. The same key with another request is `invalidArgument`.

  getVm @1 (id :Text) -> (vm :Vm);

  listVms @2 (cursor :Text, limit :UInt32 = 100) -> (vms :List(VmInfo), nextCursor :Text);
  # Oldest first. Start with an empty cursor; `nextCursor` is empty after the last page.

  getNode @3 () -> (node :Node);
  # The node that serves this connection. For administrators.
}

interface Node {
  info @0 () -> (info :NodeInfo);

  shutDown @1 ();
  # Suspends every running VM and ends the node. If a VM can't be suspended, it and the node run on.

  measureMemory @2 () -> (vmmBytes :UInt64);
  # What the running VMMs take, with their page tables. A shared page counts once. Takes milliseconds for each VM.
}

interface Vm {
  # A VM lives until it is deleted, whoever holds this capability.

  info @0 () -> (info :VmInfo);

  exec @1 (command :Command, stdout :ByteSink, stderr :ByteSink) -> (process :Process, stdin :ByteSink);
  # Starts a command, and returns once it runs. Wakes a suspended VM. Not safe to retry.
  #
  # A slow sink slows the command down; an absent one discards the output. The command's standard input stays
  # open until `stdin.end()`. Input that it no longer reads is discarded.

  fork @2 (count :UInt32 = 1, idempotencyKey :Text) -> (forks :List(Fork), pauseNanos :UInt64);
  # Makes `count` VMs whose processes, memory and disk carry on from one instant of this one: all, or none.
  # Returns when all take commands. `pauseNanos` is how long this VM stood still. Keys work as in `create`.

  tree @3 (cursor :Text, limit :UInt32 = 100) -> (members :List(TreeMember), nextCursor :Text);
  # The fork tree that this VM belongs to, paged like `listVms`.

  readConsole @4 (offset :UInt64) -> (data :Data, nextOffset :UInt64);
  # What the guest has written to its serial port from `offset` on. The last 1 MiB is kept, so `data` may begin
  # later than asked. A new VM's log begins with the last 32 KiB of its parent's.

  writeConsole @5 (data :Data);
  # Types on the serial port. `unavailable` if more than 4 KiB would be waiting. Not safe to retry.

  delete @6 ();
  # Ends the VM at once and frees what no other VM shares. Its forks live on. A retry gives `notFound`.

  struct Fork {
    vm @0 :Vm;
    info @1 :VmInfo;
  }
}

interface Process {
  # Dropping this capability before the command has ended kills the command and all that it started.

  wait @0 () -> (exit :Exit);
  # Returns when the command's first process has ended and its output has been delivered. Processes that it
  # left in the background live on, and what they print later is discarded.

  signal @1 (number :UInt8);
  # Sends a Linux signal to the command's process group. Not safe to retry.
}

interface ByteSink {
  write @0 (data :Data) -> stream;

  end @1 ();
  # No more data follows. Reports the failure of any earlier write.
}

struct VmSpec {
  # The node's configuration decides what is left out.

  cpus :union {
    default @0 :Void;
    count @1 :UInt32;
  }
  memory :union {
    default @2 :Void;
    bytes @3 :UInt64;  # A multiple of 2 MiB.
  }
  disk :union {
    default @4 :Void;
    bytes @5 :UInt64;  # A multiple of 1 MiB. The root filesystem fills the disk.
  }
}

struct VmSize {
  cpus @0 :UInt32;
  memoryBytes @1 :UInt64;
  diskBytes @2 :UInt64;
}

enum VmState {
  starting @0;
  running @1;
  suspending @2;
  suspended @3;  # Stored whole, with no process. The next command or fork wakes it.
  migrating @4;
  stopped @5;    # The guest powered off.
  failed @6;     # See `VmInfo.reason`.
}

struct VmInfo {
  id @0 :Text;
  state @1 :VmState;
  reason @2 :Text;             # Why the VM failed.
  node @3 :Text;
  parent @4 :Text;             # The VM that it was forked from, which may be gone. Empty after `create`.
  tree @5 :Text;
  size @6 :VmSize;
  createdUnixNanos @7 :Int64;
  vmmPid @8 :UInt32;           # Its process on the node's host, or 0. For operators.
}

struct TreeMember {
  id @0 :Text;
  parent @1 :Text;        # Empty for the root.
  pauseNanos @2 :UInt64;  # How long the parent stood still for this fork.
  union {
    deleted @3 :Void;     # Listed for as long as it has descendants.
    state @4 :VmState;
  }
}

struct Command {
  argv @0 :List(Text);             # No shell is involved. A bare program name is looked up in PATH.
  user @1 :Text;                   # A name or a number. Default: root.
  directory @2 :Text;              # Default: the user's home, where a relative path starts too.
  environment @3 :List(Variable);  # On top of PATH, HOME, USER, LOGNAME, SHELL and LANG.
  timeoutMillis @4 :UInt64;        # Then the command and all that it started are killed. 0: never.

  struct Variable {
    name @0 :Text;
    value @1 :Text;
  }
}

struct Exit {
  union {
    code @0 :UInt8;
    signal @1 :UInt8;
    timedOut @2 :Void;
  }
}

struct NodeInfo {
  id @0 :Text;
  version @1 :Text;
  runningVms @2 :UInt32;
  committedMemoryBytes @3 :UInt64;  # The sum of the running VMs' sizes.
  memoryLimitBytes @4 :UInt64;      # What that sum may reach: the host's RAM times the overcommit ratio.
  availableMemoryBytes @5 :UInt64;
  pendingSnapshots @6 :UInt32;      # Snapshots of forks that are still being written.
  host @7 :Text;                    # "hardware KVM", "software KVM" or "emulated host".
}
