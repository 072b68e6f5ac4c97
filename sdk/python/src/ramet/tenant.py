"""All that one token may do."""

import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Literal, Unpack

from . import _encoding
from ._checking import checked
from ._decoding import decode, decoder
from ._link import Enumerant, Remote, Struct, outcome
from ._session import Handle, key_or_new
from ._units import Duration, to_millis
from .errors import InvalidArgument
from .events import Subscription
from .images import ImageOptions, encode_order, send_and_wait
from .records import (
    Access,
    Identity,
    ImageInfo,
    RepositoryInfo,
    SnapshotInfo,
    TenantUsage,
    Token,
    TokenInfo,
    VmInfo,
    VmState,
    VmUsage,
)
from .repository import Repository
from .snapshot import Snapshot
from .spec import RepositorySource, Spec, compose
from .streams import Content, Download, can_send_again, upload
from .vm import Vm


async def _with_output(
    call: Callable[..., Awaitable[Struct]], on_output: Callable[[str], object] | None
) -> Struct:
    """Makes the call, with an `output` if there is a listener for its lines."""
    if on_output is None:
        return await call()
    async with Download(lambda inbox: call(output=inbox.put)) as printed:
        async for line in printed.lines():
            if inspect.isawaitable(handled := on_output(line)):
                await handled
        return await outcome(printed._started())


class Tenant:
    """The VMs, snapshots, images, repositories and tokens that one token reaches.

    A call that creates takes an `idempotency_key`. It makes up its own, which covers a lost connection. Give
    one to cover a restart of your program too: for 24 hours, the same key and request give the same answer.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    async def info(self) -> Identity:
        """Whose token this is, and what it may do."""
        return decode(Identity, await self._handle.call("info"))

    # VMs and snapshots

    @checked
    async def create(
        self,
        *pieces: Spec,
        on_output: Callable[[str], object] | None = None,
        show_boot: bool = False,
        idempotency_key: str | None = None,
        **spec: Unpack[Spec],
    ) -> Vm:
        """Returns when the VM takes commands. The pieces and the keywords are joined as by `compose`.

        Steps that are not cached run first. `on_output`, which may be async, gets each line of their output.
        With `show_boot` it also gets the console of a guest that has to boot first.
        """
        params: Struct = {"spec": _encoding.vm_spec(compose(*pieces, **spec)) | {"showsBoot": show_boot}}
        params["idempotencyKey"] = key_or_new(idempotency_key)
        results = await _with_output(functools.partial(self._handle.call, "create", **params), on_output)
        return Vm(self._handle, results["info"]["id"], results["vm"])

    @checked
    async def get_vm(self, id: str) -> Vm:
        """By its id or its name."""
        if id.startswith("vm-"):
            return Vm(self._handle, id, (await self._handle.call("getVm", id=id))["vm"])
        return Vm(self._handle, *await self._find("getVm", "vm", id=id))

    @checked
    async def delete_vms(self, *, labels: Mapping[str, str]) -> int:
        """Deletes this tenant's VMs that have all of the labels, and says how many there were."""
        count: int = (await self._handle.call("deleteVms", labels=_encoding.labels(labels)))["count"]
        return count

    @checked
    def list_vms(
        self, *, states: Sequence[VmState] = (), labels: Mapping[str, str] | None = None
    ) -> AsyncIterator[VmInfo]:
        """Those that have one of the states, if any is given, and all of the labels. Oldest first."""
        wanted = {"states": [Enumerant(state) for state in states], "labels": _encoding.labels(labels)}
        return self._handle.items("listVms", "vms", decoder(VmInfo), **wanted)

    @checked
    async def get_snapshot(self, id_or_name: str) -> Snapshot:
        """The snapshot with this id or name."""
        return Snapshot(self._handle, *await self._find("getSnapshot", "snapshot", idOrName=id_or_name))

    @checked
    def list_snapshots(self, *, labels: Mapping[str, str] | None = None) -> AsyncIterator[SnapshotInfo]:
        """The tenant's snapshots."""
        wanted = _encoding.labels(labels)
        return self._handle.items("listSnapshots", "snapshots", decoder(SnapshotInfo), labels=wanted)

    @checked
    async def import_archive(
        self, archive: Content, *, name: str = "", idempotency_key: str | None = None
    ) -> Vm | Snapshot:
        """Takes what an `export` gave. The VM or the snapshot gets this name, if one is given."""
        if isinstance(archive, str):
            raise InvalidArgument("archive must be bytes, a Path or a stream, not a string")
        key = key_or_new(idempotency_key)

        async def attempt(tenant: Remote) -> Struct:
            begun = await tenant.call("beginImport", name=name, idempotencyKey=key)
            try:
                await upload(begun["archive"], archive)
                results: Struct = await begun["import"].call("wait")
                return results
            finally:
                begun["import"].release()

        results = await self._handle.use(attempt, repeatable=lambda: can_send_again(archive))
        if "vm" in results["imported"]:
            return Vm(self._handle, results["imported"]["vm"]["id"], results["vm"])
        return Snapshot(self._handle, results["imported"]["snapshot"]["id"], results["snapshot"])

    async def clear_cache(self) -> int:
        """Forgets the cached steps, so that they run again, and says how many there were."""
        steps: int = (await self._handle.call("clearCache"))["steps"]
        return steps

    # Images

    @checked
    async def add_image(
        self,
        name: str,
        source: Content,
        *,
        on_output: Callable[[str], object] | None = None,
        **options: Unpack[ImageOptions],
    ) -> ImageInfo:
        """Makes an OCI image one that a spec's `image` can name, in the place of any that has this name.

        A string is a registry's reference, and the `Path` of a folder is built from its Dockerfile. Anything
        else is an archive from `docker save` or skopeo. `on_output` gets each line of the progress.
        """
        order = encode_order(source, options)

        async def add(**output: object) -> Struct:
            async def attempt(tenant: Remote) -> Struct:
                return await send_and_wait(
                    await tenant.call("addImage", name=name, **order, **output), source
                )

            return await self._handle.use(attempt, repeatable=lambda: can_send_again(source))

        return decode(ImageInfo, (await _with_output(add, on_output))["info"])

    def list_images(self) -> AsyncIterator[ImageInfo]:
        """The tenant's own, oldest first."""
        return self._handle.items("listImages", "images", decoder(ImageInfo))

    @checked
    async def delete_image(self, name: str) -> None:
        """VMs that came from it live on."""
        await self._handle.call_to_remove("deleteImage", name=name)

    # Repositories

    @checked
    async def create_repository(
        self, name: str = "", *, origin: RepositorySource | None = None, idempotency_key: str | None = None
    ) -> Repository:
        """An empty one, or a copy of `origin`: a hosted repository, or one on another server."""
        results = await self._handle.call(
            "createRepository",
            name=name,
            origin=_encoding.origin(origin),
            idempotencyKey=key_or_new(idempotency_key),
        )
        return Repository(self._handle, results["info"]["id"], results["repository"])

    @checked
    async def get_repository(self, id_or_name: str) -> Repository:
        """The repository with this id or name."""
        return Repository(self._handle, *await self._find("getRepository", "repository", idOrName=id_or_name))

    def list_repositories(self) -> AsyncIterator[RepositoryInfo]:
        """The tenant's repositories."""
        return self._handle.items("listRepositories", "repositories", decoder(RepositoryInfo))

    # Events, tokens and usage

    @checked
    async def subscribe(self, since: str = "now") -> Subscription:
        """The events since "now", the "oldest" that is kept, or a cursor.

        To follow all VMs, subscribe first and list them afterwards.
        """
        position: Struct = {since: None} if since in ("now", "oldest") else {"after": since}
        return Subscription(self._handle, await self._handle.call("subscribe", **{"from": position}))

    @checked
    async def create_token(
        self,
        scope: Literal["admin", "tenant"] | Vm | Repository,
        *,
        access: Access | None = None,
        lifetime: Duration | None = "30d",
        description: str = "",
        standalone: bool = False,
    ) -> Token:
        """A token for one VM, or for one repository, which it may read unless `access` is "write".

        Only an administrator makes the other two kinds. With a lifetime of None it never expires by itself.
        It ends with the token of this client, unless an administrator asks for a `standalone` one.
        """
        if isinstance(scope, Repository):
            struct: Struct = {"repository": {"id": scope.id, "access": Enumerant(access or "read")}}
        elif access is not None:
            raise InvalidArgument("access is only for the token of a repository")
        else:
            struct = {"vm": scope.id} if isinstance(scope, Vm) else {scope: None}
        results = await self._handle.call_once(
            "createToken",
            scope=struct,
            lifetimeMillis=to_millis(lifetime),
            description=description,
            standalone=standalone,
        )
        return Token(results["info"]["id"], results["secret"], decode(TokenInfo, results["info"]))

    def list_tokens(self) -> AsyncIterator[TokenInfo]:
        """The tenant's tokens, without their secrets."""
        return self._handle.items("listTokens", "tokens", decoder(TokenInfo))

    @checked
    async def revoke_token(self, id: str) -> None:
        """When this returns, the token works nowhere, open connections included."""
        await self._handle.call_to_remove("revokeToken", id=id)

    async def usage(self) -> TenantUsage:
        """What the tenant has used, in all."""
        return decode(TenantUsage, (await self._handle.call("usage", limit=1))["total"])

    def list_vm_usage(self) -> AsyncIterator[VmUsage]:
        """A deleted VM's last figures are in its event."""
        return self._handle.items("usage", "vms", decoder(VmUsage))

    async def _find(self, method: str, result: str, **params: str) -> tuple[str, Remote]:
        """A name may pass to something else, so a handle goes by the id."""

        async def attempt(tenant: Remote) -> tuple[str, Remote]:
            found: Remote = (await tenant.call(method, **params))[result]
            return (await found.call("info"))["info"]["id"], found

        return await self._handle.use(attempt)
