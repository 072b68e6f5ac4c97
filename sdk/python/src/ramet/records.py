"""What the node tells: plain, frozen values. Most are generated from the schema, and the rest are here.

What the schema leaves empty or 0 for "none" is None here. A choice that is newer than this SDK is "unknown".
Names of files that are not UTF-8 have surrogate escapes, as in `os.listdir`, and can be passed back.
"""

from dataclasses import dataclass, field

from ._generated import *  # noqa: F403
from ._generated import MigrationProgress, TenantInfo, TokenInfo, VmInfo


@dataclass(frozen=True)
class Exit:
    """How a command has ended."""

    exit_code: int
    """The command's own, or 128 plus its signal, or 124 after a timeout."""
    signal: int | None
    timed_out: bool

    @property
    def ok(self) -> bool:
        """Whether the command has succeeded."""
        return self.exit_code == 0


@dataclass(frozen=True)
class ExecResult(Exit):
    """How a command has ended, and what it has printed."""

    stdout_bytes: bytes
    stderr_bytes: bytes

    @property
    def stdout(self) -> str:
        """The standard output, as text."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """The standard error, as text."""
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class ConsoleOutput:
    """A piece of the serial console."""

    data: bytes
    next_offset: int


@dataclass(frozen=True)
class Token:
    """A new token, with the secret that is shown only once."""

    id: str
    secret: str = field(repr=False)
    """For `connect` and for git. The node keeps only its hash."""
    info: TokenInfo


@dataclass(frozen=True)
class Identity:
    """Whom the client has logged in as."""

    tenant: TenantInfo
    token: TokenInfo


@dataclass(frozen=True)
class Migration:
    """The outcome of a move to another node."""

    info: VmInfo
    progress: MigrationProgress
