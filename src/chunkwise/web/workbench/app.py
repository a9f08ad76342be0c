"""The workbench's app, who may use it, and serving it.

The token is never put in a cookie. A browser sends a cookie to every port of a host, so any other
user's server on this machine would receive it.
"""

import os
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass
from urllib.parse import SplitResult

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

from chunkwise.errors import InputError
from chunkwise.progress import say
from chunkwise.version import __version__
from chunkwise.web.guard import SHORTEST_SECRET, Guard, RateLimit, Refusal, Secret, address_of
from chunkwise.web.listening import Site, listening
from chunkwise.web.options import AddressOptions
from chunkwise.web.workbench.jobs import JobQueue
from chunkwise.web.workbench.requests import json_response

_TOKEN_VARIABLE = "CHUNKWISE_TOKEN"
_SPARE_CONNECTIONS = 200  # beyond those of the jobs, so that refusals get through
_SECONDS_IN_A_BURST = 10  # an address may send so many seconds' worth of requests at once
_OPEN_THE_LINK = (
    "This server needs its token. Open the whole link that chunkwise serve printed, which changes "
    "each time it starts. Paste it into the same tab to keep your work. A program sends the "
    "token as Authorization: Bearer TOKEN."
)
_GIVE_THE_PASSWORD = (
    f"This server needs its token, the value of {_TOKEN_VARIABLE}. Reload the page and give it as "
    "the password. A program sends it as Authorization: Bearer TOKEN."
)


@dataclass(frozen=True)
class Token:
    """The secret that every request must carry.

    Only a generated token is printed, in the link. The user's own outlives the server, so it must
    stay out of logs and a browser's history, and a browser asks for it as a password.
    """

    value: str
    is_in_link: bool = False

    @classmethod
    def from_environment(cls) -> "Token":
        own = os.environ.get(_TOKEN_VARIABLE, "").strip()
        if not own:
            return cls(secrets.token_hex(24), is_in_link=True)
        if len(own) < SHORTEST_SECRET:
            raise InputError(
                f"Set {_TOKEN_VARIABLE} to a secret of {SHORTEST_SECRET} or more characters, or "
                "unset it to have one generated."
            )
        return cls(own)


@dataclass(frozen=True)
class Served:
    """A model that is ready to be served, whether of texts or of rows."""

    queue: JobQueue
    routers: Collection[APIRouter]
    script_hash: str  # of its page's script
    endpoint: str  # that programs POST to
    rate: int  # the most requests a second from one address


def serve(prepare: Callable[[], Served], address: AddressOptions, no_token: bool) -> None:
    """Serve a model until Ctrl-C. It is prepared only once everything else has been checked."""
    token = None if no_token else Token.from_environment()
    with listening(address) as site:
        if no_token and (site.public or not site.is_loopback):
            raise InputError(
                "`no_token=True` works only on loopback and without `public_name=`, since anyone "
                "who reached this server could call the model and read the run. Leave it out."
            )
        served = prepare()
        app, queue = workbench(served, site.hosts, site.public, token), served.queue
        _announce(site, token, served.endpoint)
        with queue.running():
            site.serve(app, queue.most_jobs + _SPARE_CONNECTIONS, queue.close)


def workbench(
    served: Served, hosts: Collection[str] | None, public: SplitResult | None, token: Token | None
) -> FastAPI:
    # FastAPI's pages of documentation would load their scripts from another site.
    app = FastAPI(title="chunkwise", version=__version__, docs_url=None, redoc_url=None)
    access = _Access(public, token, served.rate)
    app.add_middleware(Guard, hosts, served.script_hash, access.admit, access.refuse)
    for router in served.routers:
        app.include_router(router)
    if token:
        description = app.openapi()  # FastAPI keeps this dictionary, and serves it
        schemes = {"token": {"type": "http", "scheme": "bearer"}}
        description["components"]["securitySchemes"] = schemes
        description["security"] = [{"token": []}]
    return app


class _Access:
    """The workbench's own part of the guard: no other site, a bounded rate, and the token."""

    def __init__(self, public: SplitResult | None, token: Token | None, rate: int) -> None:
        self._public_origin = f"{public.scheme}://{public.netloc}" if public else None
        self._secret = Secret(token.value) if token else None
        self._is_in_link = token is not None and token.is_in_link
        self._rate = RateLimit(_SECONDS_IN_A_BURST * rate, rate, "try again, or see `max_rate=`")

    def admit(self, request: Request) -> None:
        # This comes before the rate, so that another site cannot use up the owner's allowance.
        if self._is_from_another_site(request):
            raise Refusal(403, "Pages of other sites may not use this server. Open its own page.")
        if request.scope["path"] == "/health":
            return
        self._rate.spend(address_of(request))
        in_link = request.query_params.get("token", "")
        if self._secret and not self._secret.is_known_to(request, in_link):
            raise Refusal(401, _OPEN_THE_LINK if self._is_in_link else _GIVE_THE_PASSWORD)

    def refuse(self, request: Request, error: Exception) -> Response:
        refusal = Refusal.of(error)
        response = json_response({"detail": refusal.message}, refusal.status)
        if request.scope["path"] == "/":  # a person reads this one
            response = PlainTextResponse(refusal.message, refusal.status)
        response.headers.update(refusal.headers("chunkwise"))
        if refusal.status == 401 and self._is_in_link:
            response.headers["WWW-Authenticate"] = "Bearer"  # which opens no password dialog
        return response

    def _is_from_another_site(self, request: Request) -> bool:
        headers = request.headers
        origin, host = headers.get("Origin", "").lower(), headers.get("Host", "").lower()
        # A proxy may have rewritten Host, so its own origin is ours too.
        if origin and origin not in (f"http://{host}", f"https://{host}", self._public_origin):
            return True
        # A link on another site may lead to the first page, which asks the model nothing.
        if request.scope["path"] == "/" and headers.get("Sec-Fetch-Dest") == "document":
            return False
        return headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")


def _announce(site: Site, token: Token | None, endpoint: str) -> None:
    query = f"?token={token.value}" if token and token.is_in_link else ""
    say(f"Serving at {site.url}{query} until Ctrl-C. Open that link in a browser.")
    if site.public:
        say(f"Through your proxy, the link is {site.public.geturl()}{query}")
    if token is None:
        say("With `no_token=True`, every user of this machine can call the model and read the run.")
    elif token.is_in_link:
        say(f"Programs POST to {endpoint}, with the link's token as Authorization: Bearer TOKEN.")
    else:
        say(f"A browser will ask for a password: give {_TOKEN_VARIABLE}, with any user name.")
    if not site.is_loopback:
        say("From another machine, put this machine's name or address in the link.")
        say("The token and the requests are not encrypted; put a proxy with HTTPS in front.")
