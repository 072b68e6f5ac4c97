"""Finds the node as the command line does, and opens a socket to it."""

import asyncio
import contextlib
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, cast
from urllib.parse import urlsplit

from .errors import InvalidArgument, Unavailable

# OpenSSL's codes for a self-signed certificate or chain, and for an issuer that it can't find.
_NO_AUTHORITY = (18, 19, 20, 21)
_CONNECT_SECONDS = 15
_MAX_SOCKET_PATH_BYTES = 107


@dataclass(frozen=True)
class LocalNode:
    home: Path

    @classmethod
    def at(cls, home: str | os.PathLike[str] | None) -> Self:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        return cls(Path(home or os.environ.get("RAMET_HOME") or state / "ramet").absolute())

    @contextlib.asynccontextmanager
    async def dial(self) -> AsyncIterator[socket.socket]:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            try:
                with self._socket_path() as path:
                    await asyncio.get_running_loop().sock_connect(connection, path)
            except (FileNotFoundError, ConnectionRefusedError):
                raise Unavailable(f"no node runs in {self.home}; start one with `ramet up`") from None
            except OSError as failure:
                raise Unavailable(f"cannot connect to the node in {self.home}: {failure}") from None
            yield connection

    @contextlib.contextmanager
    def _socket_path(self) -> Iterator[str]:
        path = self.home / "ramet.sock"
        if len(bytes(path)) <= _MAX_SOCKET_PATH_BYTES:
            yield str(path)
            return
        directory = os.open(self.home, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{directory}/ramet.sock"
        finally:
            os.close(directory)


@dataclass(frozen=True)
class RemoteNode:
    host: str
    port: int
    tls: ssl.SSLContext = field(repr=False)

    @classmethod
    def at(cls, address: str, ca_file: str | os.PathLike[str] | None) -> Self:
        try:
            parts = urlsplit(f"//{address}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if not host or not port:
            raise InvalidArgument(f"the address must be HOST:PORT, not {address!r}")
        ca_file = ca_file or os.environ.get("RAMET_CA_FILE") or None
        try:
            return cls(host, port, ssl.create_default_context(cafile=ca_file))
        except OSError as failure:
            raise InvalidArgument(f"cannot read the certificates in {ca_file}: {failure}") from None

    @contextlib.asynccontextmanager
    async def dial(self) -> AsyncIterator[socket.socket]:
        """Gives a plain socket whose other end is relayed over TLS.

        pycapnp can speak TLS itself, but it misses an end of the stream that comes between two of its reads.
        """
        loop = asyncio.get_running_loop()
        near_end, far_end = socket.socketpair()
        near, far = _Relay(), _Relay()
        near.other, far.other = far, near
        try:
            await loop.create_connection(lambda: near, sock=far_end)
            await self._connect(far)
            yield near_end
        finally:
            near.abort()
            far.abort()
            near_end.close()

    async def _connect(self, relay: "_Relay") -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                transport, _ = await asyncio.get_running_loop().create_connection(
                    lambda: relay, self.host, self.port, ssl=self.tls
                )
        except OSError as failure:
            reason = str(failure) or "it doesn't answer"
            if isinstance(failure, ssl.SSLCertVerificationError) and failure.verify_code in _NO_AUTHORITY:
                reason += " (for an authority of your own, set RAMET_CA_FILE)"
            raise Unavailable(f"cannot connect to {self.host}:{self.port}: {reason}") from None
        _keep_alive(transport.get_extra_info("socket"))


def _keep_alive(connection: socket.socket) -> None:
    """A call may wait for hours, so let the kernel notice within a minute that the node's host is gone."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class _Relay(asyncio.Protocol):
    """Passes on what it receives. The streams' own flow control bounds what is on its way."""

    other: "_Relay"
    _transport: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if (transport := self.other._transport) and not transport.is_closing():
            transport.write(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.other.close()

    def close(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.close()

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()


Target = LocalNode | RemoteNode
