"""What VMs, snapshots and repositories share."""

import contextlib
from typing import ClassVar, Self

from ._link import Remote
from ._session import Handle
from .errors import NotFound


class NodeObject:
    """It lives on the node until it is deleted, whoever holds this. Leaving `async with` deletes it."""

    _FOUND_BY: ClassVar[tuple[str, str, str]]
    """The tenant's method that finds it, with that method's parameter and result."""

    id: str

    def __init__(self, tenant: Handle, id: str, remote: Remote) -> None:
        method, parameter, result = self._FOUND_BY
        self.id = id
        self._tenant = tenant
        self._handle = Handle(tenant, method, {parameter: id}, result, remote)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeObject) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        with contextlib.suppress(NotFound):
            await self.delete()

    async def sync(self) -> None:
        """Returns when the node's bucket has it as it is now, so that it outlives the node."""
        await self._handle.call("sync")

    async def delete(self) -> None:
        """What was forked or created from it lives on."""
        await self._handle.call_to_remove("delete")
