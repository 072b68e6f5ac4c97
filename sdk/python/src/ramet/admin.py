"""What only administrators may do. With any other token, each call raises `PermissionDenied`."""

import functools
from collections.abc import AsyncIterator, Callable, Sequence

from ._checking import checked
from ._decoding import decode, decoder
from ._link import Enumerant
from ._progress import watched
from ._session import Handle
from ._units import Size, UInt64, to_bytes
from .records import (
    DrainProgress,
    MemberInfo,
    Migration,
    MigrationProgress,
    NodeInfo,
    Rescued,
    StoreReport,
    TenantInfo,
    Vitals,
    VmMemory,
)
from .tenant import Tenant


class Admin:
    """The tenants and the nodes. Outside a cluster, the calls that move things raise `WrongState`."""

    def __init__(self, tenant: Handle) -> None:
        self._handle = Handle(tenant, "getAdmin", {}, "admin")

    @checked
    async def put_tenant(
        self,
        name: str,
        *,
        vms: UInt64 | None = None,
        cpus: UInt64 | None = None,
        memory: Size | None = None,
        storage: Size | None = None,
    ) -> TenantInfo:
        """Makes a tenant, or replaces its quota. What is left out, or is 0, has no limit."""
        quota = {
            "vms": vms or 0,
            "cpus": cpus or 0,
            "memoryBytes": to_bytes(memory or 0),
            "storedBytes": to_bytes(storage or 0),
        }
        return decode(TenantInfo, (await self._handle.call("putTenant", name=name, quota=quota))["info"])

    @checked
    async def update_tenant(
        self,
        name: str,
        *,
        vms: UInt64 | None = None,
        cpus: UInt64 | None = None,
        memory: Size | None = None,
        storage: Size | None = None,
    ) -> TenantInfo:
        """Changes some limits of a tenant that exists. What is left out stays as it is, and 0 is no limit."""
        limits = {
            "vms": vms,
            "cpus": cpus,
            "memoryBytes": None if memory is None else to_bytes(memory),
            "storedBytes": None if storage is None else to_bytes(storage),
        }
        quota = {key: {"value": limit} for key, limit in limits.items() if limit is not None}
        return decode(TenantInfo, (await self._handle.call("updateTenant", name=name, quota=quota))["info"])

    def list_tenants(self) -> AsyncIterator[TenantInfo]:
        """Every tenant, with its quota."""
        return self._handle.items("listTenants", "tenants", decoder(TenantInfo))

    @checked
    async def delete_tenant(self, name: str) -> None:
        """With its tokens, cache and usage. It must have no VM, snapshot or repository left."""
        await self._handle.call_to_remove("deleteTenant", name=name)

    @checked
    async def act_as(self, name: str) -> Tenant:
        """What that tenant's own token would give, except that this can make such tokens."""
        handle = Handle(self._handle, "actAs", {"name": name}, "tenant")
        await handle.find()
        return Tenant(handle)

    @checked
    async def get_node(self, id: str) -> "Node":
        """The node with this id."""
        handle = Handle(self._handle, "getNode", {"id": id}, "node")
        await handle.find()
        return Node(handle)

    async def list_nodes(self) -> list[MemberInfo]:
        """By id. A node that is in no cluster lists itself."""
        return [decode(MemberInfo, node) for node in (await self._handle.call("listNodes"))["nodes"]]

    @checked
    async def migrate(
        self,
        vm: str,
        *,
        node: str | None = None,
        on_progress: Callable[[MigrationProgress], object] | None = None,
    ) -> Migration:
        """Moves the VM with this id to that node, or else to the best one. It may be in any state.

        Its commands go on; its connections, file transfers and file watches are reset. If this is cancelled
        before the hand-over, the VM stays. `on_progress`, which may be async, may miss updates.
        """
        send = self._handle.call if node else self._handle.call_once  # A repetition would move it on.
        call = functools.partial(send, "migrate", vm=vm, node=node or "")
        return decode(Migration, await watched(call, "MigrationWatcher", MigrationProgress, on_progress))

    @checked
    async def cancel_migration(self, vm: str) -> None:
        """Raises `WrongState` if none is under way, or it is too late."""
        await self._handle.call_once("cancelMigration", vm=vm)

    @checked
    async def drain(
        self, node: str, *, on_progress: Callable[[DrainProgress], object] | None = None
    ) -> DrainProgress:
        """Places nothing on this node any more, and moves its VMs, snapshots and repositories to others.

        If some can't be moved, it raises after moving the rest. `on_progress` is as for `migrate`.
        The drain goes on if this call is cancelled, until `undrain` ends it.
        """
        call = functools.partial(self._handle.call, "drain", node=node)
        results = await watched(call, "DrainWatcher", DrainProgress, on_progress)
        return decode(DrainProgress, results["progress"])

    @checked
    async def undrain(self, node: str) -> None:
        """Lets a drained node take VMs again."""
        await self._handle.call("undrain", node=node)

    @checked
    async def remove_node(self, node: str, *, abandon: bool = False) -> list[Rescued]:
        """Forgets a node that is down, and gives the others what the bucket has of it.

        It is refused if anything would be lost, unless `abandon` allows that. The result says what has
        become of up to 10,000 of its things.
        """
        contents = Enumerant("abandon" if abandon else "none")
        results = await self._handle.call_to_remove("removeNode", node=node, contents=contents)
        return [decode(Rescued, thing) for thing in results["things"]] if results else []

    @checked
    async def sync(self, *, thorough: bool = False) -> None:
        """Returns when the bucket has everything, with a checkpoint of each running VM.

        A `thorough` call also sends again what the bucket has lost, and removes stray objects.
        """
        await self._handle.call("sync", thorough=thorough)


class Node:
    """`Client.node` is the one that serves the connection, and `Admin.get_node` finds any."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    async def info(self) -> NodeInfo:
        """What the node is, and what its host offers."""
        return decode(NodeInfo, (await self._handle.call("info"))["info"])

    async def measure_memory(self) -> int:
        """The bytes that the running VMMs take. A shared page counts once."""
        size: int = (await self._handle.call("measureMemory"))["vmmBytes"]
        return size

    @checked
    async def measure_vms(self, ids: Sequence[str]) -> list[VmMemory]:
        """Those that run on this node, of up to 1,000."""
        return [decode(VmMemory, vm) for vm in (await self._handle.call("measureVms", vms=list(ids)))["vms"]]

    async def vitals(self) -> Vitals:
        """How busy the node is now."""
        return decode(Vitals, (await self._handle.call("vitals"))["vitals"])

    async def metrics(self) -> str:
        """In Prometheus's text format."""
        text: str = (await self._handle.call("metrics"))["text"]
        return text

    async def check_store(self) -> StoreReport:
        """Reads every record and every stored page, and changes nothing."""
        return decode(StoreReport, (await self._handle.call("checkStore"))["report"])

    async def shut_down(self) -> None:
        """Suspends every running VM, and ends the node."""
        await self._handle.call_once("shutDown")  # A repetition would end its successor.
