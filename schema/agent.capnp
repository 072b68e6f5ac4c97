@0xa94be17c30d2f685;
# Between a node and `ramet-agent` in a guest, over vsock.
#
# The node makes every call, and gives the guest no capability: it receives only what it asked for. Every method
# is safe to repeat, because a connection may break at any moment. Old agents live on in snapshots, so a node
# must speak every version that was ever released.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::agent");

using Api = import "api.capnp";

const protocolVersion :UInt32 = 5;
# 1 has no callers, 2 doesn't sync changes to files, and 3 can't slew its clock. 4 has no `feed` and no `poll`, tells no
# pids, and ignores the methods, owners and attributes of files.
const vsockPort :UInt32 = 700;         # Below 1024, so that only root can take it.
const streamPort :UInt32 = 701;        # See `StreamAnswer`.
const callerPort :UInt16 = 702;        # Of vsock, and of the guest's loopback. See `awaitCaller`.
const maxChunkBytes :UInt32 = 0x40000; # 256 KiB: one read or write.
const maxCommands :UInt32 = 1024;
const maxTimeoutMillis :UInt64 = 3000000000000;  # About a century. Longer is never.

const defaultUserVariable :Text = "RAMET_USER";
# In /etc/ramet/environment, it names the user of a command that names none. A command that empties it runs as root.

enum StreamAnswer {
  # A port stream is a vsock connection to `streamPort`. The node sends a TCP port in two bytes, the lower first, or 0
  # for the SSH server. The agent sends one of these in one byte. The rest is the stream.

  connected @0;
  refused @1;
  failed @2;
}

interface Agent {
  hello @0 () -> (version :UInt32, instance :UInt64);
  # `instance` changes when the agent starts anew, and so forgets its commands.

  setClock @1 (unixNanos :Int64);

  takeOver @2 (entropy :Data, newName :Text, followed :List(Text), ownName :Text);
  # Begins a node's charge of this guest. Reseeds the kernel's random generator, and detaches all commands but the
  # `followed` ones, since their readers are gone: they go on, and keep only their latest output. With a `newName`
  # that isn't the host name yet, this is a new VM, and gets that name, a machine id and an SSH host key.
  #
  # After a boot, `ownName` is the VM's. If its power was cut before that identity was on its disk, it gets a new one.

  start @3 (id :Text, command :Api.Command, role :Role) -> (pid :UInt32);
  # Does nothing if a command has this id. In the methods below, an unknown id is `notFound`.

  read @4 (id :Text, stream :Stream, offset :UInt64) -> (data :Data, offset :UInt64);
  # Acknowledges all before `offset`, and waits for more. Empty data is the end. The returned offset is that of
  # the data, which is later than asked only if the command was detached.

  write @5 (id :Text, offset :UInt64, data :Data);
  # Standard input. Returns when the command has taken it. Bytes that it has seen before are skipped.

  closeInput @6 (id :Text);
  wait @7 (id :Text) -> (exit :Api.Exit);
  signal @8 (id :Text, number :UInt8);

  forget @9 (id :Text);
  # Kills the command if it still runs, and drops its output. One that has ended and was once detached stays, and its
  # latest output can be read again.

  settle @10 ();
  # Returns when the boot has finished, and the guest is fit to be stored as a template.

  list @11 () -> (commands :List(Api.CommandInfo));

  attach @12 (id :Text) -> (outOffset :UInt64, errOffset :UInt64, inOffset :UInt64, lostBytes :UInt64);
  # Keeps all of the command's output from these offsets on, until it is read.

  detach @13 (id :Text);

  powerOff @14 ();
  # Begins a clean shutdown.

  resize @15 (id :Text, size :Api.TerminalSize);

  awaitCaller @16 ();
  # Returns when a program in the guest has connected to `callerPort` on 127.0.0.1, to reach the node's git server. The
  # node then connects to that port of vsock, and the agent joins the two.

  readClock @17 () -> (unixNanos :Int64);

  slewClock @18 (nanos :Int64);
  # Has the clock gain so much, or lose it, by running a little faster or slower. Replaces any earlier slew.

  feed @19 (id :Text, data :Data);
  # Like `write`, but beside the offsets of whoever is attached. Unlike the other methods, it is not safe to repeat.

  enum Stream {
    out @0;
    err @1;
  }

  enum Role {
    attached @0;
    detached @1;

    fileWorker @2;
    # In place of the command's program, the agent's own serves `FileWorker` on the standard input and output. It is
    # not listed, and is killed instead of detached.
  }
}

interface FileWorker extends (Api.Files) {
  # A process that has the rights of one user. Its streams survive what breaks a connection, so no call is repeated.
  # Once the guest's users or groups have changed, it answers `unavailable` and does nothing: a new one must take over.

  open @0 (path :Text, offset :UInt64) -> (reader :Reader, info :Api.FileInfo);
  # In place of `read`, which would need a capability from the node.

  interface Reader {
    read @0 (limit :UInt32) -> (data :Data);
    # Empty data is the end.
  }
}
