"""Listening on an address, and serving an app there with Uvicorn."""

import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

import uvicorn
from starlette.types import ASGIApp

from chunkwise.errors import InputError, brief, check_whole

_BACKLOG = 1000
_USUAL_PORTS = {"http": 80, "https": 443}


def public_address(given: str) -> SplitResult:
    """Read --public-name, a host with any scheme, port and path, as a browser would send it."""
    text = given.strip()
    text = f"[{text}]" if re.fullmatch(r"[\da-fA-F]*(:[\da-fA-F]*){2,}", text) else text  # IPv6
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        host = ""
    if not re.fullmatch(r"[\w.:-]+", host) or parts.scheme not in _USUAL_PORTS:
        raise InputError(
            f"--public-name {brief(given)} is no host name; give one such as study.example, or an "
            "address such as https://study.example:8443."
        )
    netloc = f"[{host}]" if ":" in host else host
    netloc += "" if port in (None, _USUAL_PORTS[parts.scheme]) else f":{port}"
    return SplitResult(parts.scheme, netloc, parts.path.rstrip("/") + "/", "", "")


class Place:
    def __init__(self, host: str, listener: socket.socket) -> None:
        self._host, self._listener = host, listener
        self._address, port = listener.getsockname()[:2]
        self.is_private = ip_address(self._address).is_loopback
        if ip_address(self._address).is_unspecified:  # browsers refuse to open 0.0.0.0
            host = "::1" if ":" in host else "127.0.0.1"
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"

    def names(self, public_name: str | None) -> set[str] | None:
        """Return the only names to answer to, if they are known.

        Or a web page could point its own name at this machine, and read the answers.
        """
        public = public_address(public_name).hostname if public_name else None
        names = {"localhost", self._address, self._host.lower(), public or "localhost"}
        return names if self.is_private or public_name else None

    def serve(
        self, app: ASGIApp, most_connections: int, wind_up: Callable[[], None] = lambda: None
    ) -> None:
        """Serve until Ctrl-C. Then ``wind_up`` may end the requests that would be waited for."""

        class Server(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                wind_up()
                await super().shutdown(sockets)

        config = uvicorn.Config(
            app,
            log_level="error",
            access_log=False,  # links may hold a token, or a participant's id
            server_header=False,
            limit_concurrency=most_connections,
            timeout_graceful_shutdown=5,
        )
        Server(config).run([self._listener])


@contextmanager
def listening(host: str, port: int) -> Iterator[Place]:
    check_whole("port", port, 0, 65535)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        raise InputError(
            f"Could not listen on {host}, port {port} ({error}); choose another --host or --port."
        ) from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield Place(host, listener)
