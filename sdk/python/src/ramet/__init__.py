"""Debian virtual machines that fork while they run.

async with ramet.connect() as client:
    vm = await client.create(ramet.bun(), repositories=[{"repository": "app"}])
    result = await vm.exec("bun test")
    forks = await vm.fork(count=3)

`import ramet.sync` gives the same without asyncio.
"""

# ruff: noqa: F403

import inspect
import typing

from ._codes import *
from ._generated import *
from ._units import Duration as Duration, Size as Size
from .admin import Admin as Admin, Node as Node
from .client import Client as Client, connect as connect
from .errors import CommandFailed as CommandFailed, ConnectionLost as ConnectionLost
from .events import Subscription as Subscription
from .files import Files as Files, FileWatch as FileWatch
from .images import ImageOptions as ImageOptions
from .preview import Preview as Preview, Response as Response
from .process import (
    Command as Command,
    CommandOptions as CommandOptions,
    PortStream as PortStream,
    Process as Process,
    TerminalSize as TerminalSize,
)
from .records import (
    ConsoleOutput as ConsoleOutput,
    ExecResult as ExecResult,
    Exit as Exit,
    Identity as Identity,
    Migration as Migration,
    Token as Token,
)
from .repository import Repository as Repository
from .snapshot import Snapshot as Snapshot
from .spec import (
    Checkout as Checkout,
    Grant as Grant,
    RepositorySource as RepositorySource,
    Runtime as Runtime,
    Spec as Spec,
    bun as bun,
    compose as compose,
    node as node,
)
from .streams import (
    ByteStream as ByteStream,
    ByteWriter as ByteWriter,
    Content as Content,
    Download as Download,
    TextPieces as TextPieces,
)
from .tenant import Tenant as Tenant
from .vm import Forks as Forks, Vm as Vm

if not typing.TYPE_CHECKING:
    __all__ = [name for name, value in vars().items() if name[0] != "_" and not inspect.ismodule(value)]
