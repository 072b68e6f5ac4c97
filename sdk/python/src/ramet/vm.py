"""A virtual machine."""

import asyncio
import functools
import shlex
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Self, Unpack

from . import _encoding
from ._checking import checked
from ._decoding import decode, decoder, duration_of
from ._link import Enumerant, Struct
from ._object import NodeObject
from ._session import key_or_new
from ._units import Duration, Size, UInt8, UInt16, UInt32, UInt64, to_bytes, to_millis
from .errors import CommandFailed
from .files import Files
from .preview import Preview
from .process import Command, CommandOptions, Outputs, PortStream, Process, Stderr, start_command
from .records import CommandInfo, ConsoleOutput, ExecResult, TreeMember, Usage, VmInfo, VmStats
from .snapshot import Snapshot
from .spec import Grant, Policy, RepositorySource, ServiceGrant
from .streams import Content, Download, Inbox, download


class Vm(NodeObject):
    """Whatever reaches into it wakes it, if it is suspended. Leaving `async with` deletes it."""

    _FOUND_BY = ("getVm", "id", "vm")

    async def info(self) -> VmInfo:
        """The VM as it is now. This doesn't wake it."""
        return _info_in(await self._handle.call("info"))

    async def usage(self) -> Usage:
        """What the VM has used, as it is billed."""
        return decode(Usage, (await self._handle.call("usage"))["usage"])

    async def stats(self) -> VmStats:
        """The CPU, memory, disk and network that it really uses. This doesn't wake it."""
        return decode(VmStats, (await self._handle.call("stats"))["stats"])

    # Commands

    @checked
    async def exec(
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
        async with await self.open_process(command, stderr="separate", **options) as process:
            result = await process.communicate(stdin, max_output=max_output)
        if check and not result.ok:
            raise CommandFailed(command if isinstance(command, str) else shlex.join(command), result)
        return result

    @checked
    async def open_process(
        self, command: Command, *, stderr: Stderr = "stdout", **options: Unpack[CommandOptions]
    ) -> Process:
        """Starts a command, to stream its input and output."""
        outputs = Outputs(stderr)
        results = await start_command(
            command, options, lambda each: self._handle.call_once("exec", command=each, **outputs.sinks)
        )
        return Process(results["id"], results, outputs)

    @checked
    async def spawn(self, command: Command, **options: Unpack[CommandOptions]) -> str:
        """Starts a command that outlives this client and goes on in forks, and returns its id."""
        results = await start_command(
            command, options, lambda each: self._handle.call_once("spawn", command=each)
        )
        id: str = results["id"]
        return id

    @checked
    async def attach(self, id: str, *, stderr: Stderr = "stdout") -> Process:
        """Follows a detached command, from its first output that nobody has read.

        One that has ended can be read again, for as long as `list_commands` has it.
        """
        outputs = Outputs(stderr)
        results = await self._handle.use(
            lambda vm: vm.call("attach", id=id, **outputs.sinks),
            repeatable=lambda: outputs.stdout.untouched and outputs.stderr.untouched,
        )
        return Process(id, results, outputs)

    async def list_commands(self) -> list[CommandInfo]:
        """Those that run, and the last that ended while detached."""
        return [decode(CommandInfo, info) for info in (await self._handle.call("listCommands"))["commands"]]

    @checked
    async def signal_command(self, id: str, number: UInt8) -> None:
        """Sends a signal to a command, by its id."""
        await self._handle.call_once("signalCommand", id=id, number=number)

    @checked
    async def send_to_command(self, id: str, data: str | bytes, *, end: bool = False) -> None:
        """Writes to a command's standard input without attaching to it. `end` then closes that."""
        await self._handle.call_once("sendToCommand", id=id, input={"data": data})
        if end:
            await self._handle.call("sendToCommand", id=id, input={"end": None})

    # Files, ports and services

    @functools.cached_property
    def files(self) -> Files:
        """With the rights of the user that commands have by default."""
        return Files(self._handle, "")

    @checked
    def files_as(self, user: str) -> Files:
        """The guest's files, with the rights of this user."""
        return Files(self._handle, user)

    @checked
    async def preview(self, port: UInt16 | None = None, *, lifetime: Duration | None = None) -> Preview:
        """The address of a web server in the VM: by default the dev server's.

        It works until its lifetime ends, or the VM, or the token of this client.
        """
        results = await self._handle.call("preview", port=port or 0, lifetimeMillis=to_millis(lifetime))
        return decode(Preview, results["preview"])

    async def revoke_previews(self) -> None:
        """Ends all the addresses that `preview` has given so far, and their open connections."""
        await self._handle.call("revokePreviews")

    @checked
    async def connect(self, port: UInt16) -> PortStream:
        """Opens a TCP connection to a port of the guest's loopback."""
        output = Inbox()
        return PortStream(await self._handle.call_once("connect", port=port, output=output.put), output)

    async def connect_ssh(self) -> PortStream:
        """The same, to an SSH server that lets in any user without a key."""
        output = Inbox()
        return PortStream(await self._handle.call_once("connectSsh", output=output.put), output)

    @checked
    def service_log(self, name: str = "", *, lines: UInt32 = 1000, follow: bool = False) -> Download:
        """The last lines of a service, by default the dev server, and with `follow` those to come."""
        reach = Enumerant("future" if follow else "past")
        return download(self._handle, "readServiceLog", "output", name=name, lines=lines, reach=reach)

    @checked
    async def restart_service(self, name: str = "") -> None:
        """Returns when it runs again, and the dev server, which is the default, when it is healthy."""
        await self._handle.call("restartService", name=name)

    @checked
    async def read_console(self, offset: UInt64 = 0) -> ConsoleOutput:
        """What the guest has written to its serial console."""
        return decode(ConsoleOutput, await self._handle.call("readConsole", offset=offset))

    @checked
    async def write_console(self, data: str | bytes) -> None:
        """Types on the serial console."""
        await self._handle.call_once("writeConsole", data=data)

    # Copies

    @checked
    async def fork(
        self,
        count: UInt32 | None = None,
        *,
        names: Sequence[str] = (),
        labels: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> "Forks":
        """Makes VMs whose processes, memory and disk carry on from one instant of this one: all, or none.

        By default there is one for each name, or else one. The labels go on top of the inherited ones.
        """
        results = await self._handle.call(
            "fork",
            count=max(len(names), 1) if count is None else count,
            names=list(names),
            labels=_encoding.labels(labels),
            idempotencyKey=key_or_new(idempotency_key),
        )
        forks = (Vm(self._tenant, fork["info"]["id"], fork["vm"]) for fork in results["forks"])
        return Forks(forks, duration_of(results["pauseNanos"]))

    def tree(self) -> AsyncIterator[TreeMember]:
        """The fork tree that this VM belongs to."""
        return self._handle.items("tree", "members", decoder(TreeMember))

    @checked
    async def snapshot(
        self, name: str = "", *, labels: Mapping[str, str] | None = None, idempotency_key: str | None = None
    ) -> Snapshot:
        """Stores the VM as it is, and returns when that is durable."""
        results = await self._handle.call(
            "snapshot", name=name, labels=_encoding.labels(labels), idempotencyKey=key_or_new(idempotency_key)
        )
        snapshot = Snapshot(self._tenant, results["info"]["id"], results["snapshot"])
        snapshot.pause = duration_of(results["pauseNanos"])
        return snapshot

    @checked
    async def rollback(self, snapshot: Snapshot | str) -> VmInfo:
        """Replaces the VM's memory, disk and size with a snapshot's."""
        name = snapshot if isinstance(snapshot, str) else snapshot.id
        return _info_in(await self._handle.call_once("rollback", snapshot=name))

    def export(self) -> Download:
        """An archive for `Tenant.import_archive`."""
        return download(self._handle, "exportTo", "archive")

    # State

    async def suspend(self) -> VmInfo:
        """Stores the VM whole, and ends its process."""
        return _info_in(await self._handle.call("suspend"))

    async def resume(self) -> VmInfo:
        """Wakes a suspended VM."""
        return _info_in(await self._handle.call("resume"))

    @checked
    async def stop(self, grace: Duration | None = None) -> VmInfo:
        """Has the guest shut down, and cuts its power after the grace. The disk stays.

        The default grace is the node's `deadlines.stop`.
        """
        return _info_in(await self._handle.call("stop", **_exactly(grace)))

    @checked
    async def reboot(self, grace: Duration | None = None) -> VmInfo:
        """Shuts the guest down as `stop` does, and boots it again. An ephemeral VM is not deleted."""
        return _info_in(await self._handle.call("reboot", **_exactly(grace)))

    async def start(self) -> VmInfo:
        """Boots a stopped or failed VM from its disk."""
        return _info_in(await self._handle.call("start"))

    @checked
    async def resize(self, *, cpus: UInt32 = 0, memory: Size = 0, disk: Size = 0) -> VmInfo:
        """A disk grows at once. CPUs and memory are in `next_size`, until the next `reboot`."""
        size = {"cpus": cpus, "memoryBytes": to_bytes(memory), "diskBytes": to_bytes(disk)}
        return _info_in(await self._handle.call("resize", **size))

    @checked
    async def update(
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
        results = await self._handle.call(
            "update",
            policy=_encoding.policy(policy),
            setLabels=_encoding.labels(set_labels),
            removeLabels=list(remove_labels),
            grant=[_encoding.grant(each) for each in grant],
            revoke=[_encoding.source(each) for each in revoke],
            grantServices=[dict(each) for each in grant_services],
            revokeServices=list(revoke_services),
        )
        return _info_in(results)


class Forks(list[Vm]):
    """The VMs that one fork made. Leaving `async with` deletes them."""

    pause: timedelta
    """How long the parent stood still."""

    def __init__(self, vms: Iterable[Vm], pause: timedelta) -> None:
        super().__init__(vms)
        self.pause = pause

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await asyncio.gather(*(vm.__aexit__(*failure) for vm in self))


def _exactly(grace: Duration | None) -> Struct:
    return {} if grace is None else {"graceMillis": to_millis(grace), "exactGrace": True}


def _info_in(results: Struct) -> VmInfo:
    return decode(VmInfo, results["info"])
