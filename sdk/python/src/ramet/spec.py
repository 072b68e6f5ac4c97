"""What a VM is to be, as plain dicts that compose. recipe.capnp and api.capnp say more about each key."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict, Unpack, cast

from ._checking import checked
from ._generated import *  # noqa: F403
from ._generated import (
    Access,
    DevServer,
    Egress,
    Policy,
    Remote,
    Script,
    Service,
    ServiceGrant,
    SpecFile,
    User,
)
from ._units import Size, UInt32

RepositorySource = str | Remote
"""The id or the name of a hosted repository, or the URL of another, alone or with its credentials."""


class Grant(TypedDict, total=False):
    """Lets git in the VM use a repository, whatever the egress policy. By default it may only read."""

    repository: Required[RepositorySource]
    access: Access


class Checkout(Grant, total=False):
    """A grant, and a clone: by default of the default branch, in /workspace/NAME."""

    revision: str
    path: str
    user: str


class Runtime(TypedDict, total=False):
    """See `bun` and `node`."""

    name: Required[Literal["bun", "node"]]
    version: str


class Spec(Policy, total=False):
    """The node's configuration decides what is left out."""

    name: str
    image: str
    snapshot: str
    cpus: UInt32
    memory: Size
    disk: Size
    labels: Mapping[str, str]

    # These are steps. They run in this order, and the VM's state after each is cached.
    users: Sequence[User]
    environment: Mapping[str, str]
    directory: str
    packages: Sequence[str]
    runtimes: Sequence[Runtime]
    repositories: Sequence[Checkout]
    files: Sequence[SpecFile]
    setup: Sequence[str | Script]
    user: str
    entrypoint: bool
    services: Sequence[Service]
    dev_server: DevServer
    build_egress: Egress

    # These are given to each VM after the steps, and never cached.
    secrets: Mapping[str, str]
    grants: Sequence[Grant]
    service_grants: Sequence[ServiceGrant]


_JOINED = {
    "users",
    "packages",
    "runtimes",
    "repositories",
    "files",
    "setup",
    "services",
    "grants",
    "service_grants",
}
_MERGED = {"labels", "environment", "secrets", "dev_server"}


@checked
def compose(*pieces: Spec, **last: Unpack[Spec]) -> Spec:
    """Joins specs. Steps and grants add up, in order, and dicts merge by key.

    Of anything else the last counts, as it does of two versions of one runtime.
    """
    whole: dict[str, Any] = {}
    for piece in (*pieces, last):
        for key, value in cast(Mapping[str, Any], piece).items():
            if key in _JOINED:
                whole[key] = [*whole.get(key, ()), *value]
            elif key in _MERGED:
                whole[key] = {**whole.get(key, {}), **value}
            else:
                whole[key] = value
    if "runtimes" in whole:
        whole["runtimes"] = list({runtime["name"]: runtime for runtime in whole["runtimes"]}.values())
    return cast(Spec, whole)


@checked
def bun(version: str = "", *, dev_server: DevServer | None = None) -> Spec:
    """Bun, in a version as npm takes it, such as "1.2". By default the newest 1.x.

    With `dev_server={}` it also runs `bun install` and `bun run dev`. Keys in that dict override those.
    """
    return compose(_served_by("bun", dev_server), runtimes=[{"name": "bun", "version": version}])


@checked
def node(*, dev_server: DevServer | None = None) -> Spec:
    """Debian's Node, with npm. `dev_server` works as for `bun`."""
    return compose(_served_by("npm", dev_server), runtimes=[{"name": "node"}])


def _served_by(tool: str, changes: DevServer | None) -> Spec:
    usual: DevServer = {"install": f"{tool} install", "command": f"{tool} run dev"}
    return {} if changes is None else {"dev_server": usual | changes}
