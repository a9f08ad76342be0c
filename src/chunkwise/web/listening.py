"""Listening on an address, and serving an app there with Uvicorn."""

import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

import uvicorn
from starlette.types import ASGIApp

from chunkwise.errors import InputError, brief
from chunkwise.web.options import AddressOptions

_BACKLOG = 1000
_USUAL_PORTS = {"http": 80, "https": 443}
_BARE_IPV6 = re.compile(r"[\da-fA-F]*(:[\da-fA-F]*){2,}")


class Site:
    """A listening socket, with the addresses by which it is reached."""

    def __init__(self, host: str, listener: socket.socket, public: SplitResult | None) -> None:
        self._listener = listener
        bound, port = listener.getsockname()[:2]
        self.public = public  # the address of a proxy in front, if there is one
        self.is_loopback = ip_address(bound).is_loopback

        # Unless Host is checked, a web page could point its own name at this machine and read the
        # answers. A server that is open to a network, with no public name, has unknown names.
        self.hosts: set[str] | None = None
        if self.is_loopback or public:
            self.hosts = {"localhost", bound, host.lower()}
            if public and public.hostname:
                self.hosts.add(public.hostname)

        if ip_address(bound).is_unspecified:  # browsers refuse to open 0.0.0.0
            host = "::1" if ":" in host else "127.0.0.1"
        self.url = f"http://{_bracketed(host)}:{port}/"

    def serve(
        self, app: ASGIApp, most_connections: int, on_shutdown: Callable[[], None] = lambda: None
    ) -> None:
        """Serve until Ctrl-C. ``on_shutdown`` may end the requests that would be waited for."""

        class Server(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                on_shutdown()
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
def listening(address: AddressOptions) -> Iterator[Site]:
    host, port = address.host, address.port
    public = public_address(address.public_name) if address.public_name else None
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        raise InputError(
            f"Could not listen on {host}, port {port} ({error}); choose another `host=` or `port=`."
        ) from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield Site(host, listener, public)


def public_address(given: str) -> SplitResult:
    """Parse a host name with any scheme, port and path, and spell it as a browser would."""
    text = given.strip()
    if _BARE_IPV6.fullmatch(text):
        text = f"[{text}]"
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        host = ""
    if not re.fullmatch(r"[\w.:-]+", host) or parts.scheme not in _USUAL_PORTS:
        raise InputError(
            f"`public_name=` {brief(given)} is no host name; give one such as study.example, or an "
            "address such as https://study.example:8443."
        )
    netloc = _bracketed(host)
    if port not in (None, _USUAL_PORTS[parts.scheme]):
        netloc += f":{port}"
    return SplitResult(parts.scheme, netloc, parts.path.rstrip("/") + "/", "", "")


def _bracketed(host: str) -> str:
    """In a URL, an IPv6 address goes in brackets."""
    return f"[{host}]" if ":" in host else host
