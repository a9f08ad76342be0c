"""Bounds on what a client may send, and how often."""

import asyncio
from collections import OrderedDict
from time import monotonic

from fastapi import Request
from starlette.requests import ClientDisconnect

_SECONDS_FOR_A_BODY = 20
_MOST_REMEMBERED = 200_000


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message

    def headers(self, realm: str) -> dict[str, str]:
        """Tell the client how to do better. ``realm`` names what a password would open."""
        if self.status == 401:
            return {"WWW-Authenticate": f'Basic realm="{realm}"'}
        return {"Retry-After": "2"} if self.status in (429, 503) else {}


class Rate:
    """Each sender has a token bucket."""

    def __init__(self, burst: int, each_second: float, then: str = "reload this page") -> None:
        self._burst, self._each_second = burst, each_second
        self._refusal = f"That was too many requests. Wait a moment, then {then}."
        self._buckets: OrderedDict[object, tuple[float, float]] = OrderedDict()

    def spend(self, sender: object, cost: int = 1) -> None:
        """An empty bucket refuses even what costs nothing."""
        now = monotonic()
        left, then = self._buckets.pop(sender, (self._burst, now))
        left = min(left + (now - then) * self._each_second, self._burst)
        self._buckets[sender] = left - cost * (left >= 1), now
        if len(self._buckets) > _MOST_REMEMBERED:
            self._buckets.popitem(last=False)
        if left < 1:
            raise Refusal(429, self._refusal)


async def read_body(request: Request, largest: int, if_large: str, if_cut: str) -> bytes:
    """Read at most ``largest`` bytes. The two remedies are for the refusals."""
    body = bytearray()
    try:
        async with asyncio.timeout(_SECONDS_FOR_A_BODY):
            async for part in request.stream():
                body += part
                if len(body) > largest:
                    raise Refusal(413, f"That request is too large. {if_large}")
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, f"That request did not arrive whole. {if_cut}") from None
    return bytes(body)
