"""Bounds on what a browser may send, and how often."""

import asyncio
from collections import OrderedDict
from time import monotonic
from urllib.parse import parse_qsl

from fastapi import Request
from starlette.requests import ClientDisconnect

LARGEST_BODY = 4096  # bytes
_SECONDS_FOR_A_BODY = 20
_MOST_REMEMBERED = 200_000


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class Rate:
    """Each sender has a token bucket."""

    def __init__(self, burst: int, each_second: float) -> None:
        self._burst, self._each_second = burst, each_second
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
            raise Refusal(429, "That was too many requests. Wait a moment, then reload this page.")


async def read_form(request: Request) -> dict[str, str]:
    body = b""
    try:
        async with asyncio.timeout(_SECONDS_FOR_A_BODY):
            async for part in request.stream():
                if len(body := body + part) > LARGEST_BODY:
                    raise Refusal(
                        413, "That request is too large. Go back, and use the page's form."
                    )
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, "That request did not arrive whole. Reload this page.") from None
    return dict(parse_qsl(body.decode(errors="replace")))
