"""A git repository on the node."""

from collections.abc import AsyncIterator

from ._checking import checked
from ._decoding import decode, decoder
from ._object import NodeObject
from .records import Branch, ChangedFile, Commit, OverwrittenRef, RepositoryInfo, TreeEntry
from .streams import Download, collect, download

_FILES_PER_PAGE = 1000


class Repository(NodeObject):
    """Reads need no VM. Leaving `async with` deletes it.

    A revision is a branch, a tag, a commit or the like of "main~2", and by default the default branch.
    """

    _FOUND_BY = ("getRepository", "idOrName", "repository")

    async def info(self) -> RepositoryInfo:
        """The repository as it is now."""
        return decode(RepositoryInfo, (await self._handle.call("info"))["info"])

    def list_branches(self) -> AsyncIterator[Branch]:
        """Every branch, with its commit."""
        return self._handle.items("listBranches", "branches", decoder(Branch))

    @checked
    def list_commits(self, revision: str = "", *, path: str = "") -> AsyncIterator[Commit]:
        """The newest first. With a path, only those that changed it."""
        return self._handle.items("listCommits", "commits", decoder(Commit), revision=revision, path=path)

    @checked
    def list_tree(self, path: str = "", *, revision: str = "") -> AsyncIterator[TreeEntry]:
        """One directory."""
        return self._handle.items("listTree", "entries", decoder(TreeEntry), revision=revision, path=path)

    @checked
    async def read_file(self, path: str, *, revision: str = "") -> bytes:
        """A file's content at a revision."""
        return await collect(self._handle, "readFile", "content", revision=revision, path=path)

    async def read_text(self, path: str, *, revision: str = "") -> str:
        """A file's content at a revision, as UTF-8."""
        return (await self.read_file(path, revision=revision)).decode()

    @checked
    def stream_file(self, path: str, *, revision: str = "") -> Download:
        """Like `read_file`, for a file of any size."""
        return download(self._handle, "readFile", "content", revision=revision, path=path)

    @checked
    async def diff(self, revision: str = "", *, base: str = "") -> list[ChangedFile]:
        """What changed since `base`, or by default since the revision's first parent.

        The revision "main...fix" is what `fix` has changed since it left `main`.
        """
        wanted = {"base": base, "revision": revision, "limit": _FILES_PER_PAGE}
        return [file async for file in self._handle.items("diff", "files", decoder(ChangedFile), **wanted)]

    @checked
    def patch(self, revision: str = "", *, base: str = "") -> Download:
        """The same changes, as `git diff` prints them."""
        return download(self._handle, "diff", "patch", base=base, revision=revision, limit=1)

    def list_overwritten(self) -> AsyncIterator[OverwrittenRef]:
        """What pushes have deleted or rewound in the last 30 days, the oldest first."""
        return self._handle.items("listOverwritten", "refs", decoder(OverwrittenRef))

    @checked
    async def restore(self, id: str) -> OverwrittenRef:
        """Puts one of those back. What it replaces is kept in turn."""
        return decode(OverwrittenRef, (await self._handle.call("restore", id=id))["ref"])
