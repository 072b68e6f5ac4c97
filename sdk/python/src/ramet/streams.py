"""Bytes to and from the node. Each side goes at the other's pace."""

import asyncio
import codecs
import os
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Generator
from typing import Any, Self

from ._checking import checked
from ._link import Remote, Struct, excuse, outcome
from ._session import Handle
from .errors import WrongState

Content = str | bytes | os.PathLike[str] | AsyncIterable[bytes]
"""Text, bytes, the `Path` of a local file, or chunks as they come."""

_BUFFER_BYTES = 256 * 1024
_CHUNK_BYTES = 128 * 1024
_CHUNKS_IN_FLIGHT = 8
_FILE_BLOCK_BYTES = 4 * 1024 * 1024


class Inbox:
    """Holds what the node has sent until it is read, and makes the node wait while that is much."""

    def __init__(self) -> None:
        self.untouched = True
        self._chunks: deque[bytes] = deque()
        self._bytes = 0
        self._call: asyncio.Task[Any] | None = None
        self._closed = False
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()

    def follow(self, call: asyncio.Task[Any]) -> None:
        """The stream ends when this call does, and in the same way."""
        self._call = call
        call.add_done_callback(self._end)

    def put(self, data: bytes) -> Coroutine[None, None, None]:
        taken = not self._closed
        if taken and data:
            self.untouched = False
            self._chunks.append(data)
            self._bytes += len(data)
            self._readable.set()
        return self._answer(taken)

    async def get(self) -> bytes | None:
        """The next chunk, or None at the end."""
        while not self._chunks:
            if self._call and self._call.done():
                await outcome(self._call)
                return None
            self._readable.clear()
            await self._readable.wait()
        chunk = self._chunks.popleft()
        self._bytes -= len(chunk)
        if self._bytes < _BUFFER_BYTES:
            self._writable.set()
        return chunk

    async def _answer(self, taken: bool) -> None:
        if not taken:
            raise asyncio.CancelledError  # The node must not count these bytes as delivered.
        if self._bytes >= _BUFFER_BYTES and not self._closed:
            self._writable.clear()
            await self._writable.wait()

    def _end(self, call: asyncio.Task[Any]) -> None:
        self._closed = True
        self._readable.set()
        self._writable.set()


class TextPieces:
    """Await it for all of the text, or iterate over it for pieces that split no character."""

    def __init__(self, pieces: AsyncIterator[str]) -> None:
        self._pieces = pieces

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        return await anext(self._pieces)

    def __await__(self) -> Generator[Any, None, str]:
        return self._join().__await__()

    async def _join(self) -> str:
        return "".join([piece async for piece in self._pieces])


class ByteStream:
    """An async iterator of `bytes`. Its source stands still while it isn't read.

    A failure is raised after the bytes that came before it. A read that is cancelled loses no chunk.
    """

    def __init__(self, inbox: Inbox, source: object) -> None:
        self._inbox = inbox
        self._source = source  # It must live for as long as this is read.

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if (chunk := await self._get()) is None:
            raise StopAsyncIteration
        return chunk

    async def read(self) -> bytes:
        """All that is left."""
        return b"".join([chunk async for chunk in self])

    def text(self) -> TextPieces:
        """The same as UTF-8: `await stream.text()`, or `async for piece in stream.text()`."""
        return TextPieces(self._decode())

    async def _decode(self) -> AsyncIterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        async for chunk in self:
            if piece := decoder.decode(chunk):
                yield piece
        if piece := decoder.decode(b"", final=True):
            yield piece

    async def lines(self) -> AsyncIterator[str]:
        """Its lines, without their endings."""
        begun: list[str] = []
        async for piece in self.text():
            *endings, rest = piece.split("\n")
            for ending in endings:
                yield "".join([*begun, ending]).removesuffix("\r")
                begun.clear()
            begun.append(rest)
        if last := "".join(begun):
            yield last

    @checked
    async def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all that is left to a local file, which appears whole or not at all."""
        partial = f"{os.fspath(path)}.{os.urandom(4).hex()}.partial"
        with open(partial, "xb") as file:
            try:
                async for chunk in self:
                    await asyncio.to_thread(file.write, chunk)
                file.flush()
                os.replace(partial, path)
            except BaseException:
                os.unlink(partial)
                raise

    async def _get(self) -> bytes | None:
        return await self._inbox.get()


class Download(ByteStream):
    """What one call sends. It begins with the first read, and closing or dropping this cancels it.

    It starts again on a new connection only if no byte has come yet.
    """

    def __init__(self, begin: Callable[[Inbox], Awaitable[Struct]]) -> None:
        super().__init__(Inbox(), None)
        self._begin = begin
        self._call: asyncio.Task[Struct] | None = None
        self._closed = False

    def __del__(self) -> None:
        if self._call and not self._call.done() and not self._call.get_loop().is_closed():
            self._call.get_loop().call_soon_threadsafe(self._call.cancel)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        """Gives up what has not been read."""
        self._closed = True
        if self._call:
            self._call.cancel()

    async def _get(self) -> bytes | None:
        self._started()
        return await self._inbox.get()

    def _started(self) -> asyncio.Task[Struct]:
        if self._closed:
            raise WrongState("this stream is closed")
        if self._call is None:
            self._call = asyncio.ensure_future(self._begin(self._inbox))
            self._call.add_done_callback(excuse)
            self._inbox.follow(self._call)
        return self._call


def download(handle: Handle, method: str, sink: str, /, **params: Any) -> Download:
    """What a method writes to its parameter `sink`."""
    return Download(
        lambda inbox: handle.use(
            lambda remote: remote.call(method, **params, **{sink: inbox.put}),
            repeatable=lambda: inbox.untouched,
        )
    )


async def collect(handle: Handle, method: str, sink: str, /, **params: Any) -> bytes:
    """The same, whole, and so it can always start again."""

    async def attempt(remote: Remote) -> bytes:
        async with Download(lambda inbox: remote.call(method, **params, **{sink: inbox.put})) as stream:
            return await stream.read()

    return await handle.use(attempt)


class ByteWriter:
    """The input of a process or a port."""

    def __init__(self, sink: Remote, target: object = None) -> None:
        self._sink = sink
        self._target = target  # It must live for as long as this is written to.
        self._turn = asyncio.Lock()

    @checked
    async def write(self, content: Content) -> None:
        """Returns when the other side has taken all of it."""
        async with self._turn:
            if isinstance(content, str | bytes):
                await self._send(content)
            elif isinstance(content, AsyncIterable):
                async for chunk in content:
                    await self._send(chunk)
            else:
                with open(content, "rb") as file:
                    while block := await asyncio.to_thread(file.read, _FILE_BLOCK_BYTES):
                        await self._send(block)

    async def end(self) -> None:
        """No more follows."""
        async with self._turn:
            await self._sink.call("end")

    @checked
    async def _send(self, chunk: str | bytes) -> None:
        data = chunk.encode(errors="surrogateescape") if isinstance(chunk, str) else chunk
        in_flight: deque[asyncio.Task[Struct]] = deque()
        for start in range(0, len(data), _CHUNK_BYTES):
            if len(in_flight) == _CHUNKS_IN_FLIGHT:
                await outcome(in_flight.popleft())
            in_flight.append(self._sink.start("write", data=data[start : start + _CHUNK_BYTES]))
        for write in in_flight:
            await outcome(write)


async def upload(sink: Remote, content: Content) -> None:
    """Writes and ends. After a failure the sink is released without its end, which undoes the upload."""
    try:
        writer = ByteWriter(sink)
        await writer.write(content)
        await writer.end()
    finally:
        sink.release()


def can_send_again(content: Content) -> bool:
    return not isinstance(content, AsyncIterable)
