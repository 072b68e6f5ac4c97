"""A stored state of a VM."""

from datetime import timedelta

from ._decoding import decode
from ._object import NodeObject
from .records import SnapshotInfo
from .streams import Download, download


class Snapshot(NodeObject):
    """`create(snapshot=snapshot.id)` starts VMs from it. Leaving `async with` deletes it."""

    _FOUND_BY = ("getSnapshot", "idOrName", "snapshot")

    pause: timedelta | None = None
    """After `Vm.snapshot`: how long the VM stood still."""

    async def info(self) -> SnapshotInfo:
        """The snapshot as it is now."""
        return decode(SnapshotInfo, (await self._handle.call("info"))["info"])

    def export(self) -> Download:
        """An archive for `Tenant.import_archive`."""
        return download(self._handle, "exportTo", "archive")
