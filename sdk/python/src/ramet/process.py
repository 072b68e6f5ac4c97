"""Commands that run in a VM, and connections to its ports."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Literal, Self, TypedDict

from . import _encoding
from ._checking import checked
from ._decoding import decode
from ._link import Remote, Struct, excuse, outcome
from ._units import Duration, UInt8, UInt16, to_millis
from .records import ExecResult, Exit
from .streams import ByteStream, ByteWriter, Content, Inbox

Command = str | Sequence[str]
"""A string is run by `bash -c`. A list is the arguments themselves, and no shell sees it."""

Stderr = Literal["stdout", "separate", "discard"]
"""Where a process's standard error goes."""


class TerminalSize(TypedDict, total=False):
    columns: UInt16
    rows: UInt16


class CommandOptions(TypedDict, total=False):
    user: str
    """A name or a number. By default root."""
    directory: str
    """By default the spec's, or its first repository, or the user's home."""
    environment: Mapping[str, str]
    timeout: Duration | None
    """Then the command and all that it started are killed."""
    terminal: bool | TerminalSize


def encode_command(command: Command, options: CommandOptions) -> Struct:
    struct = {
        "argv": ["bash", "-c", command] if isinstance(command, str) else list(command),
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
    async def communicate(self, stdin: Content = b"") -> ExecResult:
        """Sends this and the input's end, and collects the rest of the output."""
        feeding = asyncio.create_task(self._feed(stdin))
        collecting = asyncio.create_task(self._collect())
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
        await self._process.call("resize", size={"columns": columns, "rows": rows})

    def close(self) -> None:
        self._process.release()
        self._input.release()

    async def _feed(self, content: Content) -> None:
        await self.stdin.write(content)
        await self.stdin.end()

    async def _collect(self) -> ExecResult:
        stdout, stderr = await asyncio.gather(self.stdout.read(), self.stderr.read())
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
        await self._writer.write(content)

    async def end(self) -> None:
        """Closes the direction to the guest."""
        await self._writer.end()

    def close(self) -> None:
        self._stream.release()
        self._input.release()
