"""What every request passes before any route.

The token is never put in a cookie. A browser sends a cookie to every port of a host, so any other
user's server on this machine would receive it.
"""

import json
from collections.abc import Collection

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chunkwise.web.access import Secret, address_of, is_for
from chunkwise.web.limits import Rate, Refusal
from chunkwise.web.listening import public_address
from chunkwise.web.workbench.failures import as_refusal
from chunkwise.web.workbench.pages import HEADERS

_BURST, _EACH_SECOND = 300, 30
_OPEN_THE_LINK = (
    "This server needs its token. Open the whole link that chunkwise serve printed, which changes "
    "each time it starts. A program sends the token as Authorization: Bearer TOKEN."
)
_GIVE_THE_PASSWORD = (
    "This server needs its token, the value of CHUNKWISE_TOKEN. Reload the page and give it as the "
    "password. A program sends it as Authorization: Bearer TOKEN."
)


class Guard:
    """``hosts`` are the only names that it answers to, if any are given.

    Unless the token ``is_in_link``, a browser is told to ask for it as a password.
    """

    def __init__(
        self,
        app: ASGIApp,
        hosts: Collection[str] | None,
        public: str | None,
        token: str | None,
        is_in_link: bool,
    ) -> None:
        self._app, self._hosts, self._is_in_link = app, hosts, is_in_link
        self._public = public and "{}://{}".format(*public_address(public))
        self._token = Secret(token) if token else None
        self._rate = Rate(_BURST, _EACH_SECOND, "try again")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        request = Request(scope)
        try:
            self._admit(request)
            await self._app(scope, receive, with_headers)
        except Exception as error:
            await self._refused(request, as_refusal(error))(scope, receive, with_headers)

    def _refused(self, request: Request, refusal: Refusal) -> Response:
        response = as_json({"detail": refusal.message}, refusal.status)
        if request.scope["path"] == "/":  # a person reads this one
            response = PlainTextResponse(refusal.message, refusal.status)
        response.headers.update(refusal.headers("chunkwise"))
        if refusal.status == 401 and self._is_in_link:
            response.headers["WWW-Authenticate"] = "Bearer"  # which opens no password dialog
        return response

    def _admit(self, request: Request) -> None:
        if not is_for(self._hosts, request):
            raise Refusal(421, "This server does not answer to that name; see --public-name.")
        # Before the rate, so that another site cannot use up its owner's allowance.
        if self._is_from_another_site(request):
            raise Refusal(403, "Pages of other sites may not use this server. Open its own page.")
        if request.scope["path"] == "/health":
            return
        self._rate.spend(address_of(request))
        in_link = request.query_params.get("token", "")
        if self._token and not self._token.is_known_to(request, in_link):
            raise Refusal(401, _OPEN_THE_LINK if self._is_in_link else _GIVE_THE_PASSWORD)

    def _is_from_another_site(self, request: Request) -> bool:
        headers = request.headers
        if (origin := headers.get("Origin", "").lower()) and origin not in (
            *(f"{scheme}://{headers.get('Host', '').lower()}" for scheme in ("http", "https")),
            self._public,  # a proxy may have rewritten Host
        ):
            return True
        # A link may lead to the first page, which asks the model nothing.
        is_link = request.scope["path"] == "/" and headers.get("Sec-Fetch-Dest") == "document"
        return headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none") and not is_link


def as_json(value: object, status: int = 200) -> Response:
    """Starlette's own JSON response fails on a lone surrogate, which a text may hold."""
    return Response(json.dumps(value), status, media_type="application/json")
