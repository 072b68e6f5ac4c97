"""Real nodes on the stand-in VMM. Its guests' commands run on this host, so keep them to `directory`."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import time
import unittest
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import ClassVar, TypeVar

import ramet

T = TypeVar("T")

DEADLINE_SECONDS = 30
PROGRAMS = Path(os.environ["RAMET_BIN"])

for variable in ("RAMET_HOME", "RAMET_ADDRESS", "RAMET_TOKEN", "RAMET_CA_FILE"):
    os.environ.pop(variable, None)


class Node:
    def __init__(self, home: Path, config: str = "") -> None:
        self.home = home
        home.mkdir(parents=True, exist_ok=True)
        (home / "ramet.toml").write_text(
            f"[host]\nmode = 'kvm'\nkvm_device = '/dev/null'\nvmm = '{PROGRAMS / 'ramet-test-vmm'}'\n"
            f"[guest]\nimage = ''\nkernel = '/dev/null'\n[defaults]\nmemory = '128M'\n{config}"
        )

    def run(self, *arguments: str) -> str:
        # A node that goes to the background would keep a pipe open.
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            ended = subprocess.run(
                [str(PROGRAMS / "ramet"), *arguments],
                env=os.environ | {"RAMET_HOME": str(self.home)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                timeout=DEADLINE_SECONDS,
            )
            output.seek(0)
            errors.seek(0)
            if ended.returncode != 0:
                raise AssertionError(f"`ramet {' '.join(arguments)}` failed: {errors.read()}")
            return output.read()

    async def ramet(self, *arguments: str) -> str:
        return await asyncio.to_thread(self.run, *arguments)

    async def kill(self) -> None:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(str(self.home / "ramet.sock"))
            pid, _, _ = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        os.kill(pid, signal.SIGKILL)
        await eventually("the node ended", lambda: not is_alive(pid))

    def end(self) -> None:
        try:
            self.run("up")  # VMs outlive a node that was killed, and only a node can end them.
            if vms := self.run("ls").split():
                self.run("rm", *vms)
        finally:
            self.run("down")


class NodeTest(unittest.IsolatedAsyncioTestCase):
    """A class's tests share a node. Each has an administrator's client, and a directory."""

    node: ClassVar[Node]
    up_arguments: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def configure(cls, home: Path) -> str:
        return ""

    @classmethod
    def setUpClass(cls) -> None:
        home = Path(tempfile.mkdtemp(prefix="ramet-python."))
        cls.addClassCleanup(shutil.rmtree, home)
        cls.node = Node(home, cls.configure(home))
        cls.addClassCleanup(cls.node.end)
        cls.node.run("up", *cls.up_arguments)

    async def asyncSetUp(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_debug(False)
        unhandled: list[object] = []
        loop.set_exception_handler(lambda _, context: unhandled.append(context))
        self.addCleanup(self.assertEqual, unhandled, [])
        signal.alarm(4 * DEADLINE_SECONDS)
        self.addCleanup(signal.alarm, 0)
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="ramet-python.")))
        self.client = await self.connect()

    async def connect(self, token: str | None = None) -> ramet.Client:
        return await self.enterAsyncContext(ramet.connect(home=self.node.home, token=token))

    async def create(self, spec: ramet.Spec | None = None) -> ramet.Vm:
        return await self.enterAsyncContext(await self.client.create(spec or {}))

    async def through_tap(self) -> tuple["Tap", ramet.Client]:
        tap = await self.enterAsyncContext(Tap(self.node.home).at(self.directory))
        return tap, await self.enterAsyncContext(ramet.connect(home=self.directory))


def _hangs(*_: object) -> None:
    raise KeyboardInterrupt("the test hangs")  # Only this gets out of an event loop.


signal.signal(signal.SIGALRM, _hangs)


class Tap:
    """Stands between a client and its node, to record what the client sends and to lose an answer."""

    def __init__(self, home: Path) -> None:
        self.sent = bytearray()
        self.connections = 0
        self._home = home
        self._fatal: bytes | None = None
        self._awaits_answer = False
        self._tasks: list[asyncio.Task[None]] = []

    def lose_answer_to(self, words: str) -> None:
        """Breaks the connection when the node next speaks, after a request that holds these words."""
        self._fatal = words.encode()

    @contextlib.asynccontextmanager
    async def at(self, home: Path) -> AsyncIterator["Tap"]:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._tasks.append(asyncio.create_task(self._serve(reader, writer)))

        async with await asyncio.start_unix_server(accept, home / "ramet.sock"):
            yield self
            await asyncio.gather(*self._tasks)

    async def _serve(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        self.connections += 1
        from_node, to_node = await asyncio.open_unix_connection(self._home / "ramet.sock")

        async def requests() -> None:
            with contextlib.closing(to_node), contextlib.suppress(ConnectionError):
                while data := await from_client.read(1 << 20):
                    self.sent += data
                    if self._fatal and self._fatal in data:
                        self._fatal, self._awaits_answer = None, True
                    to_node.write(data)

        async def answers() -> None:
            with contextlib.closing(to_client), contextlib.suppress(ConnectionError):
                while data := await from_node.read(1 << 20):
                    if self._awaits_answer:
                        self._awaits_answer = False
                        return
                    to_client.write(data)

        await asyncio.gather(requests(), answers())


def is_alive(pid: int) -> bool:
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port: int = server.getsockname()[1]
        return port


async def eventually(what: str, condition: Callable[[], bool | Awaitable[bool]]) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (holds if isinstance(holds := condition(), bool) else await holds):
        if time.monotonic() > deadline:
            raise AssertionError(f"it never happened that {what}")
        await asyncio.sleep(0.01)


async def listed(items: AsyncIterator[T]) -> list[T]:
    return [item async for item in items]
