"""`ramet-mcp`: an MCP server on the standard input and output, which gives a model VMs as tools.

It finds its node as `ramet.connect` does. The model reaches only the VMs and snapshots that such a
server has made.
"""

import argparse
import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import ramet

try:
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations
    from pydantic import Field
except ImportError as error:
    raise SystemExit(f"ramet-mcp needs the package's extra: pip install 'ramet[mcp]' ({error})") from None

LABELS = {"ramet/api": "mcp"}
MAX_OUTPUT_BYTES = 16 * 1024
MAX_READ_BYTES = 64 * 1024
MAX_LISTED = 100

INSTRUCTIONS = """Each VM is a whole Linux machine. A fork carries on from one instant of a running VM, with
its processes, memory and files, so try several approaches in forks and keep the one that works. Take a
snapshot before a risky change, and roll back to undo it. Delete the VMs that you no longer need."""

VmId = Annotated[str, Field(description="A VM's id, as create_vm or fork_vm gave it")]


class Excerpt:
    """The beginning and the end of a stream of any length."""

    def __init__(self) -> None:
        self._head = b""
        self._tail = b""
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        room = MAX_OUTPUT_BYTES // 4 - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-MAX_OUTPUT_BYTES * 3 // 4 :]

    def __str__(self) -> str:
        left_out = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{left_out} bytes left out]\n".encode() if left_out else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class Tools:
    """Each public method is a tool, and its docstring is what the model reads."""

    def __init__(self, client: ramet.Tenant, spec: ramet.Spec) -> None:
        self._client = client
        self._spec = spec

    async def create_vm(self) -> str:
        """Starts a new Linux VM, and returns its id."""
        return (await self._client.create(self._spec, labels=LABELS)).id

    async def list_vms(self) -> list[str]:
        """The ids of the latest 100 VMs, the oldest first."""
        return [info.id async for info in self._client.list_vms(labels=LABELS)][-MAX_LISTED:]

    async def run_command(
        self,
        vm: VmId,
        command: str,
        directory: str = "",
        timeout_seconds: Annotated[int, Field(ge=1, le=3600)] = 120,
    ) -> dict[str, Any]:
        """Runs a shell command to its end. Of more than 16 KiB of output, the middle is left out.

        It runs as the VM's default user, which is usually root, in that user's home.
        To leave a server running, end its command with `> log 2>&1 &`.
        """
        output = Excerpt()
        machine = await self._find(vm)
        async with await machine.open_process(
            command, directory=directory, timeout=f"{timeout_seconds}s"
        ) as process:
            await process.stdin.end()
            async for data in process.stdout:
                output.add(data)
            exit = await process.wait()
        return {"exit_code": exit.exit_code, "timed_out": exit.timed_out, "output": str(output)}

    async def read_file(self, vm: VmId, path: str, offset: Annotated[int, Field(ge=0)] = 0) -> dict[str, Any]:
        """Reads up to 64 KiB of a text file from this byte on. If there is more, `next_offset` says where."""
        data = await (await self._find(vm)).files.read(
            _checked_path(path), offset=offset, limit=MAX_READ_BYTES + 1
        )
        if b"\0" in data:
            raise ToolError(f"{path} is no text; look at it with a command such as `file` or `od`")
        end = min(len(data), MAX_READ_BYTES)
        # A character that has several bytes is not split.
        while MAX_READ_BYTES - 3 < end < len(data) and data[end] & 0xC0 == 0x80:
            end -= 1
        return {
            "text": data[:end].decode(errors="replace"),
            "next_offset": offset + end if end < len(data) else None,
        }

    async def write_file(self, vm: VmId, path: str, text: str) -> str:
        """Makes or replaces a file, with its missing folders."""
        await (await self._find(vm)).files.write(_checked_path(path), text)
        return f"wrote {path}"

    async def fork_vm(self, vm: VmId, count: Annotated[int, Field(ge=1, le=32)] = 1) -> list[str]:
        """Makes copies of a VM as it is now, with its running processes, and returns their ids."""
        return [fork.id for fork in await (await self._find(vm)).fork(count)]

    async def snapshot_vm(self, vm: VmId) -> str:
        """Stores a VM as it is now, and returns the snapshot's id for roll_back."""
        return (await (await self._find(vm)).snapshot(labels=LABELS)).id

    async def roll_back(self, vm: VmId, snapshot: str) -> str:
        """Puts a VM back to a snapshot. All that it has done since is lost."""
        stored = await self._client.get_snapshot(snapshot)
        _require_own(snapshot, await stored.info())
        await (await self._find(vm)).rollback(stored)
        return f"{vm} is at {snapshot}"

    async def preview_port(self, vm: VmId, port: Annotated[int, Field(ge=1, le=65535)]) -> str:
        """A URL at which a person can open this port of the VM in a browser, for a day."""
        return (await (await self._find(vm)).preview(port, lifetime="24h")).url

    async def delete_vm(self, vm: VmId) -> str:
        """Deletes a VM, and the snapshots that were taken of it. Its forks live on."""
        machine = await self._find(vm)
        for info in [
            each async for each in self._client.list_snapshots(labels=LABELS) if each.vm == machine.id
        ]:
            await (await self._client.get_snapshot(info.id)).delete()
        await machine.delete()
        return f"deleted {vm}"

    async def _find(self, id: str) -> ramet.Vm:
        vm = await self._client.get_vm(id)
        _require_own(id, await vm.info())
        return vm


def _checked_path(path: str) -> str:
    """Only a shell expands a tilde, so it would become a folder's name."""
    if path.startswith("~"):
        raise ToolError("give an absolute path, or one relative to where commands start, without a ~")
    return path


def _require_own(id: str, info: ramet.VmInfo | ramet.SnapshotInfo) -> None:
    if not LABELS.items() <= info.labels.items():
        raise ToolError(f"{id} was not made with these tools")


def _explaining(tool: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """The MCP SDK hides the text of any other exception from the model."""

    @functools.wraps(tool)
    async def call(**arguments: Any) -> Any:
        try:
            return await tool(**arguments)
        except ramet.RametError as error:
            raise ToolError(str(error)[:MAX_OUTPUT_BYTES]) from error

    return call


async def serve(spec: ramet.Spec) -> None:
    async with ramet.connect() as client:
        tools = Tools(client, spec)
        server = MCPServer("ramet", instructions=INSTRUCTIONS, log_level="WARNING")
        for name in (name for name in vars(Tools) if not name.startswith("_")):
            hints = ToolAnnotations(read_only_hint=name in ("list_vms", "read_file"))
            server.add_tool(_explaining(getattr(tools, name)), annotations=hints)
        await server.run_stdio_async()


def main() -> None:
    parser = argparse.ArgumentParser(prog="ramet-mcp", description=__doc__)
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument("--image", help="the image of new VMs")
    origin.add_argument("--snapshot", help="the snapshot from which new VMs start")
    parser.add_argument("--idle-timeout", default="10m", help="then a VM is suspended (default: %(default)s)")
    parser.add_argument("--lifetime", help="so long after its start, a VM is deleted (default: never)")
    options: Any = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    try:
        asyncio.run(serve(options))
    except ramet.RametError as error:
        raise SystemExit(f"ramet-mcp: {error}") from None
