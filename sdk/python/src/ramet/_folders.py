"""Copies whole folders, by the calls for single files. Devices, pipes and sockets are left out."""

import asyncio
import posixpath
import stat
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from .errors import GuestFailed, InvalidArgument
from .records import FileInfo

if TYPE_CHECKING:
    from .files import Files

T = TypeVar("T")

_FILES_AT_ONCE = 16
_MAX_DEPTH = 256


async def _for_each(items: Sequence[T], copy: Callable[[T], Awaitable[None]]) -> None:
    for first in range(0, len(items), _FILES_AT_ONCE):
        batch = map(copy, items[first : first + _FILES_AT_ONCE])
        for result in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result


def _require_depth(depth: int, path: str) -> None:
    if depth > _MAX_DEPTH:
        raise InvalidArgument(f"folders are nested more than {_MAX_DEPTH} deep, at {path!r}")


async def upload(files: "Files", local: Path, path: str, depth: int = 0) -> None:
    _require_depth(depth, path)
    entries = [(entry, entry.lstat().st_mode) for entry in sorted(local.iterdir())]
    await files.make_directory(path)

    async def copy(found: tuple[Path, int]) -> None:
        entry, mode = found
        if stat.S_ISLNK(mode):
            await files.make_link(posixpath.join(path, entry.name), str(entry.readlink()))
        elif stat.S_ISREG(mode):
            await files.write(posixpath.join(path, entry.name), entry, mode=mode & 0o777)

    await _for_each(entries, copy)
    for entry, mode in entries:
        if stat.S_ISDIR(mode):
            await upload(files, entry, posixpath.join(path, entry.name), depth + 1)
            await files.set_mode(posixpath.join(path, entry.name), mode & 0o777)


def _place_for(entry: FileInfo, local: Path) -> Path:
    """The guest chose the name, and may have put a link there before."""
    if entry.name in ("", ".", "..") or "/" in entry.name or "\0" in entry.name:
        raise GuestFailed(f"the guest lists an impossible name, {entry.name!r}")
    if (local / entry.name).is_symlink():
        (local / entry.name).unlink()
    return local / entry.name


async def download(files: "Files", path: str, local: Path, depth: int = 0) -> None:
    _require_depth(depth, path)
    entries = [entry async for entry in files.list(path)]
    local.mkdir(parents=True, exist_ok=True)

    async def copy(entry: FileInfo) -> None:
        place = _place_for(entry, local)
        await files.stream(posixpath.join(path, entry.name)).save(place)
        place.chmod(entry.mode & 0o777)

    await _for_each([entry for entry in entries if entry.kind == "file"], copy)
    for entry in entries:
        if entry.kind == "directory":
            place = _place_for(entry, local)
            await download(files, posixpath.join(path, entry.name), place, depth + 1)
            place.chmod(entry.mode & 0o777 | stat.S_IRWXU)
    # Links come last, so that nothing is written through one.
    for entry in entries:
        if entry.kind == "link":
            place = _place_for(entry, local)
            place.unlink(missing_ok=True)
            place.symlink_to(entry.link_target or ".")
