"""What only administrators may do. With any other token, each call raises `PermissionDenied`."""

from collections.abc import AsyncIterator

from ._checking import checked
from ._decoding import decode, decoder
from ._session import Handle
from ._units import Size, UInt64, to_bytes
from .records import NodeInfo, StoreReport, TenantInfo
from .tenant import Tenant


class Admin:
    """The tenants."""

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

    def list_tenants(self) -> AsyncIterator[TenantInfo]:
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


class Node:
    """The node that serves the connection."""

    def __init__(self, tenant: Handle) -> None:
        self._handle = Handle(tenant, "getNode", {}, "node")

    async def info(self) -> NodeInfo:
        return decode(NodeInfo, (await self._handle.call("info"))["info"])

    async def measure_memory(self) -> int:
        """The bytes that the running VMMs take. A shared page counts once."""
        size: int = (await self._handle.call("measureMemory"))["vmmBytes"]
        return size

    async def check_store(self) -> StoreReport:
        """Reads every record and every stored page, and changes nothing."""
        return decode(StoreReport, (await self._handle.call("checkStore"))["report"])

    async def shut_down(self) -> None:
        """Suspends every running VM, and ends the node."""
        await self._handle.call_once("shutDown")  # A repetition would end its successor.
