"""A guest's files."""

import os
import posixpath
from collections.abc import AsyncIterator
from pathlib import Path

from . import _folders
from ._checking import checked
from ._decoding import decode, decoder
from ._feed import Feed
from ._link import Enumerant, Remote, Struct
from ._session import Handle
from ._units import Mode, UInt64
from .errors import FileNotFound
from .records import FileChange, FileInfo
from .streams import Content, Download, can_send_again, collect, download, upload


def _depth(recursive: bool) -> Enumerant:
    return Enumerant("recursive" if recursive else "shallow")


def _given(**params: int | None) -> Struct:
    """The schema has the defaults for the rest."""
    return {name: value for name, value in params.items() if value is not None}


class Files:
    """The files of a VM, with one user's rights. A relative path starts where a command would."""

    def __init__(self, vm: Handle, user: str) -> None:
        self._handle = Handle(vm, "files", {"user": user}, "files")

    @checked
    async def read(self, path: str, *, offset: UInt64 = 0, limit: UInt64 | None = None) -> bytes:
        """The whole content of a file."""
        return await collect(self._handle, "read", "content", path=path, **_given(offset=offset, limit=limit))

    async def read_text(self, path: str) -> str:
        """The whole content of a file, as UTF-8."""
        return (await self.read(path)).decode()

    @checked
    def stream(self, path: str, *, offset: UInt64 = 0, limit: UInt64 | None = None) -> Download:
        """Like `read`, for a file of any size."""
        return download(self._handle, "read", "content", path=path, **_given(offset=offset, limit=limit))

    @checked
    async def write(self, path: str, content: Content, *, mode: Mode | None = None) -> None:
        """Makes or replaces a file, all at once. Missing parents are made.

        By default it keeps its mode, and a new one has 0o644.
        """

        async def attempt(files: Remote) -> None:
            try:
                opened = await files.call("write", path=path, **_given(mode=mode))
            except FileNotFound:
                await files.call("makeDirectory", path=posixpath.dirname(path) or ".")
                opened = await files.call("write", path=path, **_given(mode=mode))
            await upload(opened["content"], content)

        await self._handle.use(attempt, repeatable=lambda: can_send_again(content))

    @checked
    async def upload_folder(self, local: str | os.PathLike[str], path: str) -> None:
        """Copies what a local folder holds into this one, which is made, with modes and symbolic links."""
        await _folders.upload(self, Path(local), path)

    @checked
    async def download_folder(self, path: str, local: str | os.PathLike[str]) -> None:
        """The same from the guest. No link is followed here, so nothing outside of `local` changes."""
        await _folders.download(self, path, Path(local))

    @checked
    async def stat(self, path: str, *, follow_links: bool = True) -> FileInfo:
        """What is at this path."""
        links = Enumerant("follow" if follow_links else "keep")
        return decode(FileInfo, (await self._handle.call("stat", path=path, links=links))["info"])

    @checked
    def list(self, path: str = ".") -> AsyncIterator[FileInfo]:
        """A directory's entries, by name."""
        return self._handle.items("list", "entries", decoder(FileInfo), path=path)

    @checked
    async def make_directory(self, path: str, *, mode: Mode | None = None) -> None:
        """With its missing parents. One that exists is left as it is."""
        await self._handle.call("makeDirectory", path=path, **_given(mode=mode))

    @checked
    async def make_link(self, path: str, target: str) -> None:
        """Makes a symbolic link."""
        await self._handle.call("makeLink", path=path, target=target)

    @checked
    async def set_mode(self, path: str, mode: Mode) -> None:
        """Changes a file's permissions."""
        await self._handle.call("setMode", path=path, mode=mode)

    @checked
    async def rename(self, path: str, new_path: str) -> None:
        """Moves a file or a folder within the guest."""
        await self._handle.call_once("rename", **{"from": path, "to": new_path})

    @checked
    async def remove(self, path: str, *, recursive: bool = False) -> None:
        """Deletes a file or a folder."""
        await self._handle.call_to_remove("remove", FileNotFound, path=path, depth=_depth(recursive))

    @checked
    async def watch(self, path: str, *, recursive: bool = False) -> "FileWatch":
        """Follows the changes in a directory from now on."""
        params = {"path": path, "depth": _depth(recursive)}
        return FileWatch((await self._handle.call("watch", **params))["watch"], self._handle, params)


class FileWatch(Feed[FileChange]):
    """An endless async iterator of changes. After a lost connection it gives "overflow", and goes on."""

    def __init__(self, watch: Remote, files: Handle, params: Struct) -> None:
        super().__init__(watch)
        self._files = files
        self._params = params

    async def poll(self) -> list[FileChange]:
        """The changes that are there now, without waiting for any. Use either this or the iterator."""
        return self._read(await self._source.call("poll"))

    def _read(self, results: Struct) -> list[FileChange]:
        return [decode(FileChange, change) for change in results["changes"]]

    async def _begin_again(self) -> Remote:
        watch: Remote = (await self._files.call("watch", **self._params))["watch"]
        self._items.append(FileChange("overflow", ""))
        return watch
