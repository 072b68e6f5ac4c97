"""Generated from the schema by `scripts/sdk python generate`. Do not edit."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, Required, TypedDict

from ._units import Duration, Mode, UInt8, UInt16

__all__ = [
    "Access",
    "ActorCount",
    "Branch",
    "BucketStatus",
    "Cause",
    "ChangedFile",
    "ChangedFileKind",
    "CommandInfo",
    "Commit",
    "DevServer",
    "DrainProgress",
    "Egress",
    "Event",
    "EventKind",
    "FileChange",
    "FileChangeKind",
    "FileInfo",
    "FileInfoKind",
    "GrantInfo",
    "ImageInfo",
    "LifetimeEnd",
    "Load",
    "MemberInfo",
    "MigrationProgress",
    "MigrationProgressPhase",
    "NodeInfo",
    "Operation",
    "OverwrittenRef",
    "Persistence",
    "Policy",
    "Push",
    "Quota",
    "RefChange",
    "RegistryLogin",
    "Remote",
    "RepositoryInfo",
    "Rescued",
    "Scope",
    "Script",
    "Service",
    "ServiceGrant",
    "Signature",
    "SnapshotInfo",
    "SpecFile",
    "StoreProblem",
    "StoreReport",
    "TenantInfo",
    "TenantUsage",
    "Timing",
    "TokenInfo",
    "TreeEntry",
    "TreeEntryKind",
    "TreeMember",
    "Usage",
    "User",
    "Vitals",
    "VmChange",
    "VmCopy",
    "VmInfo",
    "VmMemory",
    "VmPolicy",
    "VmSize",
    "VmState",
    "VmStats",
    "VmUsage",
    "Work",
]

Egress = Literal["none", "open"] | Sequence[str]
"""Where a guest may connect to. A list allows names, "*.example.com", addresses and ranges."""


VmState = Literal[
    "starting",
    "running",
    "suspending",
    "suspended",
    "migrating",
    "stopped",
    "failed",
    "unreachable",
    "held",
]
"""What a VM is doing."""


@dataclass(frozen=True)
class VmSize:
    """A VM's CPUs, memory and disk."""

    cpus: int
    memory_bytes: int
    disk_bytes: int


Persistence = Literal[
    "persistent",
    "sticky",
    "ephemeral",
]
"""When the node may delete a VM by itself."""


LifetimeEnd = Literal[
    "delete",
    "suspend",
    "stop",
]
"""What happens to a VM when its lifetime is over."""


@dataclass(frozen=True)
class VmPolicy:
    """What the node does with a VM by itself, and what the VM may reach."""

    idle_timeout: timedelta | None
    """After so long without activity, the VM is suspended. 0: never."""
    persistence: Persistence
    priority: int
    """Of sticky VMs, the lowest is evicted first, and then the least recently used."""
    egress: Literal["none", "open"] | list[str]
    public_ports: list[int]
    """Their previews need no token."""
    lifetime: timedelta | None
    """So long after this is set, the VM ends, whatever it is doing. 0: never."""
    after_lifetime: LifetimeEnd
    """How it ends."""
    notes: str | None
    """Any text, for a client's own use. The node only keeps it."""


Cause = Literal[
    "request",
    "idle",
    "memory_pressure",
    "storage_quota",
    "guest",
    "fault",
    "node_shut_down",
    "disk_space",
    "lifetime",
]
"""Why a VM is in its state."""


Access = Literal[
    "read",
    "write",
    "rewrite",
]
"""What may be done with a repository."""


@dataclass(frozen=True)
class GrantInfo:
    """A repository or a service that a VM may use."""

    access: Access
    """For a service, it is `write`."""
    guest_url: str
    """What git, or the service's client, is given inside the VM."""
    repository: str
    """The id of a hosted repository, or the URL of another. Empty for a service."""
    service: str | None
    """The URL of a service."""


@dataclass(frozen=True)
class VmCopy:
    """What the bucket has of a VM."""

    state: datetime | None
    """When the VM had the memory and disk that are there. 0 if nothing is."""
    unsent: bool
    """A change or a checkpoint is yet to be sent."""
    missing_bytes: int
    """What the node must still fetch before the VM can run."""


@dataclass(frozen=True)
class VmInfo:
    """A VM at one moment."""

    id: str
    state: VmState
    reason: str | None
    """Why the VM failed, is held, or was not shut down cleanly."""
    node: str
    parent: str | None
    """The VM that it was forked from, which may be gone. Empty after `create`."""
    tree: str
    size: VmSize
    created: datetime
    vmm_pid: int | None
    """Its process on the node's host, or 0. For operators."""
    policy: VmPolicy
    labels: dict[str, str]
    """Sorted by key."""
    cause: Cause
    """Of its state."""
    tenant: str
    grants: list[GrantInfo]
    dev_port: int | None
    """That of its dev server, or 0."""
    name: str | None
    expires: datetime | None
    """The end of its lifetime, or 0."""
    next_size: VmSize | None
    """What it will have after its next reboot or stop. Null if that is `size`."""
    bucket: VmCopy | None
    """Only in the answer to `Vm.info`, and only if the node has a bucket."""


@dataclass(frozen=True)
class ImageInfo:
    """A tenant's OCI image."""

    id: str
    """It changes when another image replaces this one."""
    name: str
    tenant: str
    reference: str | None
    """What was pulled. Empty for an archive or a Dockerfile."""
    digest: str
    """That which the reference stood for, or else that of the image's configuration."""
    stored_bytes: int
    created: datetime
    user: str | None
    """Its USER."""
    directory: str
    """Its WORKDIR."""
    entrypoint: list[str]
    """Its ENTRYPOINT, and then its CMD."""


@dataclass(frozen=True)
class SnapshotInfo:
    """A stored state of a VM."""

    id: str
    name: str | None
    labels: dict[str, str]
    vm: str
    """The VM that it was taken of, which may be gone."""
    size: VmSize
    created: datetime
    has_memory: bool
    tenant: str
    egress: Literal["none", "open"] | list[str] | None
    """That of its VM. Null in a snapshot that did not record it, whose VMs get the node's
    default."""


@dataclass(frozen=True)
class Quota:
    """0 is no limit. What would exceed one fails with `quotaExceeded`. Lowering one ends no running
    VM."""

    vms: int | None
    """In any state."""
    cpus: int | None
    """Of the VMs that run."""
    memory_bytes: int | None
    """Of the VMs that run."""
    stored_bytes: int | None
    """Above this, the tenant's cached builds and sticky VMs are evicted. If none is left, it gets
    no new VM, snapshot or repository, and can't push. A quarter above it, or 64 MiB if that is
    more, its VMs that write are held."""


@dataclass(frozen=True)
class TenantInfo:
    """A tenant, with its quota."""

    name: str
    """Up to 63 small letters, digits and dashes."""
    quota: Quota
    created: datetime


@dataclass(frozen=True)
class Scope:
    """What a token may do."""

    kind: Literal["admin", "tenant", "vm", "repository"]
    id: str | None = None
    """Of the VM or the repository."""
    access: Access | None = None


@dataclass(frozen=True)
class TokenInfo:
    """A token, without its secret."""

    id: str | None
    tenant: str
    scope: Scope
    description: str
    created: datetime
    expires: datetime | None
    """0: never."""
    maker: str | None
    """The token with which it ends, or empty."""


@dataclass(frozen=True)
class Usage:
    """Compute is a VM's size, times the time for which it has been running."""

    cpu_seconds: float
    memory_byte_seconds: float
    stored_bytes: int
    """Now. What forks and snapshots share counts once, for the VM that wrote it. The images count
    for nobody."""


@dataclass(frozen=True)
class TenantUsage:
    """What a tenant has used, in all."""

    usage: Usage
    """With deleted VMs' compute, and with snapshots, templates, cached builds and repositories."""
    vms: int
    """These three are what the quota counts now."""
    cpus: int
    memory_bytes: int


@dataclass(frozen=True)
class VmUsage:
    """What one VM has used."""

    id: str
    usage: Usage


@dataclass(frozen=True)
class RepositoryInfo:
    """A hosted git repository."""

    id: str
    name: str
    tenant: str
    url: str | None
    """For git over HTTP, with a token as the password and any user name. Empty if the node has no
    HTTP gateway."""
    default_branch: str
    """"main" in an empty repository. If no branch has this name, the first that exists takes
    over."""
    stored_bytes: int
    created: datetime


@dataclass(frozen=True)
class BucketStatus:
    """How far a node's bucket is behind it. The last two count from the node's start."""

    url: str
    problem: str | None
    """Why something is not being sent."""
    unsent: int
    """VMs, snapshots, images, repositories, tenants and tokens that have unsent changes."""
    lag: timedelta
    """The age of the oldest such change."""
    dropped_bytes: int
    """Of the layers that the node has dropped from its disk, since the bucket has them."""
    sent_bytes: int
    fetched_bytes: int


@dataclass(frozen=True)
class DrainProgress:
    """How far a node's drain has come."""

    moved: int
    """VMs, snapshots and repositories."""
    left: int
    problem: str | None
    """Why the last attempt has left something behind."""


@dataclass(frozen=True)
class NodeInfo:
    """A node, and what its host offers."""

    id: str
    version: str
    running_vms: int
    committed_memory_bytes: int
    """The sum of the running VMs' sizes."""
    memory_limit_bytes: int
    """What that sum may reach: the host's RAM times the overcommit ratio."""
    available_memory_bytes: int
    pending_snapshots: int
    """Snapshots of forks that are still being written."""
    host: str
    """"hardware KVM", "software KVM" or "emulated host"."""
    stored_bytes: int
    """What all layers and repositories take on disk."""
    quota_bytes: int | None
    """0: none."""
    tidying: bool
    """Work in the background may yet change `storedBytes`."""
    cache_bytes: int
    """The part of the node's RAM that is bounded caches."""
    jailed: bool
    """New VMMs run unprivileged, in namespaces, under seccomp."""
    cgroup: str | None
    """Where its VMs are capped. Empty if they are not."""
    capped_processes: int
    """VMMs and keepers in cgroups of their own."""
    memory_cap_bytes: int
    """The sum of the fork trees' caps."""
    console_url: str | None
    """Empty if it serves no console."""
    free_disk_bytes: int
    disk_floor_bytes: int
    """What stays free: `storage.floor`, and the room to suspend the VMs that run."""
    ready_vms: int
    """Started ahead of a `create`, under `pool.vms`."""
    bucket: BucketStatus | None
    """Null if it has none."""


@dataclass(frozen=True)
class MemberInfo:
    """A node, as its cluster knows it."""

    id: str
    address: str | None
    """Where the other nodes reach it."""
    reachable: bool
    """From the node that answers."""
    draining: bool
    reaches_etcd: bool
    """Its lease is alive, as far as the node that answers can tell."""
    info: NodeInfo | None
    """From its last heartbeat. Null unless it is reachable."""
    drained: bool
    """Its drain is complete, so it can be ended."""
    drain: DrainProgress | None
    """Null unless it is reachable, and is being drained or has been."""


MigrationProgressPhase = Literal[
    "copying",
    "handing_over",
    "done",
]
"""What the move is doing."""


@dataclass(frozen=True)
class MigrationProgress:
    """How far a VM's move has come."""

    phase: MigrationProgressPhase
    target: str
    rounds: int
    """Each sends what has changed since the last."""
    sent_bytes: int
    """In all rounds."""
    total_bytes: int
    """The same, with the rest of this round."""
    slowdown: int
    """The guest runs for one part of this many, so that the link can keep up."""
    pause: timedelta
    """At the end: from the order to stop the guest until it took commands again."""


@dataclass(frozen=True)
class Rescued:
    """A VM, a snapshot, an image or a repository of a node that was removed."""

    id: str
    node: str | None
    """The node that has it now. Empty if the bucket had no copy, and it is lost."""
    state: datetime | None
    """For a VM, as in `VmCopy`."""
    was_running: bool
    """The VM is back at its last checkpoint, and has lost what it did since."""


@dataclass(frozen=True)
class Branch:
    """A branch, with the commit that it points to."""

    name: str
    commit: str


@dataclass(frozen=True)
class Signature:
    """Who wrote or made a commit, and when."""

    name: str
    email: str
    time: datetime


@dataclass(frozen=True)
class Commit:
    """Bytes that are not UTF-8 are replaced."""

    id: str
    parents: list[str]
    author: Signature
    committer: Signature
    message: str


TreeEntryKind = Literal[
    "file",
    "executable",
    "directory",
    "link",
    "submodule",
]
"""What has the name."""


@dataclass(frozen=True)
class TreeEntry:
    """One name in a folder of a repository."""

    name: str
    """The repository's bytes, which need not be UTF-8."""
    kind: TreeEntryKind
    size_bytes: int
    id: str


ChangedFileKind = Literal[
    "modified",
    "added",
    "removed",
    "renamed",
]
"""How it differs."""


@dataclass(frozen=True)
class ChangedFile:
    """A file that differs between two revisions."""

    kind: ChangedFileKind
    path: str
    old_path: str | None
    """Of one that was renamed."""


@dataclass(frozen=True)
class OverwrittenRef:
    """A branch or a tag that a push has deleted or rewound."""

    id: str
    name: str
    """Such as "refs/heads/main"."""
    object: str
    """What it named before the push. A commit can be read, fetched and compared by this."""
    time: datetime


@dataclass(frozen=True)
class StoreProblem:
    """One thing that is wrong in a store."""

    description: str
    affected: list[str]
    """The first 100 VMs and snapshots that need what is damaged."""


@dataclass(frozen=True)
class StoreReport:
    """What a check of a store has found."""

    vms: int
    snapshots: int
    layers: int
    checked_bytes: int
    stray_files: int
    """Nothing refers to them. Work in progress has some, and a node's start removes the rest."""
    problem_count: int
    problems: list[StoreProblem]
    """The first 1,000, or as many as fit into a page."""


@dataclass(frozen=True)
class ActorCount:
    """How many actors of one kind a node has."""

    kind: str
    count: int


@dataclass(frozen=True)
class Load:
    """How busy a node is."""

    time: datetime
    running_vms: int
    cpu_share: float
    """Of all the host's CPUs, since the sample before."""
    memory_share: float
    """Of the host's RAM."""


Operation = Literal[
    "create",
    "fork",
    "fork_pause",
    "resume",
    "suspend",
]
"""What a node times."""


@dataclass(frozen=True)
class Timing:
    """How long one kind of operation takes."""

    time: datetime
    operation: Operation
    duration: timedelta


@dataclass(frozen=True)
class Vitals:
    """What a node remembers of its recent work, since it started. Each list has the oldest
    first."""

    actors: list[ActorCount]
    load: list[Load]
    """Every 5 seconds of the last 30 minutes in which a VM ran, or this was asked for."""
    timings: list[Timing]
    """The last 200 of each operation."""


@dataclass(frozen=True)
class VmMemory:
    """How much of the host's RAM a VM uses."""

    id: str
    shared_bytes: int
    """Pages that another process maps too, as a fork does."""
    private_bytes: int


@dataclass(frozen=True)
class TreeMember:
    """One VM of a fork tree."""

    id: str
    parent: str | None
    """Empty for the root."""
    pause: timedelta
    """How long the parent stood still for this fork."""
    name: str | None
    state: VmState | None
    """None for a VM that is deleted, but has descendants."""


@dataclass(frozen=True)
class CommandInfo:
    """A command that runs in a guest, or has ended."""

    id: str
    summary: str
    """The beginning of its arguments, on one line."""
    running: bool
    attached: bool
    has_terminal: bool
    pid: int | None
    """Of its first process, in the guest. 0 if the guest's agent is from before there was this."""


@dataclass(frozen=True)
class Work:
    """What a VM has done since it was created, or last stopped, rebooted or rolled back."""

    cpu: timedelta
    """The host's CPU time for its vCPUs and devices."""
    disk_read_bytes: int
    disk_written_bytes: int
    received_bytes: int
    """From the network, without headers. Grants, previews and the API's streams don't count."""
    sent_bytes: int


@dataclass(frozen=True)
class VmStats:
    """What a VM really uses."""

    id: str
    state: VmState
    time: datetime
    """When they were taken."""
    private_memory_bytes: int
    """The host's RAM that only this VM uses. 0 unless it runs."""
    shared_memory_bytes: int
    """The RAM that it shares, as with its forks."""
    stored_bytes: int
    """The host's disk space, counted as in `Usage`."""
    work: Work


EventKind = Literal[
    "vm_created",
    "vm_changed_state",
    "vm_rolled_back",
    "vm_deleted",
    "vm_evicted",
    "snapshot_created",
    "snapshot_deleted",
    "vm_updated",
    "repository_created",
    "repository_pushed",
    "repository_deleted",
    "vm_migrated",
    "image_added",
    "image_deleted",
]
"""Skip the kinds that you don't know."""


@dataclass(frozen=True)
class VmChange:
    """A VM, after its change."""

    state: VmState
    """Its new one, or its last."""
    reason: str | None
    usage: Usage
    """Its compute, when it is deleted or evicted."""
    snapshot: str | None
    """The id of the snapshot to which it was rolled back,"""
    snapshot_name: str | None
    """and its name."""


@dataclass(frozen=True)
class RefChange:
    """What a push has done to one branch or tag."""

    name: str
    """Such as "refs/heads/main"."""
    before: str | None
    """Empty for a new one."""
    after: str | None
    """Empty for one that was deleted."""


@dataclass(frozen=True)
class Push:
    """What a push has changed."""

    changes: list[RefChange]
    """The first 100. Pushes that end at the same time may share an event."""
    change_count: int


@dataclass(frozen=True)
class Event:
    """It is stored together with the change that it tells of, so neither exists without the
    other."""

    cursor: str
    time: datetime
    kind: EventKind
    subject: str
    """The id of the VM, the snapshot, the image or the repository."""
    labels: dict[str, str]
    cause: Cause
    tenant: str
    name: str | None
    """The subject's."""
    node: str
    """Where it happened."""
    vm: VmChange | None
    push: Push | None


FileInfoKind = Literal[
    "other",
    "file",
    "directory",
    "link",
]
"""What is at the path."""


@dataclass(frozen=True)
class FileInfo:
    """A file, a folder or a link in a guest."""

    name: str
    """The last part of its path."""
    kind: FileInfoKind
    mode: int
    """The permission bits."""
    size_bytes: int
    uid: int
    gid: int
    modified: datetime
    link_target: str | None


FileChangeKind = Literal[
    "overflow",
    "created",
    "changed",
    "removed",
]
"""What has happened to the path."""


@dataclass(frozen=True)
class FileChange:
    """One change that a watch has seen."""

    kind: FileChangeKind
    path: str
    """From the watched directory. Empty for that itself."""


class Policy(TypedDict, total=False):
    """What `Vm.update` can change later."""

    idle_timeout: Duration | None
    """After so long without activity, the VM is suspended. 0: never."""
    persistence: Persistence
    priority: UInt8
    """Of sticky VMs, the lowest is evicted first, and then the least recently used."""
    egress: Egress
    public_ports: Sequence[UInt16]
    """Their previews need no token."""
    lifetime: Duration | None
    """So long after this is set, the VM ends, whatever it is doing. 0: never."""
    after_lifetime: LifetimeEnd
    """How it ends."""
    notes: str
    """Any text, for a client's own use. The node only keeps it."""


TRAITS = {
    "idle_timeout": ("idleTimeout", "millis", "millis"),
    "persistence": ("persistence", "value", "enum"),
    "priority": ("priority", "value", "uint8"),
    "egress": ("egress", "value", "struct"),
    "public_ports": ("publicPorts", "value", "list"),
    "lifetime": ("lifetime", "millis", "millis"),
    "after_lifetime": ("afterLifetime", "value", "enum"),
    "notes": ("notes", "value", "text"),
}
"""For each key of `Policy`: its union in `PolicyChange`, the member that sets it, and that one's
form."""


class Remote(TypedDict, total=False):
    """A repository on another server, over HTTP or HTTPS. The node connects to it, and only where
    its own `network` settings let a guest connect. It follows up to 5 redirects under the same
    rule, and sends the credentials to no other host."""

    url: Required[str]
    """A user name and a password in it count as those below."""
    username: str
    password: str
    """Or a token. No call returns it, and no guest, snapshot or export gets it."""


class RegistryLogin(TypedDict, total=False):
    """Only the VM that fetches the image gets it, and it goes with that VM."""

    registry: str
    """Such as "ghcr.io" or "registry.example.com:5000". By default that of the reference."""
    username: Required[str]
    password: Required[str]
    """Or a token."""


class ServiceGrant(TypedDict, total=False):
    """Lets a VM call an HTTP service, at http://127.0.0.1:702/service/NAME and whatever its egress
    policy. The node adds the key to each request. Forks inherit the grant, and no guest, snapshot,
    export or log gets the key."""

    name: Required[str]
    """Made like a VM's. A grant replaces any of the same name."""
    url: Required[str]
    """The service's base URL. The guest reaches only what lies below it."""
    key: Required[str]
    header: str
    """The header whose value is the key, such as "x-api-key". By default "Authorization: Bearer
    KEY"."""


class User(TypedDict, total=False):
    """One that exists gets the groups and the right."""

    name: Required[str]
    groups: Sequence[str]
    sudo: bool
    """Without a password."""


class SpecFile(TypedDict, total=False):
    """A file that a spec writes into the guest."""

    path: Required[str]
    """Missing directories are made."""
    content: Required[str | bytes]
    mode: Mode
    """0644 by default."""
    user: str
    """Who writes it."""


class Script(TypedDict, total=False):
    """A script that a spec runs in the guest."""

    script: Required[str]
    user: str
    directory: str


class Service(TypedDict, total=False):
    """It starts at each boot, and again if it fails. Except in an OCI image, it is a systemd
    service."""

    name: Required[str]
    """Letters, digits, dashes and underscores."""
    command: Required[str]
    user: str
    directory: str
    needs_secrets: bool
    """It starts in each new VM, when that has its secrets. Otherwise it runs in the cached state
    already, and sees them only after a restart."""


class DevServer(TypedDict, total=False):
    """A service that has answered before the state is cached, so a new VM's first request meets a
    warm process."""

    command: str
    """It gets the port in PORT."""
    install: str
    """An optional script, which is a step of its own."""
    port: UInt16
    """3000 by default."""
    health_path: str
    """It is healthy when a GET of this, by default "/", has a status below 400."""
    user: str
    directory: str
    needs_secrets: bool
    """As for a service."""
    health_timeout: Duration
    """0: the node's `deadlines.health`."""
