"""Commands that run in a VM, and connections to its ports."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, Self, TypedDict

from . import _encoding
from ._checking import checked
from ._decoding import decode
from ._link import Remote, Struct, excuse, outcome
from ._units import Duration, Size, UInt8, UInt16, to_bytes, to_millis
from .errors import NoCapacity, ProgramNotFound
from .records import ExecResult, Exit
from .streams import ByteStream, ByteWriter, Content, Inbox

Command = str | Sequence[str]
"""A string is run by `bash -c`, or without bash by `sh -c`. A list is the arguments, with no shell."""

Stderr = Literal["stdout", "separate", "discard"]
"""Where a process's standard error goes."""


class TerminalSize(TypedDict, total=False):
    """A terminal's size, in characters."""

    columns: UInt16
    rows: UInt16


class CommandOptions(TypedDict, total=False):
    """Who runs a command, where, and for how long."""

    user: str
    """USER or USER:GROUP, by name or number. By default the spec's, the image's or root."""
    directory: str
    """By default the spec's, or its first repository, or the user's home."""
    environment: Mapping[str, str]
    timeout: Duration | None
    """Then the command and all that it started are killed."""
    terminal: bool | TerminalSize


async def start_command(
    command: Command, options: CommandOptions, start: Callable[[Struct], Awaitable[Struct]]
) -> Struct:
    if not isinstance(command, str):
        return await start(_encode(command, options))
    try:
        return await start(_encode(["bash", "-c", command], options))
    except ProgramNotFound:
        return await start(_encode(["sh", "-c", command], options))


def _encode(argv: Sequence[str], options: CommandOptions) -> Struct:
    struct = {
        "argv": list(argv),
        "user": options.get("user", ""),
        "directory": options.get("directory", ""),
        "environment": _encoding.variables(options.get("environment", {})),
        "timeoutMillis": to_millis(options.get("timeout")),
    }
    if (terminal := options.get("terminal", False)) is False:
        return struct
    return struct | {"streams": {"terminal": {} if terminal is True else terminal}}


class Outputs:
    """The sinks for a process that is about to start."""

    def __init__(self, stderr: Stderr) -> None:
        self.stdout = Inbox()
        self.stderr = Inbox()
        self.sinks = {"stdout": self.stdout.put}
        if stderr != "discard":
            self.sinks["stderr"] = self.stdout.put if stderr == "stdout" else self.stderr.put


class Process:
    """A command that runs. It stands still while its output isn't read.

    Closing or dropping it kills the command, or detaches it again if it came from `Vm.attach`. It doesn't
    outlast its connection, but a command whose node was away does: see `Vm.attach`.
    """

    id: str
    stdin: ByteWriter
    stdout: ByteStream
    stderr: ByteStream
    """Empty unless it is "separate". Then read both streams at once, as `communicate` does."""
    lost_bytes: int
    """After `Vm.attach`: how much of the unread output was no longer kept."""

    def __init__(self, id: str, results: Struct, outputs: Outputs) -> None:
        self._process: Remote = results["process"]
        self._input: Remote = results["stdin"]
        self._exit = self._process.start("wait")
        outputs.stdout.follow(self._exit)
        outputs.stderr.follow(self._exit)
        self.id = id
        self.stdin = ByteWriter(self._input, self._process)
        self.stdout = ByteStream(outputs.stdout, self._process)
        self.stderr = ByteStream(outputs.stderr, self._process)
        self.lost_bytes = results.get("lostBytes", 0)

    def __repr__(self) -> str:
        return f"<Process {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        self.close()

    async def wait(self) -> Exit:
        """Returns when the command has ended, and its output has been read or fits the buffer."""
        return decode(Exit, (await outcome(self._exit))["exit"])

    @checked
    async def communicate(self, stdin: Content = b"", *, max_output: Size = "64M") -> ExecResult:
        """Sends this and the input's end, and collects the rest of the output.

        If a stream has more than `max_output`, this closes the process and raises `NoCapacity`.
        """
        feeding = asyncio.create_task(self._feed(stdin))
        collecting = asyncio.create_task(self._collect(to_bytes(max_output)))
        try:
            await asyncio.wait([feeding, collecting], return_when=asyncio.FIRST_COMPLETED)
            if not collecting.done():
                feeding.result()
            return await collecting
        finally:
            for task in (feeding, collecting):
                task.cancel()
                task.add_done_callback(excuse)

    @checked
    async def signal(self, number: UInt8) -> None:
        """Sends a Linux signal to the command's process group."""
        await self._process.call("signal", number=number)

    @checked
    async def resize(self, columns: UInt16, rows: UInt16) -> None:
        """Tells the command its terminal's new size."""
        await self._process.call("resize", size={"columns": columns, "rows": rows})

    def close(self) -> None:
        """Lets go of the command and its streams."""
        self._process.release()
        self._input.release()

    async def _feed(self, content: Content) -> None:
        await self.stdin.write(content)
        await self.stdin.end()

    async def _read_up_to(self, stream: ByteStream, max_bytes: int) -> bytes:
        collected = bytearray()
        async for chunk in stream:
            collected += chunk
            if len(collected) > max_bytes:
                self.close()
                raise NoCapacity(
                    f"the command printed over {max_bytes} bytes; raise max_output, or use open_process"
                )
        return bytes(collected)

    async def _collect(self, max_bytes: int) -> ExecResult:
        stdout, stderr = await asyncio.gather(
            *(self._read_up_to(each, max_bytes) for each in (self.stdout, self.stderr))
        )
        ending = await self.wait()
        return ExecResult(ending.exit_code, ending.signal, ending.timed_out, stdout, stderr)


class PortStream(ByteStream):
    """A TCP connection to a port of the guest. Iterate to read. Closing or dropping it closes that."""

    def __init__(self, results: Struct, output: Inbox) -> None:
        self._stream: Remote = results["stream"]
        self._input: Remote = results["input"]
        self._writer = ByteWriter(self._input)
        output.follow(self._stream.start("wait"))
        super().__init__(output, self._stream)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        self.close()

    async def write(self, content: Content) -> None:
        """Sends bytes to the port."""
        await self._writer.write(content)

    async def end(self) -> None:
        """Closes the direction to the guest."""
        await self._writer.end()

    def close(self) -> None:
        """Ends the connection in both directions."""
        self._stream.release()
        self._input.release()
