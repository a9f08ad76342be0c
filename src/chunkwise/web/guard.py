"""What protects both servers: host names, secrets, rate and size limits, and safe refusals."""

import asyncio
import hmac
import re
from collections import OrderedDict
from collections.abc import Callable, Collection
from pathlib import Path
from time import monotonic
from traceback import extract_tb

from fastapi import Request, Response
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from werkzeug.datastructures import Authorization

from chunkwise.errors import ChunkwiseError, ModelError, Stopped
from chunkwise.models.options import ModelOptions
from chunkwise.options import declared, for_reader, naming_flags
from chunkwise.progress import say
from chunkwise.web.options import AddressOptions, WorkbenchLimits

SHORTEST_SECRET = 16
_SECONDS_FOR_A_BODY = 20
_MOST_SENDERS = 200_000


def flags_of(*groups: type) -> dict[str, str]:
    return {name: f"--{name.replace('_', '-')}" for group in groups for name in declared(group)}


# No request can set these options, so a reply names their flags. It leaves any other argument as
# it is, since that is also the name of the request's field.
_SERVER_FLAGS = flags_of(AddressOptions, WorkbenchLimits, ModelOptions) | {
    "encoding": "its encoding below"  # where the page offers a list
}


def for_client(message: str) -> str:
    """Return a message with the server's own options spelt as flags."""
    with naming_flags(_SERVER_FLAGS):
        return for_reader(message)


class Refusal(Exception):
    """A request that is not served, with the HTTP status and a message for the client."""

    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, for_client(message)

    def __str__(self) -> str:
        return self.message

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        """Return what the client is told of an error. A fault of our own is also logged."""
        if isinstance(error, Refusal):
            return cls(error.status, error.message)  # a copy, which holds no traceback
        if isinstance(error, ChunkwiseError):
            return cls(502 if isinstance(error, ModelError | Stopped) else 422, str(error))
        # The error's message may quote a user's text, so only its type and place are shown.
        place = extract_tb(error.__traceback__)[-1]
        failure = f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}"
        say(f"A request failed: {failure}.")
        return cls(500, f"The server failed ({failure}). Please report it.")

    def headers(self, realm: str) -> dict[str, str]:
        """Return the headers that say how to retry. ``realm`` names what a password opens."""
        if self.status == 401:
            return {"WWW-Authenticate": f'Basic realm="{realm}"'}
        return {"Retry-After": "2"} if self.status in (429, 503) else {}


class Guard:
    """Middleware that checks each request, secures each response and turns errors into replies.

    Args:
        hosts: The only host names to answer to, or None for any.
        script_hash: The SHA-256 of the one script that pages may run.
        admit: The app's own checks, which raise a ``Refusal``.
        refuse: The app's reply to a request that raised an error.
    """

    def __init__(
        self,
        app: ASGIApp,
        hosts: Collection[str] | None,
        script_hash: str,
        admit: Callable[[Request], None],
        refuse: Callable[[Request, Exception], Response],
    ) -> None:
        self._app, self._hosts, self._admit, self._refuse = app, hosts, admit, refuse
        # A page may run only its own script, reach only its own server, and be cached nowhere.
        self._headers = {
            "Content-Security-Policy": (
                "default-src 'none'; style-src 'unsafe-inline'; "
                f"script-src 'sha256-{script_hash}'; img-src data:; connect-src 'self'; "
                "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
            ),
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        request = Request(scope)
        try:
            self._check_host(request)
            self._admit(request)
            await self._app(scope, receive, send_with_headers)
        except Exception as error:
            await self._refuse(request, error)(scope, receive, send_with_headers)

    def _check_host(self, request: Request) -> None:
        host = re.sub(r":\d*$", "", request.headers.get("Host", "")).strip("[]").lower()
        if self._hosts and host not in self._hosts:
            raise Refusal(421, "This server does not answer to that name; see `public_name=`.")


class RateLimit:
    """A token bucket for each sender: ``burst`` requests at once, and then so many a second."""

    def __init__(self, burst: int, per_second: float, remedy: str = "reload this page") -> None:
        self._burst, self._per_second = burst, per_second
        self._message = f"That was too many requests. Wait a moment, then {remedy}."
        # By sender, least recent first: the tokens left, and when they were counted.
        self._buckets: OrderedDict[object, tuple[float, float]] = OrderedDict()

    def spend(self, sender: object, cost: int = 1) -> None:
        """Take tokens from a sender's bucket. An empty one refuses even what costs nothing."""
        now = monotonic()
        tokens, counted_at = self._buckets.pop(sender, (self._burst, now))
        tokens = min(tokens + (now - counted_at) * self._per_second, self._burst)
        is_empty = tokens < 1
        self._buckets[sender] = (tokens if is_empty else tokens - cost), now
        if len(self._buckets) > _MOST_SENDERS:
            self._buckets.popitem(last=False)
        if is_empty:
            raise Refusal(429, self._message)


class Secret:
    """A secret that clients send as a bearer token or a password. Wrong guesses are slowed."""

    def __init__(self, secret: str) -> None:
        self._secret, self._guesses = secret.encode(), RateLimit(10, 0.2)

    def is_known_to(self, request: Request, in_link: str = "") -> bool:
        """A secret in the link wins over the header, in which a browser may repeat an old one."""
        offered = in_link.encode() or _password(request.headers.get("Authorization", ""))
        is_right = hmac.compare_digest(offered, self._secret)
        self._guesses.spend(address_of(request), cost=1 if offered and not is_right else 0)
        return is_right


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


async def read_body(request: Request, most_bytes: int, if_too_large: str, if_cut: str) -> bytes:
    """Read a body of bounded size in bounded time. The two strings are the refusals' remedies."""
    body = bytearray()
    try:
        async with asyncio.timeout(_SECONDS_FOR_A_BODY):
            async for part in request.stream():
                body += part
                if len(body) > most_bytes:
                    raise Refusal(413, f"That request is too large. {if_too_large}")
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, f"That request did not arrive whole. {if_cut}") from None
    return bytes(body)


def _password(header: str) -> bytes:
    # FastAPI's own HTTPBasic refuses a user name or password that is not ASCII.
    given = Authorization.from_header(header)
    if given is not None and given.type == "basic":
        return (given.password or "").encode()
    return header.partition(" ")[2].encode()  # a bearer token
