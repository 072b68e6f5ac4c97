"""Generated from the async classes by `scripts/sdk python generate`. Do not edit."""

import os
import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Literal, Self, Unpack

from . import (
    Access,
    Branch,
    ChangedFile,
    Command,
    CommandInfo,
    CommandOptions,
    Commit,
    ConsoleOutput,
    DrainProgress,
    Duration,
    Event,
    ExecResult,
    Exit,
    FileChange,
    FileInfo,
    Grant,
    Identity,
    ImageInfo,
    ImageOptions,
    MemberInfo,
    Migration,
    MigrationProgress,
    NodeInfo,
    OverwrittenRef,
    Policy,
    RepositoryInfo,
    RepositorySource,
    Rescued,
    Response,
    ServiceGrant,
    Size,
    SnapshotInfo,
    Spec,
    StoreReport,
    TenantInfo,
    TenantUsage,
    Token,
    TokenInfo,
    TreeEntry,
    TreeMember,
    Usage,
    Vitals,
    VmInfo,
    VmMemory,
    VmState,
    VmStats,
    VmUsage,
)
from ._units import Mode, UInt8, UInt16, UInt32, UInt64
from .process import Stderr

Content = str | bytes | os.PathLike[str] | Iterable[bytes]

class Admin:
    """The tenants and the nodes. Outside a cluster, the calls that move things raise `WrongState`."""
    def put_tenant(
        self,
        name: str,
        *,
        vms: UInt64 | None = None,
        cpus: UInt64 | None = None,
        memory: Size | None = None,
        storage: Size | None = None,
    ) -> TenantInfo:
        """Makes a tenant, or replaces its quota. What is left out, or is 0, has no limit."""
    def update_tenant(
        self,
        name: str,
        *,
        vms: UInt64 | None = None,
        cpus: UInt64 | None = None,
        memory: Size | None = None,
        storage: Size | None = None,
    ) -> TenantInfo:
        """Changes some limits of a tenant that exists. What is left out stays as it is, and 0 is no limit."""
    def list_tenants(self) -> Iterator[TenantInfo]:
        """Every tenant, with its quota."""
    def delete_tenant(self, name: str) -> None:
        """With its tokens, cache and usage. It must have no VM, snapshot or repository left."""
    def act_as(self, name: str) -> Tenant:
        """What that tenant's own token would give, except that this can make such tokens."""
    def get_node(self, id: str) -> Node:
        """The node with this id."""
    def list_nodes(self) -> list[MemberInfo]:
        """By id. A node that is in no cluster lists itself."""
    def migrate(
        self,
        vm: str,
        *,
        node: str | None = None,
        on_progress: Callable[[MigrationProgress], object] | None = None,
    ) -> Migration:
        """Moves the VM with this id to that node, or else to the best one. It may be in any state.

        Its commands go on; its connections, file transfers and file watches are reset. If this is cancelled
        before the hand-over, the VM stays. `on_progress`, which may be async, may miss updates.
        """
    def cancel_migration(self, vm: str) -> None:
        """Raises `WrongState` if none is under way, or it is too late."""
    def drain(
        self, node: str, *, on_progress: Callable[[DrainProgress], object] | None = None
    ) -> DrainProgress:
        """Places nothing on this node any more, and moves its VMs, snapshots and repositories to others.

        If some can't be moved, it raises after moving the rest. `on_progress` is as for `migrate`.
        The drain goes on if this call is cancelled, until `undrain` ends it.
        """
    def undrain(self, node: str) -> None:
        """Lets a drained node take VMs again."""
    def remove_node(self, node: str, *, abandon: bool = False) -> list[Rescued]:
        """Forgets a node that is down, and gives the others what the bucket has of it.

        It is refused if anything would be lost, unless `abandon` allows that. The result says what has
        become of up to 10,000 of its things.
        """
    def sync(self, *, thorough: bool = False) -> None:
        """Returns when the bucket has everything, with a checkpoint of each running VM.

        A `thorough` call also sends again what the bucket has lost, and removes stray objects.
        """

class ByteStream:
    """An async iterator of `bytes`. Its source stands still while it isn't read.

    A failure is raised after the bytes that came before it. A read that is cancelled loses no chunk.
    """
    def __iter__(self) -> Self: ...
    def __next__(self) -> bytes: ...
    def read(self) -> bytes:
        """All that is left."""
    def text(self) -> str:
        """The same as UTF-8: `await stream.text()`, or `async for piece in stream.text()`."""
    def lines(self) -> Iterator[str]:
        """Its lines, without their endings."""
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all that is left to a local file, which appears whole or not at all."""

class ByteWriter:
    """The input of a process or a port."""
    def write(self, content: Content) -> None:
        """Returns when the other side has taken all of it."""
    def end(self) -> None:
        """No more follows."""

class Download(ByteStream):
    """What one call sends. It begins with the first read, and closing or dropping this cancels it.

    It starts again on a new connection only if no byte has come yet.
    """
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...
    def close(self) -> None:
        """Gives up what has not been read."""

class FileWatch:
    """An endless async iterator of changes. After a lost connection it gives "overflow", and goes on."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> FileChange: ...
    def close(self) -> None: ...
    def poll(self) -> list[FileChange]:
        """The changes that are there now, without waiting for any. Use either this or the iterator."""

class Files:
    """The files of a VM, with one user's rights. A relative path starts where a command would."""
    def read(self, path: str, *, offset: UInt64 = 0, limit: UInt64 | None = None) -> bytes:
        """The whole content of a file."""
    def read_text(self, path: str) -> str:
        """The whole content of a file, as UTF-8."""
    def stream(self, path: str, *, offset: UInt64 = 0, limit: UInt64 | None = None) -> Download:
        """Like `read`, for a file of any size."""
    def write(self, path: str, content: Content, *, mode: Mode | None = None) -> None:
        """Makes or replaces a file, all at once. Missing parents are made.

        By default it keeps its mode, and a new one has 0o644.
        """
    def upload_folder(self, local: str | os.PathLike[str], path: str) -> None:
        """Copies what a local folder holds into this one, which is made, with modes and symbolic links."""
    def download_folder(self, path: str, local: str | os.PathLike[str]) -> None:
        """The same from the guest. No link is followed here, so nothing outside of `local` changes."""
    def stat(self, path: str, *, follow_links: bool = True) -> FileInfo:
        """What is at this path."""
    def list(self, path: str = ".") -> Iterator[FileInfo]:
        """A directory's entries, by name."""
    def make_directory(self, path: str, *, mode: Mode | None = None) -> None:
        """With its missing parents. One that exists is left as it is."""
    def make_link(self, path: str, target: str) -> None:
        """Makes a symbolic link."""
    def set_mode(self, path: str, mode: Mode) -> None:
        """Changes a file's permissions."""
    def rename(self, path: str, new_path: str) -> None:
        """Moves a file or a folder within the guest."""
    def remove(self, path: str, *, recursive: bool = False) -> None:
        """Deletes a file or a folder."""
    def watch(self, path: str, *, recursive: bool = False) -> FileWatch:
        """Follows the changes in a directory from now on."""

class Forks(list[Vm]):
    """The VMs that one fork made. Leaving `async with` deletes them."""

    pause: timedelta
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...

class Node:
    """`Client.node` is the one that serves the connection, and `Admin.get_node` finds any."""
    def info(self) -> NodeInfo:
        """What the node is, and what its host offers."""
    def measure_memory(self) -> int:
        """The bytes that the running VMMs take. A shared page counts once."""
    def measure_vms(self, ids: Sequence[str]) -> list[VmMemory]:
        """Those that run on this node, of up to 1,000."""
    def vitals(self) -> Vitals:
        """How busy the node is now."""
    def metrics(self) -> str:
        """In Prometheus's text format."""
    def check_store(self) -> StoreReport:
        """Reads every record and every stored page, and changes nothing."""
    def shut_down(self) -> None:
        """Suspends every running VM, and ends the node."""

class PortStream(ByteStream):
    """A TCP connection to a port of the guest. Iterate to read. Closing or dropping it closes that."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...
    def write(self, content: Content) -> None:
        """Sends bytes to the port."""
    def end(self) -> None:
        """Closes the direction to the guest."""
    def close(self) -> None:
        """Ends the connection in both directions."""

class Preview:
    """The address and the token of a web server in a VM."""

    url: str
    origin: str
    token: str
    def fetch(
        self,
        path: str = "/",
        *,
        method: str = "GET",
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        timeout: Duration = "5m",
        tls: ssl.SSLContext | None = None,
    ) -> Response:
        """Makes one request, and follows no redirect.

        Unlike other HTTP clients, it needs no resolver that knows the names below `localhost`.
        """

class Process:
    """A command that runs. It stands still while its output isn't read.

    Closing or dropping it kills the command, or detaches it again if it came from `Vm.attach`. It doesn't
    outlast its connection, but a command whose node was away does: see `Vm.attach`.
    """

    id: str
    stdin: ByteWriter
    stdout: ByteStream
    stderr: ByteStream
    lost_bytes: int
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...
    def wait(self) -> Exit:
        """Returns when the command has ended, and its output has been read or fits the buffer."""
    def communicate(self, stdin: Content = b"", *, max_output: Size = "64M") -> ExecResult:
        """Sends this and the input's end, and collects the rest of the output.

        If a stream has more than `max_output`, this closes the process and raises `NoCapacity`.
        """
    def signal(self, number: UInt8) -> None:
        """Sends a Linux signal to the command's process group."""
    def resize(self, columns: UInt16, rows: UInt16) -> None:
        """Tells the command its terminal's new size."""
    def close(self) -> None:
        """Lets go of the command and its streams."""

class Repository:
    """Reads need no VM. Leaving `async with` deletes it.

    A revision is a branch, a tag, a commit or the like of "main~2", and by default the default branch.
    """

    id: str
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...
    def sync(self) -> None:
        """Returns when the node's bucket has it as it is now, so that it outlives the node."""
    def delete(self) -> None:
        """What was forked or created from it lives on."""
    def info(self) -> RepositoryInfo:
        """The repository as it is now."""
    def list_branches(self) -> Iterator[Branch]:
        """Every branch, with its commit."""
    def list_commits(self, revision: str = "", *, path: str = "") -> Iterator[Commit]:
        """The newest first. With a path, only those that changed it."""
    def list_tree(self, path: str = "", *, revision: str = "") -> Iterator[TreeEntry]:
        """One directory."""
    def read_file(self, path: str, *, revision: str = "") -> bytes:
        """A file's content at a revision."""
    def read_text(self, path: str, *, revision: str = "") -> str:
        """A file's content at a revision, as UTF-8."""
    def stream_file(self, path: str, *, revision: str = "") -> Download:
        """Like `read_file`, for a file of any size."""
    def diff(self, revision: str = "", *, base: str = "") -> list[ChangedFile]:
        """What changed since `base`, or by default since the revision's first parent.

        The revision "main...fix" is what `fix` has changed since it left `main`.
        """
    def patch(self, revision: str = "", *, base: str = "") -> Download:
        """The same changes, as `git diff` prints them."""
    def list_overwritten(self) -> Iterator[OverwrittenRef]:
        """What pushes have deleted or rewound in the last 30 days, the oldest first."""
    def restore(self, id: str) -> OverwrittenRef:
        """Puts one of those back. What it replaces is kept in turn."""

class Snapshot:
    """`create(snapshot=snapshot.id)` starts VMs from it. Leaving `async with` deletes it."""

    id: str
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...
    def sync(self) -> None:
        """Returns when the node's bucket has it as it is now, so that it outlives the node."""
    def delete(self) -> None:
        """What was forked or created from it lives on."""
    pause: timedelta | None
    def info(self) -> SnapshotInfo:
        """The snapshot as it is now."""
    def export(self) -> Download:
        """An archive for `Tenant.import_archive`."""

class Subscription:
    """An endless async iterator of events. Across lost connections it misses none, and repeats none."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Event: ...
    def close(self) -> None: ...
    cursor: str

class Tenant:
    """The VMs, snapshots, images, repositories and tokens that one token reaches.

    A call that creates takes an `idempotency_key`. It makes up its own, which covers a lost connection. Give
    one to cover a restart of your program too: for 24 hours, the same key and request give the same answer.
    """
    def info(self) -> Identity:
        """Whose token this is, and what it may do."""
    def create(
        self,
        *pieces: Spec,
        on_output: Callable[[str], object] | None = None,
        show_boot: bool = False,
        idempotency_key: str | None = None,
        **spec: Unpack[Spec],
    ) -> Vm:
        """Returns when the VM takes commands. The pieces and the keywords are joined as by `compose`.

        Steps that are not cached run first. `on_output`, which may be async, gets each line of their output.
        With `show_boot` it also gets the console of a guest that has to boot first.
        """
    def get_vm(self, id: str) -> Vm:
        """By its id or its name."""
    def delete_vms(self, *, labels: Mapping[str, str]) -> int:
        """Deletes this tenant's VMs that have all of the labels, and says how many there were."""
    def list_vms(
        self, *, states: Sequence[VmState] = (), labels: Mapping[str, str] | None = None
    ) -> Iterator[VmInfo]:
        """Those that have one of the states, if any is given, and all of the labels. Oldest first."""
    def get_snapshot(self, id_or_name: str) -> Snapshot:
        """The snapshot with this id or name."""
    def list_snapshots(self, *, labels: Mapping[str, str] | None = None) -> Iterator[SnapshotInfo]:
        """The tenant's snapshots."""
    def import_archive(
        self, archive: Content, *, name: str = "", idempotency_key: str | None = None
    ) -> Vm | Snapshot:
        """Takes what an `export` gave. The VM or the snapshot gets this name, if one is given."""
    def clear_cache(self) -> int:
        """Forgets the cached steps, so that they run again, and says how many there were."""
    def add_image(
        self,
        name: str,
        source: Content,
        *,
        on_output: Callable[[str], object] | None = None,
        **options: Unpack[ImageOptions],
    ) -> ImageInfo:
        """Makes an OCI image one that a spec's `image` can name, in the place of any that has this name.

        A string is a registry's reference, and the `Path` of a folder is built from its Dockerfile. Anything
        else is an archive from `docker save` or skopeo. `on_output` gets each line of the progress.
        """
    def list_images(self) -> Iterator[ImageInfo]:
        """The tenant's own, oldest first."""
    def delete_image(self, name: str) -> None:
        """VMs that came from it live on."""
    def create_repository(
        self, name: str = "", *, origin: RepositorySource | None = None, idempotency_key: str | None = None
    ) -> Repository:
        """An empty one, or a copy of `origin`: a hosted repository, or one on another server."""
    def get_repository(self, id_or_name: str) -> Repository:
        """The repository with this id or name."""
    def list_repositories(self) -> Iterator[RepositoryInfo]:
        """The tenant's repositories."""
    def subscribe(self, since: str = "now") -> Subscription:
        """The events since "now", the "oldest" that is kept, or a cursor.

        To follow all VMs, subscribe first and list them afterwards.
        """
    def create_token(
        self,
        scope: Literal["admin", "tenant"] | Vm | Repository,
        *,
        access: Access | None = None,
        lifetime: Duration | None = "30d",
        description: str = "",
        standalone: bool = False,
    ) -> Token:
        """A token for one VM, or for one repository, which it may read unless `access` is "write".

        Only an administrator makes the other two kinds. With a lifetime of None it never expires by itself.
        It ends with the token of this client, unless an administrator asks for a `standalone` one.
        """
    def list_tokens(self) -> Iterator[TokenInfo]:
        """The tenant's tokens, without their secrets."""
    def revoke_token(self, id: str) -> None:
        """When this returns, the token works nowhere, open connections included."""
    def usage(self) -> TenantUsage:
        """What the tenant has used, in all."""
    def list_vm_usage(self) -> Iterator[VmUsage]:
        """A deleted VM's last figures are in its event."""

class Client(Tenant):
    """A tenant, on a connection of its own. It belongs to the event loop that opened it."""

    admin: Admin
    node: Node
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...
    def close(self) -> None:
        """Ends the connection, and with it this client's processes and streams. VMs live on."""

class Vm:
    """Whatever reaches into it wakes it, if it is suspended. Leaving `async with` deletes it."""

    id: str
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...
    def sync(self) -> None:
        """Returns when the node's bucket has it as it is now, so that it outlives the node."""
    def delete(self) -> None:
        """What was forked or created from it lives on."""
    def info(self) -> VmInfo:
        """The VM as it is now. This doesn't wake it."""
    def usage(self) -> Usage:
        """What the VM has used, as it is billed."""
    def stats(self) -> VmStats:
        """The CPU, memory, disk and network that it really uses. This doesn't wake it."""
    def exec(
        self,
        command: Command,
        *,
        stdin: Content = b"",
        check: bool = False,
        max_output: Size = "64M",
        **options: Unpack[CommandOptions],
    ) -> ExecResult:
        """Runs a command to its end, and collects its output. Cancelling this kills the command.

        With `check`, any exit code but 0 raises `CommandFailed`. A command that prints more than
        `max_output` on either stream is killed, and raises `NoCapacity`.
        """
    def open_process(
        self, command: Command, *, stderr: Stderr = "stdout", **options: Unpack[CommandOptions]
    ) -> Process:
        """Starts a command, to stream its input and output."""
    def spawn(self, command: Command, **options: Unpack[CommandOptions]) -> str:
        """Starts a command that outlives this client and goes on in forks, and returns its id."""
    def attach(self, id: str, *, stderr: Stderr = "stdout") -> Process:
        """Follows a detached command, from its first output that nobody has read.

        One that has ended can be read again, for as long as `list_commands` has it.
        """
    def list_commands(self) -> list[CommandInfo]:
        """Those that run, and the last that ended while detached."""
    def signal_command(self, id: str, number: UInt8) -> None:
        """Sends a signal to a command, by its id."""
    def send_to_command(self, id: str, data: str | bytes, *, end: bool = False) -> None:
        """Writes to a command's standard input without attaching to it. `end` then closes that."""
    @property
    def files(self) -> Files:
        """With the rights of the user that commands have by default."""
    def files_as(self, user: str) -> Files:
        """The guest's files, with the rights of this user."""
    def preview(self, port: UInt16 | None = None, *, lifetime: Duration | None = None) -> Preview:
        """The address of a web server in the VM: by default the dev server's.

        It works until its lifetime ends, or the VM, or the token of this client.
        """
    def revoke_previews(self) -> None:
        """Ends all the addresses that `preview` has given so far, and their open connections."""
    def connect(self, port: UInt16) -> PortStream:
        """Opens a TCP connection to a port of the guest's loopback."""
    def connect_ssh(self) -> PortStream:
        """The same, to an SSH server that lets in any user without a key."""
    def service_log(self, name: str = "", *, lines: UInt32 = 1000, follow: bool = False) -> Download:
        """The last lines of a service, by default the dev server, and with `follow` those to come."""
    def restart_service(self, name: str = "") -> None:
        """Returns when it runs again, and the dev server, which is the default, when it is healthy."""
    def read_console(self, offset: UInt64 = 0) -> ConsoleOutput:
        """What the guest has written to its serial console."""
    def write_console(self, data: str | bytes) -> None:
        """Types on the serial console."""
    def fork(
        self,
        count: UInt32 | None = None,
        *,
        names: Sequence[str] = (),
        labels: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> Forks:
        """Makes VMs whose processes, memory and disk carry on from one instant of this one: all, or none.

        By default there is one for each name, or else one. The labels go on top of the inherited ones.
        """
    def tree(self) -> Iterator[TreeMember]:
        """The fork tree that this VM belongs to."""
    def snapshot(
        self, name: str = "", *, labels: Mapping[str, str] | None = None, idempotency_key: str | None = None
    ) -> Snapshot:
        """Stores the VM as it is, and returns when that is durable."""
    def rollback(self, snapshot: Snapshot | str) -> VmInfo:
        """Replaces the VM's memory, disk and size with a snapshot's."""
    def export(self) -> Download:
        """An archive for `Tenant.import_archive`."""
    def suspend(self) -> VmInfo:
        """Stores the VM whole, and ends its process."""
    def resume(self) -> VmInfo:
        """Wakes a suspended VM."""
    def stop(self, grace: Duration | None = None) -> VmInfo:
        """Has the guest shut down, and cuts its power after the grace. The disk stays.

        The default grace is the node's `deadlines.stop`.
        """
    def reboot(self, grace: Duration | None = None) -> VmInfo:
        """Shuts the guest down as `stop` does, and boots it again. An ephemeral VM is not deleted."""
    def start(self) -> VmInfo:
        """Boots a stopped or failed VM from its disk."""
    def resize(self, *, cpus: UInt32 = 0, memory: Size = 0, disk: Size = 0) -> VmInfo:
        """A disk grows at once. CPUs and memory are in `next_size`, until the next `reboot`."""
    def update(
        self,
        *,
        set_labels: Mapping[str, str] | None = None,
        remove_labels: Sequence[str] = (),
        grant: Sequence[Grant] = (),
        revoke: Sequence[RepositorySource] = (),
        grant_services: Sequence[ServiceGrant] = (),
        revoke_services: Sequence[str] = (),
        **policy: Unpack[Policy],
    ) -> VmInfo:
        """Changes what is given, in any state. Connections that are then forbidden are reset.

        A lifetime counts from now.
        """

def connect(
    *,
    home: str | os.PathLike[str] | None = None,
    address: str | None = None,
    token: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    reconnect_timeout: Duration = "60s",
) -> Client:
    """Like `ramet.connect`, but it has connected when it returns."""
