"""The way in."""

import os
from collections.abc import Generator
from typing import Any, Self

from ._checking import checked
from ._session import Handle, Session
from ._target import LocalNode, RemoteNode
from ._units import Duration, to_millis
from .admin import Admin, Node
from .errors import InvalidArgument
from .tenant import Tenant


class Client(Tenant):
    """A tenant, on a connection of its own. It belongs to the event loop that opened it."""

    admin: Admin
    node: Node

    def __init__(self, session: Session, token: str) -> None:
        super().__init__(Handle(session, "login", {"token": token}, "tenant"))
        self._session = session
        self.admin = Admin(self._handle)
        self.node = Node(Handle(self._handle, "getNode", {}, "node"))

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        try:
            await self._handle.find()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Ends the connection, and with it this client's processes and streams. VMs live on."""
        await self._session.close()


@checked
def connect(
    *,
    home: str | os.PathLike[str] | None = None,
    address: str | None = None,
    token: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    reconnect_timeout: Duration = "60s",
) -> Client:
    """Use it as `async with connect() as client`, or `client = await connect()`.

    What is left out comes from RAMET_HOME, RAMET_ADDRESS, RAMET_TOKEN and RAMET_CA_FILE, as for the command
    line. With an address, HOST:PORT, it speaks TLS and needs a token. Otherwise it uses the socket of the
    node in the home. Once it has connected, a call waits up to `reconnect_timeout` for a node that is away.
    """
    if home is not None and address is not None:
        raise InvalidArgument("give a home or an address, not both")
    if home is None and address is None:
        address = os.environ.get("RAMET_ADDRESS")
    if token is None:
        token = os.environ.get("RAMET_TOKEN", "")
    elif not token.strip():
        # On the socket, that would be the administrator's.
        raise InvalidArgument("token is empty")
    target = RemoteNode.at(address, ca_file) if address else LocalNode.at(home)
    return Client(Session(target, to_millis(reconnect_timeout) / 1000), token.strip())
