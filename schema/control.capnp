@0xb57e2c41d98a03f6;
# Between a node and its `ramet-vmm` processes, over unix sockets. A VMM opens no file by name: it is handed
# descriptors. It outlives its node, and its forks run its binary, so a node must speak every released version.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::control");

using Api = import "api.capnp";
using CpuKind = import "machine.capnp".CpuKind;

const protocolVersion :UInt32 = 4;  # 1 and 3 were launched in other ways, and 2 has no limit on its disk.
const maxFilesPerMessage :UInt32 = 200;
const consoleBytes :UInt64 = 0x100000;  # 1 MiB: the end of the console's file that is sure to be there.

const poweredOff :Text = "powered off";
# A VMM's standard error is a file that takes its last words: this text, or why it failed. It catches every fatal
# signal that can be caught, so silence means SIGKILL.

const canRun :Text = "can run";
# The last words of a trial that has succeeded.

struct Preparation {
  # What a new `ramet-vmm` reads from its standard input. The numbers are descriptors that it inherits.

  version @0 :UInt32;
  kvm @1 :Int32;
  userfaultfd @6 :Int32 = -1;  # The device. Without it, a restore loads all memory before the guest runs.
  jail @2 :Jail;  # Without one, the VMM keeps the node's rights.

  union {
    launcher @3 :Int32;
    # A socket. The VMM does all that it can without knowing its VM, and then shuts its own direction down. It takes
    # descriptors until the node has done so too. The first holds a `Launch`; if none has come, the VMM ends.

    tryRestore @4 :Data;
    tryBoot @5 :CpuKind;
    # The VMM enters its jail, tries the CPU of this saved `Machine` or of this kind in a scratch vCPU, and ends.
  }

  struct Jail {
    uid @0 :UInt32;  # As the host knows them. Only root can give others than its own.
    gid @1 :UInt32;
  }
}

struct Launch {
  # The numbers are positions among the descriptors that came with it.

  size @0 :Api.VmSize;
  listener @1 :Int32;        # A listening socket, on which it serves `Vmm`.
  console @2 :Int32;
  lastWords @3 :Int32;       # Replaces the standard error.
  kernel @4 :Int32;
  initramfs @5 :Int32 = -1;
  commandLine @6 :Text;
  diskLayers @7 :List(Layer);    # Sealed, oldest first.
  topLayer @8 :Layer;            # Empty; takes the guest's writes.
  memoryLayers @9 :List(Layer);  # Oldest first.
  memoryIsVerified @13 :Bool;    # Otherwise the VMM checks each page before the guest gets it.
  machine @10 :Data;             # A saved `Machine` to restore. Without one, the kernel boots.
  network @11 :Network;
  cpu @12 :CpuKind;              # For this boot, and for any later one.

  struct Layer {
    id @0 :Text;
    descriptor @1 :Int32;
    reader @2 :Int32 = -1;
  }
}

struct Network {
  egress @0 :Api.Egress;
  allowed @1 :List(Text);  # The node's ranges, on top of the built-in ones.
  denied @2 :List(Text);
  resolvers @3 :List(Text);
  maxConnections @4 :UInt32;
}

interface File {}
# Carries a descriptor.

struct Layer {
  id @0 :Text;
  file @1 :File;

  reader @2 :File;
  # For a new disk layer: the same file, opened read-only. It replaces `file` at the sealing, so that forks can't write.
}

struct Stall {
  # Why a guest's write waits.
  kind @0 :Kind;
  failure @1 :Text;

  enum Kind {
    none @0;
    floor @1;
    allowance @2;
    failure @3;  # The host has refused it for lack of space.
  }
}

struct OpenFile {
  id @0 :Text;
  storedBytes @1 :UInt64;
}

interface Vmm {
  hello @0 () -> (version :UInt32, witness :File, topLayer :Text);
  # Answered once the guest runs. The witness is a socket that the VMM has made. From it the kernel tells the node
  # which process that is, so a VMM can't have the node act on another.

  keep @1 (pagemap :File);
  # Until this call, the VMM ends when its connection closes, so a start that is given up leaves nothing behind. From
  # its `pagemap`, it learns where the guest deserves huge pages.

  connect @2 (port :UInt32, socket :File);
  # Joins a stream socket to a vsock port of the guest. If the guest refuses, the socket is closed.

  cut @3 (nextLayer :Layer, keeperSocket :File, then :AfterCut, name :Text, pagemap :File, base :Text)
      -> (pauseNanos :UInt64, machine :Data, topLayer :Text, work :Api.Work);
  # Freezes memory, disk and CPUs at one instant in a new process, which serves `Keeper` on `keeperSocket`. If the
  # top disk layer holds anything, it now belongs to the snapshot, and `nextLayer` takes its place. If the answer
  # is lost, `hello` tells which is on top.
  #
  # With its `pagemap`, the VMM tracks which pages change until the next cut, and that one's keeper need look at no
  # others. Before Linux 6.7, they are those that it no longer shares with this cut's keeper. With a `base`, the keeper
  # has only to store the snapshot on top of the cut of that name, and so may hold only the changed pages.

  stopTracking @15 ();
  # A cut without `pagemap` does that too, as does the loss of the connection.

  resume @4 ();
  # Undoes `stayPaused`, as the loss of the connection does too.

  writeConsole @5 (data :Data);

  hold @6 ();
  release @7 ();
  # From one to the other, or to the loss of the connection, the guest stands still. A cut works meanwhile.

  measure @8 () -> (cpuNanos :UInt64, diskBytes :UInt64, networkBytes :UInt64, work :Api.Work);
  # What this VMM has done so far. The first three are sums of `work`, which a VMM of version 2 leaves null.

  growDisk @16 (bytes :UInt64);
  # Makes the disk at least so large, and tells the guest its size.

  powerOff @9 ();
  # Cuts the guest's power. The VMM seals its disk and ends, perhaps without an answer.

  replaceLayers @10 (unused :Text, same :List(Layer), below :Text);
  # Swaps the disk's layers below this one for layers that hold the same, so that a merge frees their space. Does
  # nothing if the disk has no such layer.

  limitDisk @12 (floor :File, allowanceBytes :UInt64, slackBytes :UInt64);
  # From now on the top layer may grow by the allowance, as long as its filesystem keeps as many bytes free as the
  # 8 bytes of `floor` say at that time. The slack is added to the one and taken from the other. Other writes wait, and
  # so do all before the first call.

  awaitStall @13 (known :Stall.Kind) -> (stall :Stall);
  # Answered when the disk's stall is of another kind.

  listFiles @14 () -> (disk :List(OpenFile), memory :List(OpenFile));
  # The layers that it has open.

  setNetwork @11 (network :Network);

  enum AfterCut {
    runOn @0;
    stayPaused @1;
  }
}

interface Keeper {
  # Holds a frozen machine. It ends when its connection closes, whatever it is doing.

  spawn @0 (listener :File, console :File, lastWords :File, topLayer :Layer, network :Network);
  # Starts a VMM that carries on from the cut. The first call seals the disk's layers. Not after `store`.

  store @1 (base :List(Layer), output :Layer, pagemap :File, baseName :Text);
  # Writes the pages that differ from `base` to `output`, and syncs it and every disk layer. `base` is empty, or
  # the memory of a snapshot that this machine descends from and that is no older than its last restore. `pagemap`
  # is the keeper's own, from /proc. `baseName` is that of the cut whose memory `base` is, or empty.

  hello @2 () -> (witness :File);
}
