"""Calls that tell how far they are."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._decoding import decode
from ._link import Struct, Watcher, excuse

T = TypeVar("T")


async def watched(
    call: Callable[..., Awaitable[Struct]],
    interface: str,
    record: type[T],
    on_progress: Callable[[T], object] | None,
) -> Struct:
    """Makes the call, with a `watcher` if there is a listener.

    The listener runs in the caller's task, so its failure is the caller's, and cancels the call. A slow one
    gets only the latest update.
    """
    if on_progress is None:
        return await call()
    latest: deque[Struct] = deque(maxlen=1)
    changed = asyncio.Event()

    def take(progress: Struct) -> None:
        latest.append(progress)
        changed.set()

    calling = asyncio.ensure_future(call(watcher=Watcher(interface, take)))
    calling.add_done_callback(excuse)
    calling.add_done_callback(lambda _: changed.set())
    try:
        while latest or not calling.done():
            if not latest:
                changed.clear()
                await changed.wait()
            elif inspect.isawaitable(handled := on_progress(decode(record, latest.pop()))):
                await handled
        return calling.result()
    finally:
        calling.cancel()
