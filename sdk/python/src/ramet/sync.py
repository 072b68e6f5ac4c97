"""The same client, for programs without asyncio. Each call blocks, and any thread may make one.

    with ramet.sync.connect() as client, client.create() as vm:
        print(vm.exec("uname -a").stdout)

`with` and `for` stand for `async with` and `async for`. Specs, records and errors are those of `ramet`.
"""

import asyncio
import contextlib
import functools
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import ramet

_BLOCKING = (
    ramet.Admin,
    ramet.ByteStream,
    ramet.ByteWriter,
    ramet.Download,
    ramet.FileWatch,
    ramet.Files,
    ramet.Forks,
    ramet.Node,
    ramet.PortStream,
    ramet.Preview,
    ramet.Process,
    ramet.Repository,
    ramet.Snapshot,
    ramet.Subscription,
    ramet.Tenant,
    ramet.Client,
    ramet.Vm,
)
_RENAMED = {"__aenter__": "__enter__", "__aexit__": "__exit__", "__anext__": "__next__"}
_END = object()


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """All blocking clients share it. It runs on a thread of its own, for as long as the program."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="ramet.sync", daemon=True).start()
    return loop


_starting = threading.Lock()


def _run(work: Callable[[], Any]) -> Any:
    """Does the work on the loop's thread. An interruption, such as Ctrl-C, cancels it."""
    if threading.current_thread().name == "ramet.sync":
        raise ramet.WrongState("a listener of a blocking call can't make another call")

    async def finish() -> Any:
        result = work()
        return await result if inspect.isawaitable(result) else result

    with _starting:
        loop = _loop()
    running = asyncio.run_coroutine_threadsafe(finish(), loop)
    try:
        return _to_blocking(running.result())
    finally:
        running.cancel()


class _Wrapper:
    _inner: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _to_blocking(getattr(self._inner, name))

    def __repr__(self) -> str:
        return repr(self._inner)

    def __eq__(self, other: object) -> bool:
        return bool(self._inner == _to_async(other))

    def __hash__(self) -> int:
        return hash(self._inner)


def _method(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(self: _Wrapper, /, *args: Any, **kwargs: Any) -> Any:
        given = {key: _to_async(value) for key, value in kwargs.items()}
        try:
            return _run(lambda: getattr(self._inner, name)(*map(_to_async, args), **given))
        except StopAsyncIteration:
            raise StopIteration from None

    return call


def _blocking_class(original: type) -> type:
    members: dict[str, Any] = {"__doc__": original.__doc__, "__module__": __name__}
    for name, member in inspect.getmembers(original, inspect.isfunction):
        if name in _RENAMED or not name.startswith("_"):
            members[_RENAMED.get(name, name)] = _method(name, member)
    if "__next__" in members:
        members["__iter__"] = lambda self: self
    return type(original.__name__, (list, _Wrapper) if issubclass(original, list) else (_Wrapper,), members)


_CLASSES = {original: _blocking_class(original) for original in _BLOCKING}
globals().update({blocking.__name__: blocking for blocking in _CLASSES.values()})


def _to_blocking(value: Any) -> Any:
    if blocking := _CLASSES.get(type(value)):
        wrapper = blocking(map(_to_blocking, value)) if isinstance(value, list) else blocking()
        wrapper._inner = value
        return wrapper
    return _items_of(value) if isinstance(value, AsyncIterator) else value


def _items_of(items: AsyncIterator[Any]) -> Iterator[Any]:
    with contextlib.suppress(StopAsyncIteration):
        while True:
            yield _run(lambda: anext(items))


def _to_async(value: Any) -> Any:
    if isinstance(value, _Wrapper):
        return value._inner
    return _chunks_of(value) if isinstance(value, Iterator) else value


async def _chunks_of(chunks: Iterator[bytes]) -> AsyncIterator[Any]:
    while (chunk := await asyncio.to_thread(next, chunks, _END)) is not _END:
        yield chunk


def connect(**options: Any) -> Any:
    """Like `ramet.connect`, but it has connected when it returns."""
    return _run(lambda: ramet.connect(**options))
