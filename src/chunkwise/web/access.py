"""Who is asking, and what a browser may do with the answer."""

import hmac
import re
from collections.abc import Collection

from fastapi import Request
from werkzeug.datastructures import Authorization

from chunkwise.web.limits import Rate

SHORTEST_SECRET = 16


class Secret:
    """It may come as a bearer token or as a password, and guessing is slow."""

    def __init__(self, secret: str) -> None:
        self._secret, self._guesses = secret.encode(), Rate(10, 0.2)

    def is_known_to(self, request: Request, in_link: str = "") -> bool:
        """A secret in the link goes before the header, where a browser may repeat an old one."""
        offered = in_link.encode() or _password(request.headers.get("Authorization", ""))
        is_right = hmac.compare_digest(offered, self._secret)
        self._guesses.spend(address_of(request), cost=bool(offered) and not is_right)
        return is_right


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def is_for(hosts: Collection[str] | None, request: Request) -> bool:
    """Say whether a request is addressed to one of these names. None stands for any."""
    host = re.sub(r":\d*$", "", request.headers.get("Host", "")).strip("[]").lower()
    return not hosts or host in hosts


def headers_for(script_hash: str) -> dict[str, str]:
    """A page may run this one script, may reach only its own server, and is kept nowhere."""
    return {
        "Content-Security-Policy": (
            f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'; "
            "img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
            "frame-ancestors 'none'"
        ),
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }


def _password(header: str) -> bytes:
    # FastAPI's own HTTPBasic refuses a user name or password that is not ASCII.
    given = Authorization.from_header(header)
    if given is not None and given.type == "basic":
        return (given.password or "").encode()
    return header.partition(" ")[2].encode()  # a bearer token
