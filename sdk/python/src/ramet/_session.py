"""Reconnection: a session replaces its link, and a handle finds its object again on the new one."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from ._link import Link, Remote, Struct, excuse
from ._target import Target
from .errors import ConnectionLost, NotFound, RametError, Unavailable

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
_MAX_ATTEMPTS = 8


def _pause(attempt: int) -> Awaitable[None]:
    return asyncio.sleep(min(_FIRST_PAUSE_SECONDS * (1 << min(attempt, 10)), _LONGEST_PAUSE_SECONDS))


def key_or_new(idempotency_key: str | None) -> str:
    return idempotency_key or secrets.token_hex(16)


class Session:
    """The link to one node, for as long as a client is open."""

    def __init__(self, target: Target, patience_seconds: float) -> None:
        self._target = target
        self._patience_seconds = patience_seconds
        self._link: Link | None = None
        self._serving: set[asyncio.Task[None]] = set()
        self._dialing = asyncio.Lock()
        self._closed = False

    async def link(self) -> Link:
        """A live link. It waits for a node that has been there before, and not for one that hasn't."""
        deadline = time.monotonic() + (self._patience_seconds if self._link else 0)
        attempt = 0
        async with self._dialing:
            while not self._closed:
                if self._link and self._link.alive:
                    return self._link
                try:
                    self._link = await self._dial()
                except Unavailable:
                    if time.monotonic() >= deadline:
                        raise
                    await _pause(attempt)
                    attempt += 1
        raise Unavailable("the client is closed")

    async def close(self) -> None:
        self._closed = True
        if self._link:
            self._link.close()
        async with self._dialing:
            if self._link:
                self._link.close()
        if self._serving:
            await asyncio.wait(self._serving)

    async def _dial(self) -> Link:
        link = Link()
        serving = asyncio.create_task(link.serve(self._target.dial()))
        self._serving.add(serving)
        serving.add_done_callback(self._serving.discard)
        serving.add_done_callback(excuse)
        try:
            await link.opened(serving)
        except BaseException:
            serving.cancel()
            raise
        return link


class Handle:
    """A capability, and the call that gives it again: `method` of `parent`, or else of the gateway."""

    def __init__(
        self,
        parent: "Handle | Session",
        method: str,
        params: Struct,
        result: str,
        remote: Remote | None = None,
    ) -> None:
        self._session: Session = parent._session if isinstance(parent, Handle) else parent
        self._parent = parent if isinstance(parent, Handle) else None
        self._method = method
        self._params = params
        self._result = result
        self._remote = remote
        self._finding = asyncio.Lock()

    async def find(self) -> None:
        """Fails now if there is no such object."""
        await self.use(lambda _: asyncio.sleep(0))

    async def use(
        self, action: Callable[[Remote], Awaitable[T]], *, repeatable: Callable[[], bool] = lambda: True
    ) -> T:
        """Does something with the capability, and again after a passing failure while it is `repeatable`."""
        attempt = 0
        while True:
            link = await self._session.link()
            begun = False
            try:
                remote = await self._on(link)
                begun = True
                return await action(remote)
            except Unavailable:
                if attempt + 1 == _MAX_ATTEMPTS or (begun and not repeatable()):
                    raise
            await _pause(attempt)
            attempt += 1

    async def call(self, method: str, /, **params: Any) -> Struct:
        """For a call that is safe to repeat."""
        return await self.use(lambda remote: remote.call(method, **params))

    async def call_once(self, method: str, /, **params: Any) -> Struct:
        return await self.use(lambda remote: remote.call(method, **params), repeatable=lambda: False)

    async def call_to_remove(self, method: str, gone: type[RametError] = NotFound, /, **params: Any) -> Any:
        """For a call whose repetition fails with `gone`, because the first did its work. That gives None."""
        answer_lost = False

        async def remove(remote: Remote) -> Any:
            nonlocal answer_lost
            try:
                return await remote.call(method, **params)
            except ConnectionLost:
                answer_lost = True
                raise

        try:
            return await self.use(remove)
        except gone:
            if not answer_lost:
                raise
            return None

    async def items(
        self, method: str, field: str, read: Callable[[Struct], T], /, **params: Any
    ) -> AsyncIterator[T]:
        """The items of a paged list. A page is fetched when the one before it is used up."""
        cursor = ""
        while True:
            page = await self.call(method, cursor=cursor, **params)
            for item in page[field]:
                yield read(item)
            if not (cursor := page["nextCursor"]):
                return

    async def _on(self, link: Link) -> Remote:
        async with self._finding:
            if self._remote is None or self._remote.link is not link:
                parent = await self._parent._on(link) if self._parent else link.gateway
                found: Remote = (await parent.call(self._method, **self._params))[self._result]
                self._remote = found
            return self._remote
