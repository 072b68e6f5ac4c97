"""What the node tells: plain, frozen values. The `.capnp` files say more about each field.

What the schema leaves empty or 0 for "none" is None here. A choice that is newer than this SDK is "unknown".
Names of files that are not UTF-8 have surrogate escapes, as in `os.listdir`, and can be passed back.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

Access = Literal["read", "write", "rewrite"]
"""Only with "rewrite" may a VM delete or rewind a hosted repository's default branch."""
Persistence = Literal["persistent", "sticky", "ephemeral"]
VmState = Literal[
    "starting", "running", "suspending", "suspended", "migrating", "stopped", "failed", "unreachable", "held"
]
Cause = Literal[
    "request", "idle", "memory_pressure", "storage_quota", "guest", "fault", "node_shut_down", "disk_space"
]
EventKind = Literal[
    "vm_created",
    "vm_changed_state",
    "vm_rolled_back",
    "vm_updated",
    "vm_deleted",
    "vm_evicted",
    "vm_migrated",
    "snapshot_created",
    "snapshot_deleted",
    "repository_created",
    "repository_pushed",
    "repository_deleted",
]


@dataclass(frozen=True)
class VmSize:
    cpus: int
    memory_bytes: int
    disk_bytes: int


@dataclass(frozen=True)
class VmPolicy:
    idle_timeout: timedelta | None
    persistence: Persistence
    priority: int
    egress: Literal["none", "open"] | list[str]
    public_ports: list[int]


@dataclass(frozen=True)
class GrantInfo:
    repository: str
    """The id of a hosted repository, or the URL of another."""
    access: Access
    guest_url: str
    """What git is given inside the VM."""


@dataclass(frozen=True)
class VmInfo:
    id: str
    state: VmState
    cause: Cause
    reason: str | None
    tenant: str
    node: str
    parent: str | None
    tree: str
    size: VmSize
    created: datetime
    vmm_pid: int | None
    policy: VmPolicy
    labels: dict[str, str]
    grants: list[GrantInfo]
    dev_port: int | None


@dataclass(frozen=True)
class TreeMember:
    id: str
    parent: str | None
    pause: timedelta
    """How long the parent stood still for this fork."""
    state: VmState | None
    """None for a VM that is deleted, but has descendants."""


@dataclass(frozen=True)
class SnapshotInfo:
    id: str
    name: str | None
    tenant: str
    labels: dict[str, str]
    vm: str
    size: VmSize
    created: datetime
    has_memory: bool
    egress: Literal["none", "open"] | list[str] | None
    """What its VMs get unless they are told otherwise. None stands for the node's default."""


@dataclass(frozen=True)
class Exit:
    exit_code: int
    """The command's own, or 128 plus its signal, or 124 after a timeout."""
    signal: int | None
    timed_out: bool

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


@dataclass(frozen=True)
class ExecResult(Exit):
    stdout_bytes: bytes
    stderr_bytes: bytes

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class CommandInfo:
    id: str
    summary: str
    running: bool
    attached: bool
    has_terminal: bool


@dataclass(frozen=True)
class ConsoleOutput:
    data: bytes
    next_offset: int


@dataclass(frozen=True)
class FileInfo:
    name: str
    kind: Literal["file", "directory", "link", "other"]
    mode: int
    size_bytes: int
    uid: int
    gid: int
    modified: datetime
    link_target: str | None


@dataclass(frozen=True)
class FileChange:
    kind: Literal["created", "changed", "removed", "overflow"]
    """After "overflow", changes were lost: list again."""
    path: str


@dataclass(frozen=True)
class RepositoryInfo:
    id: str
    name: str
    tenant: str
    url: str | None
    """For git over HTTP, with a token as the password and any user name. None without a gateway."""
    default_branch: str
    stored_bytes: int
    created: datetime


@dataclass(frozen=True)
class Branch:
    name: str
    commit: str


@dataclass(frozen=True)
class Signature:
    name: str
    email: str
    time: datetime


@dataclass(frozen=True)
class Commit:
    id: str
    parents: list[str]
    author: Signature
    committer: Signature
    message: str


@dataclass(frozen=True)
class TreeEntry:
    name: str
    kind: Literal["file", "executable", "directory", "link", "submodule"]
    size_bytes: int
    id: str


@dataclass(frozen=True)
class ChangedFile:
    kind: Literal["modified", "added", "removed", "renamed"]
    path: str
    old_path: str | None


@dataclass(frozen=True)
class RefChange:
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class OverwrittenRef:
    """A branch or a tag as it was before a push deleted or rewound it."""

    id: str
    name: str
    object: str
    time: datetime


@dataclass(frozen=True)
class Quota:
    """None is no limit."""

    vms: int | None
    cpus: int | None
    memory_bytes: int | None
    stored_bytes: int | None


@dataclass(frozen=True)
class TenantInfo:
    name: str
    quota: Quota
    created: datetime


@dataclass(frozen=True)
class Scope:
    kind: Literal["admin", "tenant", "vm", "repository"]
    id: str | None = None
    """Of the VM or the repository."""
    access: Access | None = None
    """To the repository."""


@dataclass(frozen=True)
class TokenInfo:
    id: str | None
    """The node's own token has none."""
    tenant: str
    scope: Scope
    description: str
    created: datetime
    expires: datetime | None
    maker: str | None
    """The id of the token with which this one ends."""


@dataclass(frozen=True)
class Token:
    id: str
    secret: str = field(repr=False)
    """For `connect` and for git. The node keeps only its hash."""
    info: TokenInfo


@dataclass(frozen=True)
class Identity:
    tenant: TenantInfo
    token: TokenInfo


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    memory_byte_seconds: float
    stored_bytes: int


@dataclass(frozen=True)
class VmUsage:
    id: str
    usage: Usage


@dataclass(frozen=True)
class TenantUsage:
    usage: Usage
    vms: int
    cpus: int
    memory_bytes: int


@dataclass(frozen=True)
class VmChange:
    state: VmState
    reason: str | None
    usage: Usage
    """Its compute, when it is deleted or evicted."""


@dataclass(frozen=True)
class Push:
    changes: list[RefChange]
    """The first 100."""
    change_count: int


@dataclass(frozen=True)
class Event:
    cursor: str
    time: datetime
    kind: EventKind
    subject: str
    """The id of the VM, the snapshot or the repository."""
    tenant: str
    labels: dict[str, str]
    cause: Cause
    vm: VmChange | None
    push: Push | None


@dataclass(frozen=True)
class NodeInfo:
    id: str
    version: str
    host: str
    running_vms: int
    committed_memory_bytes: int
    memory_limit_bytes: int
    available_memory_bytes: int
    pending_snapshots: int
    stored_bytes: int
    quota_bytes: int | None
    tidying: bool
    cache_bytes: int
    jailed: bool
    cgroup: str | None
    capped_processes: int
    memory_cap_bytes: int
    console_url: str | None
    free_disk_bytes: int
    disk_floor_bytes: int
    """What the node keeps free, to record changes and to suspend its VMs."""


@dataclass(frozen=True)
class ActorCount:
    kind: str
    count: int


@dataclass(frozen=True)
class Load:
    time: datetime
    running_vms: int
    cpu_share: float
    memory_share: float


@dataclass(frozen=True)
class Timing:
    time: datetime
    operation: Literal["create", "fork", "fork_pause", "resume", "suspend"]
    duration: timedelta


@dataclass(frozen=True)
class Vitals:
    """What a node remembers of its recent work. Each list has the oldest first."""

    actors: list[ActorCount]
    load: list[Load]
    timings: list[Timing]


@dataclass(frozen=True)
class VmMemory:
    id: str
    shared_bytes: int
    """Pages that another process maps too, as a fork does."""
    private_bytes: int


@dataclass(frozen=True)
class MemberInfo:
    id: str
    address: str | None
    """Where the other nodes reach it. None for a node that is in no cluster."""
    reachable: bool
    """From the node that answers."""
    draining: bool
    reaches_etcd: bool
    info: NodeInfo | None
    """From its last heartbeat. None unless it is reachable."""


@dataclass(frozen=True)
class MigrationProgress:
    phase: Literal["copying", "handing_over", "done"]
    """It can be cancelled only while it is "copying"."""
    target: str
    rounds: int
    sent_bytes: int
    total_bytes: int
    """What is sent, with the rest of this round."""
    slowdown: int
    """The guest runs for one part of this many, so that the link can keep up."""
    pause: timedelta
    """At the end: how long the guest stood still."""


@dataclass(frozen=True)
class Migration:
    info: VmInfo
    progress: MigrationProgress


@dataclass(frozen=True)
class DrainProgress:
    """Counts of VMs, snapshots and repositories."""

    moved: int
    left: int


@dataclass(frozen=True)
class StoreProblem:
    description: str
    affected: list[str]


@dataclass(frozen=True)
class StoreReport:
    vms: int
    snapshots: int
    layers: int
    checked_bytes: int
    stray_files: int
    problem_count: int
    problems: list[StoreProblem]
