"""The sources of a tenant's own images."""

import asyncio
import os
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from . import _encoding
from ._link import Remote, Struct, outcome
from ._units import Size, UInt32, to_bytes
from .errors import InvalidArgument
from .spec import Egress, RegistryLogin
from .streams import Content, upload


class ImageOptions(TypedDict, total=False):
    """How `Tenant.add_image` gets its image."""

    dockerfile: str
    """Within the folder. By default Dockerfile."""
    target: str
    """The stage to build. By default the last."""
    build_args: Mapping[str, str]
    logins: Sequence[RegistryLogin]
    insecure: bool
    """Registries may speak plain HTTP, and their certificates are not checked."""
    egress: Egress
    """Where the pull and the build may connect to. By default it is open."""
    cpus: UInt32
    memory: Size
    """These two are of the VM that does the work."""


def is_folder(source: Content) -> bool:
    return isinstance(source, os.PathLike) and Path(source).is_dir()


def encode_order(source: Content, options: ImageOptions) -> Struct:
    if is_folder(source):
        arguments = _encoding.variables(options.get("build_args", {}))
        recipe = {"path": options.get("dockerfile", ""), "target": options.get("target", "")}
        kind: Struct = {"dockerfile": recipe | {"arguments": arguments}}
    elif options.keys() & {"dockerfile", "target", "build_args"}:
        raise InvalidArgument("dockerfile, target and build_args need the Path of a folder")
    else:
        kind = {"reference": source} if isinstance(source, str) else {"archive": None}
    settings = {
        "logins": [dict(login) for login in options.get("logins", ())],
        "insecure": options.get("insecure", False),
        "cpus": options.get("cpus", 0),
        "memoryBytes": to_bytes(options.get("memory", 0)),
    }
    return {"source": kind | settings, "egress": _encoding.egress(options.get("egress", "open"))}


def _pack(folder: Path, archive: Path) -> None:
    with tarfile.open(archive, "w") as packed:
        packed.add(folder.resolve(), ".")


async def send_and_wait(begun: Struct, source: Content) -> Struct:
    """Takes the results of `addImage`, and gives those of the wait."""
    addition: Remote = begun["addition"]
    try:
        if isinstance(source, os.PathLike) and is_folder(source):
            with tempfile.TemporaryDirectory() as directory:
                await asyncio.to_thread(_pack, Path(source), Path(directory, "folder.tar"))
                await upload(begun["input"], Path(directory, "folder.tar"))
        elif not isinstance(source, str):
            await upload(begun["input"], source)
        return await outcome(addition.start("wait"))
    finally:
        addition.release()
