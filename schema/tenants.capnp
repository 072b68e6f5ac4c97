@0xb363d5e6cf6f35d4;
# The part of the public API that describes tenants, their tokens and their usage. api.capnp has the calls.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("ramet::api");

using import "annotations.capnp".optional;
using Git = import "git.capnp";

const defaultTenant :Text = "default";  # It always exists, and is the administrators' own.
const maxTokens :UInt32 = 1000000;      # Of one tenant.
const maxTokenDepth :UInt32 = 16;       # A token, its maker, that one's maker, and so on.

struct TenantInfo {
  # A tenant, with its quota.

  name @0 :Text;  # Up to 63 small letters, digits and dashes.
  quota @1 :Quota;
  createdUnixNanos @2 :Int64;
}

struct Quota {
  # 0 is no limit. What would exceed one fails with `quotaExceeded`. Lowering one ends no running VM.

  vms @0 :UInt64 $optional;  # In any state.
  cpus @1 :UInt64 $optional;  # Of the VMs that run.
  memoryBytes @2 :UInt64 $optional;  # Of the VMs that run.

  storedBytes @3 :UInt64 $optional;
  # Above this, the tenant's cached builds and sticky VMs are evicted. If none is left, it gets no new VM, snapshot or
  # repository, and can't push. A quarter above it, or 64 MiB if that is more, its VMs that write are held.
}

struct QuotaChange {
  # It has a union for each field of `Quota`.

  vms :union {
    unchanged @0 :Void;
    value @1 :UInt64;
  }
  cpus :union {
    unchanged @2 :Void;
    value @3 :UInt64;
  }
  memoryBytes :union {
    unchanged @4 :Void;
    value @5 :UInt64;
  }
  storedBytes :union {
    unchanged @6 :Void;
    value @7 :UInt64;
  }
}

struct Scope {
  # What a token may do.

  union {
    tenant @0 :Void;  # All that its tenant has.
    admin @1 :Void;   # All that any tenant has, the tenants, and the node.

    vm @2 :Text;
    # To use this VM, suspend, stop and start it, but not to copy, change or delete it. The token ends with the VM.

    repository :group {
      # To read this repository, and with `write` to push to it. The token ends with the repository.
      id @3 :Text;  # `createToken` takes a name too.
      access @4 :Git.Access;
    }
  }
}

struct TokenInfo {
  # A token, without its secret.

  id @0 :Text $optional;
  tenant @1 :Text;
  scope @2 :Scope;
  description @3 :Text;
  createdUnixNanos @4 :Int64;
  expiresUnixNanos @5 :Int64 $optional;  # 0: never.
  maker @6 :Text $optional;    # The token with which it ends, or empty.
}

struct Usage {
  # Compute is a VM's size, times the time for which it has been running.

  cpuSeconds @0 :Float64;
  memoryByteSeconds @1 :Float64;

  storedBytes @2 :UInt64;
  # Now. What forks and snapshots share counts once, for the VM that wrote it. The images count for nobody.
}

struct VmUsage {
  # What one VM has used.

  id @0 :Text;
  usage @1 :Usage;
}

struct TenantUsage {
  # What a tenant has used, in all.

  usage @0 :Usage;         # With deleted VMs' compute, and with snapshots, templates, cached builds and repositories.
  vms @1 :UInt64;          # These three are what the quota counts now.
  cpus @2 :UInt64;
  memoryBytes @3 :UInt64;
}
