"""A guest's web server, as the node's HTTP gateway shows it."""

import asyncio
import contextlib
import http.client
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ._checking import checked
from ._units import Duration, to_millis
from .errors import InvalidArgument, Unavailable


@dataclass(frozen=True)
class Response:
    """A web server's answer to `Preview.fetch`."""

    status: int
    headers: dict[str, str]
    """By their names in lower case. The gateway's own answers have "x-ramet-error"."""
    body: bytes

    @property
    def text(self) -> str:
        """The body, as text."""
        return self.body.decode(errors="replace")


@dataclass(frozen=True)
class Preview:
    """The address and the token of a web server in a VM."""

    url: str = field(repr=False)
    """For a browser or curl. Unless the port is public, it carries the token."""
    origin: str
    """The same, without the path and the token."""
    token: str = field(repr=False)
    """Opens this port of this VM, as the header `X-Ramet-Token`."""

    @checked
    async def fetch(
        self,
        path: str = "/",
        *,
        method: str = "GET",
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        timeout: Duration = "5m",
        tls: ssl.SSLContext | None = None,
    ) -> Response:
        """Makes one request, and follows no redirect.

        Unlike other HTTP clients, it needs no resolver that knows the names below `localhost`.
        """
        if not path.startswith("/"):
            raise InvalidArgument(f"path must begin with a slash, unlike {path!r}")
        all_headers = {"X-Ramet-Token": self.token, **(headers or {})}
        seconds = to_millis(timeout) / 1000 or None

        def exchange() -> Response:
            with contextlib.closing(self._connect(seconds, tls)) as connection:
                connection.request(method, path, body, all_headers)
                response = connection.getresponse()
                received = {name.lower(): response.getheader(name, "") for name in response.headers}
                return Response(response.status, received, response.read())

        try:
            return await asyncio.to_thread(exchange)
        except http.client.InvalidURL as failure:
            raise InvalidArgument(f"cannot fetch {path!r}: {failure}") from None
        except (http.client.HTTPException, OSError) as failure:
            raise Unavailable(f"cannot fetch {self.origin}{path}: {failure}") from None

    def _connect(self, seconds: float | None, tls: ssl.SSLContext | None) -> http.client.HTTPConnection:
        origin = urlsplit(self.origin)
        host, secure = origin.hostname or "", origin.scheme == "https"
        connection = http.client.HTTPConnection(host, origin.port or (443 if secure else 80))
        connection.default_port = 443 if secure else 80
        address = ("localhost" if host.endswith(".localhost") else host, connection.port)
        connection.sock = socket.create_connection(address, seconds)
        if secure:
            connection.sock = (tls or ssl.create_default_context()).wrap_socket(
                connection.sock, server_hostname=host
            )
        return connection
