@0xf3a60d9e85c1b742;
# A paused machine, less its RAM and disk. Fields of type Data named after a KVM structure hold that structure
# as the kernel's x86-64 ABI lays it out.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::saved");

const formatVersion :UInt32 = 1;

struct Machine {
  version @0 :UInt32;
  cpuModel @1 :CpuModel;
  vcpus @2 :List(Vcpu);
  kvmIrqchips @3 :List(Data);  # Both PICs, then the IOAPIC.
  clockNanos @4 :UInt64;       # The guest's monotonic clock.
  serial @5 :Serial;
  virtio @6 :List(Virtio);     # In the order of their addresses.
}

struct CpuModel {
  kvmCpuidEntries @0 :Data;  # What every vCPU is offered, before its own APIC id is filled in.
  tscKhz @1 :UInt32;
  msrIndices @2 :List(UInt32);  # In the order in which they must be restored.
  archCapabilities @3 :UInt64;  # The MSR that tells the guest to which flaws its CPU is immune.
}

enum CpuKind {
  # How a model is chosen, from what the host offers.

  host @0;
  v2 @1;  # The levels of the x86-64 psABI.
  v3 @2;
  v4 @3;
  movable @4;  # `v3`, or `v2` on a host that lacks that.
}

struct Vcpu {
  kvmMpState @0 :Data;
  kvmRegs @1 :Data;
  kvmSregs @2 :Data;
  kvmXsave @3 :Data;
  kvmXcrs @4 :Data;  # Empty if the host has no XSAVE.
  kvmDebugregs @5 :Data;
  kvmLapicState @6 :Data;
  msrValues @7 :List(UInt64);  # One for each of `CpuModel.msrIndices`.
  kvmVcpuEvents @8 :Data;
}

struct Serial {
  interruptEnable @0 :UInt8;
  lineControl @1 :UInt8;
  modemControl @2 :UInt8;
  scratch @3 :UInt8;
  divisor @4 :UInt16;
  transmitInterruptPending @5 :Bool;
  input @6 :Data;
  scrollback @7 :Data;
}

struct Virtio {
  deviceId @0 :UInt32;
  status @1 :UInt32;
  driverFeatures @2 :UInt64;
  deviceFeatureSelect @3 :UInt32;
  driverFeatureSelect @4 :UInt32;
  queueSelect @5 :UInt32;
  interruptStatus @6 :UInt32;
  queues @7 :List(Queue);

  device :union {
    stateless @8 :Void;
    vsock @9 :Vsock;
    net @10 :Net;
    block @11 :Block;
  }

  struct Queue {
    size @0 :UInt16;
    ready @1 :Bool;
    descriptorTable @2 :UInt64;
    availableRing @3 :UInt64;
    usedRing @4 :UInt64;
    nextAvailable @5 :UInt16;
    nextUsed @6 :UInt16;
  }
}

struct Block {
  unanswered @0 :List(UInt16);  # The first descriptors of the requests that it has taken. A restore does them again.
}

struct Vsock {
  nextHostPort @0 :UInt32;
  connections @1 :List(Ports);  # Those that the guest believes to be open. A restore resets them.

  struct Ports {
    host @0 :UInt32;
    guest @1 :UInt32;
  }
}

struct Net {
  connections @0 :List(Connection);  # The TCP connections that the guest believes to be open. A restore resets them.
  resolved @1 :List(Resolved);       # What the guest has been told about allowed names, oldest first.

  struct Connection {
    address @0 :Data;  # Of the other end: 4 or 16 bytes.
    port @1 :UInt16;
    guestPort @2 :UInt16;
    guestExpects @3 :UInt32;  # The sequence number.
  }

  struct Resolved {
    name @0 :Text;
    address @1 :Data;
  }
}
