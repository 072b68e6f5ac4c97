"""One Cap'n Proto connection. All use of pycapnp is in this file.

pycapnp's objects must be destroyed on their event loop's thread, and before that loop ends. So none leaves
here: a link owns its capabilities, and lends them as `Remote`s. Calls take and give plain values.
"""

import asyncio
import contextlib
import functools
import itertools
import re
import socket
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any

import capnp  # type: ignore[import-untyped]

from .errors import (
    BY_CODE,
    ConnectionLost,
    Incompatible,
    Internal,
    InvalidArgument,
    RametError,
    Unavailable,
    WrongState,
)

Struct = dict[str, Any]
"""A struct by the schema's field names. Of a union it has the one member that is set."""

Sink = Callable[[bytes], Coroutine[None, None, None]]
"""As a parameter, it becomes a `ByteSink`. It takes the bytes at once, and the node waits for its result."""

_WORD_BYTES = 8
_ENVELOPE_BYTES = 1024
_MAX_ANSWER_WORDS = 1 << 27


class Enumerant:
    """As a parameter, the value of an enum."""

    def __init__(self, name: str) -> None:
        self.name = name


class Watcher:
    """As a parameter, it becomes this interface of nodes.capnp. `take` gets the progress of each update."""

    def __init__(self, interface: str, take: Callable[[Struct], None]) -> None:
        self.interface = interface
        self.take = take


@functools.cache
def _parser() -> Any:
    return capnp.SchemaParser()


@functools.cache
def _schema(name: str) -> Any:
    imports = [str(Path(capnp.__file__).parents[1])]
    return _parser().load(str(Path(__file__).with_name("schema") / name), imports=imports)


def _api() -> Any:
    return _schema("api.capnp")


class _KjLoop(threading.local):
    """pycapnp allows one KJ event loop for a thread, so the thread's links share it."""

    def __init__(self) -> None:
        self._users = 0
        self._running = contextlib.AsyncExitStack()
        self._turn = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator[None]:
        self._users += 1
        try:
            async with self._turn:
                # It runs already for another link, or because the program uses pycapnp itself.
                if not hasattr(asyncio.get_running_loop(), "_kj_loop"):
                    await self._running.enter_async_context(capnp.kj_loop())
            yield
        finally:
            self._users -= 1
            if self._users == 0:
                async with self._turn:
                    await self._running.aclose()
            if self._users == 0:
                self._turn = asyncio.Lock()  # The next user may be on another asyncio loop.


_kj_loop = _KjLoop()


def _serve_sink(sink: Sink) -> Any:
    def write(context: Any) -> Coroutine[None, None, None]:
        # The bytes are taken now. pycapnp's task may never begin, if the node doesn't wait for the answer.
        return sink(context.params.data)

    async def end(context: Any) -> None:
        """The call that took the sink tells of the end too, and whether it was a good one."""

    server = _api().ByteSink.Server()
    server.write_context, server.end_context = write, end
    return server


def _serve_watcher(watcher: Watcher, read: Callable[[Any], Struct]) -> Any:
    def update(context: Any) -> Coroutine[None, None, None]:
        watcher.take(read(context.params.progress))  # Now, as for a sink.
        return asyncio.sleep(0)

    server = getattr(_schema("nodes.capnp"), watcher.interface).Server()
    server.update_context = update
    return server


def _outgoing(value: Any) -> Any:
    if isinstance(value, str):
        try:
            return value.encode(errors="surrogateescape")
        except UnicodeEncodeError as failure:
            raise InvalidArgument(f"a text is not valid Unicode: {failure}") from None
    if isinstance(value, Mapping):
        return {name: _outgoing(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_outgoing(item) for item in value]
    if isinstance(value, Enumerant):
        return value.name
    if isinstance(value, int) and not isinstance(value, bool):
        return int(value)  # pycapnp refuses subclasses, such as `signal.Signals`.
    return _serve_sink(value) if callable(value) else value


def _tolerate_any_bytes_in_errors() -> None:
    """pycapnp crashes the process if it can't decode an error's text, which may quote a guest's bytes."""
    strict = capnp.KjException.__init__

    def tolerant(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            strict(self, *args, **kwargs)
        except UnicodeDecodeError as failure:
            self.message = failure.object.decode(errors="replace")

    capnp.KjException.__init__ = tolerant


_tolerate_any_bytes_in_errors()


def _to_error(failure: Any) -> RametError:
    kind = failure.type
    try:
        description = failure.description
    except UnicodeDecodeError as undecoded:
        description = undecoded.object.decode(errors="replace")
    if coded := re.search(r"ramet:(\w+): (.*)", description, re.DOTALL):
        return BY_CODE.get(coded[1], Internal)(coded[2])
    if kind == "UNIMPLEMENTED":
        return Incompatible(f"the node is too old for this call: {description}")
    if kind == "DISCONNECTED" and not description.startswith("remote exception"):
        return ConnectionLost(
            f"the connection to the node was lost: {description.removeprefix('message = ')}"
        )
    return Unavailable(description) if kind in ("DISCONNECTED", "OVERLOADED") else Internal(description)


class Link:
    """A connection, from its opening to its loss. It is `alive` in between."""

    gateway: "Remote"

    def __init__(self) -> None:
        self.alive = False
        self._loop = asyncio.get_running_loop()
        self._keys = itertools.count()
        self._capabilities: dict[int, Any] = {}
        self._open_calls = 0
        self._no_calls = asyncio.Event()
        self._opened: asyncio.Future[None] = self._loop.create_future()
        self._over = asyncio.Event()

    async def serve(self, dial: contextlib.AbstractAsyncContextManager[socket.socket]) -> None:
        """Returns when the connection is lost or closed, and all of it is released."""
        async with dial as connection, _kj_loop.use():
            stream = await capnp.AsyncIoStream.create_unix_connection(sock=connection.dup())
            client = capnp.TwoPartyClient(stream, traversal_limit_in_words=_MAX_ANSWER_WORDS)
            disconnected = client.on_disconnect()
            disconnected.add_done_callback(lambda _: self.close())
            try:
                self.gateway = self._adopt(client.bootstrap().cast_as(_api().Gateway))
                self.alive = True
                self._opened.set_result(None)
                await self._over.wait()
            finally:
                self.close()
                disconnected.cancel()
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)  # Or the stream would linger over unsent bytes.
                stream.close()  # That fails the open calls.
                while self._open_calls:
                    await self._no_calls.wait()
                await asyncio.sleep(0)  # pycapnp drops a cancelled promise in a callback.
                self._capabilities.clear()
                client.close()
                del client, stream, disconnected

    async def opened(self, serving: asyncio.Task[None]) -> None:
        """Waits until the task that runs `serve` has connected, or raises why it hasn't."""
        await asyncio.wait([self._opened, serving], return_when=asyncio.FIRST_COMPLETED)
        if not self._opened.done():
            serving.result()

    def close(self) -> None:
        self.alive = False
        self._over.set()

    async def call(self, key: int, method: str, params: Struct) -> Struct:
        if not self.alive:
            raise ConnectionLost("the connection to the node was lost")
        if key not in self._capabilities:
            raise WrongState("this stream or process is closed")
        self._open_calls += 1
        self._no_calls.clear()
        try:
            results: Struct = self._incoming(await self._send(key, method, params))
            return results
        except capnp.KjException as failure:
            error = _to_error(failure)
        finally:
            self._open_calls -= 1
            if self._open_calls == 0:
                self._no_calls.set()
        if isinstance(error, ConnectionLost):
            self.close()
        try:
            raise error
        finally:
            del error  # Or it and this frame would keep each other, and the caller's handles, alive.

    def release(self, key: int) -> None:
        self._capabilities.pop(key, None)

    def soon(self, action: Callable[[], object]) -> None:
        """For finalizers, which run on any thread and at any time."""
        with contextlib.suppress(RuntimeError):  # The loop has ended, and the link with it.
            self._loop.call_soon_threadsafe(action)

    def _send(self, key: int, method: str, params: Struct) -> Any:
        fields = {
            name: _serve_watcher(value, self._incoming) if isinstance(value, Watcher) else _outgoing(value)
            for name, value in params.items()
        }
        request = self._capabilities[key]._request_helper(method, None, (), fields)
        try:
            size = request.total_size.word_count * _WORD_BYTES + _ENVELOPE_BYTES
            if size > _api().maxMessageBytes:
                raise InvalidArgument(
                    f"the request has {size} bytes, and a node takes {_api().maxMessageBytes}; "
                    "send large files with `Vm.files`"
                )
            return request.send()
        finally:
            del request

    def _adopt(self, capability: Any) -> "Remote":
        # Otherwise it keeps the whole answer that brought it, which the node counts as an open call.
        capability._parent = None
        key = next(self._keys)
        self._capabilities[key] = capability
        return Remote(self, key)

    def _incoming(self, value: Any) -> Any:
        if isinstance(value, capnp._DynamicStructReader):
            return {name: self._member(value, name) for name in _names_set_in(value)}
        if isinstance(value, capnp._DynamicListReader):
            return [self._member(value, index) for index in range(len(value))]
        if isinstance(value, capnp._DynamicCapabilityClient):
            return self._adopt(value)
        if isinstance(value, capnp.lib.capnp._DynamicEnum):
            try:
                return str(value)
            except RuntimeError:
                return "unknown"  # It is newer than our schema.
        return value

    def _member(self, container: Any, key: str | int) -> Any:
        try:
            return self._incoming(container._get(key))
        except UnicodeDecodeError as failure:
            return failure.object.decode(errors="surrogateescape")  # As Python has it for file names.


def _names_set_in(struct: Any) -> tuple[str, ...]:
    # A null struct reads as an empty one, and an empty egress would mean "none".
    names = tuple(name for name in struct.schema.non_union_fields if name != "egress" or struct._has(name))
    if struct.schema.union_fields:
        with contextlib.suppress(capnp.KjException):  # The member is newer than our schema.
            return (*names, struct._which_str())
    return names


class Remote:
    """A capability of the node's, on one link. Dropping this releases it."""

    def __init__(self, link: Link, key: int) -> None:
        self.link = link
        self._key = key
        self._started: set[asyncio.Task[Struct]] = set()

    def __del__(self) -> None:
        if self.link.alive:
            self.link.soon(functools.partial(self._release, self.link, self._key, self._started))

    def release(self) -> None:
        self._release(self.link, self._key, self._started)

    async def call(self, method: str, /, **params: Any) -> Struct:
        return await self.link.call(self._key, method, params)

    def start(self, method: str, /, **params: Any) -> asyncio.Task[Struct]:
        """Calls in the background. That doesn't keep the capability: its release cancels the call."""
        task = asyncio.create_task(self.link.call(self._key, method, params))
        self._started.add(task)
        task.add_done_callback(self._started.discard)
        task.add_done_callback(excuse)
        return task

    @staticmethod
    def _release(link: Link, key: int, started: set[asyncio.Task[Struct]]) -> None:
        for task in started:
            task.cancel()
        link.release(key)


def excuse(task: asyncio.Task[Any]) -> None:
    """Keeps asyncio from logging a failure that nobody was waiting for."""
    if not task.cancelled():
        task.exception()


async def outcome(started: asyncio.Task[Struct]) -> Struct:
    """The results of `Remote.start`. Cancelling this leaves the call running."""
    if not started.done():
        await asyncio.wait([started])
    if started.cancelled():
        raise WrongState("this stream or process is closed")
    return started.result()
