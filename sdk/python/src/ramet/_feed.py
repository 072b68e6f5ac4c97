"""What subscriptions and watches share: a capability whose `next` gives batches, for ever."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from typing import Generic, Self, TypeVar

from ._link import Remote, Struct, outcome
from .errors import ConnectionLost, WrongState

T = TypeVar("T")


class Feed(ABC, Generic[T]):
    """An async iterator that goes on until it is closed or dropped. A cancelled read loses nothing."""

    def __init__(self, source: Remote) -> None:
        self._source = source
        self._items: deque[T] = deque()
        self._next: asyncio.Task[Struct] | None = None
        self._turn = asyncio.Lock()
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        async with self._turn:
            while not self._closed:
                if self._items:
                    return self._items.popleft()
                await self._receive()
        self._source.release()  # It may be a newer one than `close` saw.
        raise StopAsyncIteration

    def close(self) -> None:
        self._closed = True
        self._source.release()

    async def _receive(self) -> None:
        # The call outlives a reader that is cancelled, because its answer comes only once.
        self._next = self._next or self._source.start("next")
        await asyncio.wait([self._next])
        answered, self._next = self._next, None
        try:
            self._items.extend(self._read(await outcome(answered)))
        except ConnectionLost:
            self._source = await self._begin_again()
        except WrongState:
            if not self._closed:
                raise

    @abstractmethod
    def _read(self, results: Struct) -> Iterable[T]: ...

    @abstractmethod
    async def _begin_again(self) -> Remote: ...
