"""Asking one server for JSON: with retries, within rate limits, and with no secret in a message."""

import json
import re
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from math import ceil, inf
from ssl import SSLContext
from threading import Event
from time import monotonic
from typing import Any

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_when_event_set

from chunkwise.errors import ModelError
from chunkwise.models.http.secrets import TOKEN_VARIABLE, Secrets, token_for
from chunkwise.progress import duration, mention
from chunkwise.scheduler import beat

_TIMEOUT = 60.0
_ATTEMPTS, _ATTEMPTS_WITHOUT_ANSWER = 6, 3
_FIRST_WAIT, _LAST_WAIT, _LONGEST_WAIT_ASKED = 0.5, 8.0, 60.0  # seconds
_COLD_START = 600.0  # seconds
_RATE_LIMITED = 180.0  # seconds; most limits are counted by the minute
_LARGEST_ANSWER = 64 * 2**20  # bytes
# Too large is 413, or 422 from some versions of TEI; and Hugging Face's schema has one text a
# request, so a strict server answers any list with 400 or 422.
PERHAPS_TOO_LARGE = (400, 413, 422)
STARTING = (502, 503)  # what a proxy says until there is a server behind it
_BUSY = (408, 429, 500, *range(502, 600))
_NO_TOKEN = (
    f"Put a valid token in the environment variable {TOKEN_VARIABLE} (on a Ray cluster, on every "
    "node)."
)
_REMEDIES = {
    **dict.fromkeys(_BUSY, f"It was tried {_ATTEMPTS} times; try again later."),
    **dict.fromkeys(
        STARTING, f"It has not started in {duration(_COLD_START)}; see its status and its log."
    ),
    **dict.fromkeys(
        PERHAPS_TOO_LARGE,
        "If the text is too long for it, state its `window=`; else check the protocol.",
    ),
    401: _NO_TOKEN,
    402: "It wants payment; check the account's credit and billing.",
    403: _NO_TOKEN,
    429: f"It has refused every request for {duration(_RATE_LIMITED)}; see the account's limits.",
    404: "Check the URL, and `served_model=` if there is one.",
    408: f"The request timed out there {_ATTEMPTS} times; lower `batch_size=`, or try later.",
    424: "The model behind it failed, or is no classifier; see the server's log.",
}
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')  # Google's, in the body
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
BYTES_A_TOKEN = 4  # in English
# From the body of a 200 to the status of any error that it holds.
StatusInside = Callable[[str], int | None]


class Refusal(ModelError):
    """The server answered with a status other than 200."""

    status = 0
    wait = 0.0  # the seconds that it asked us to wait
    text = ""  # its own words, which may hold a secret
    is_final = False  # whatever the status, waiting will not help


@cache
def _tls() -> SSLContext:
    return httpx.create_ssl_context()  # reading the certificates is slow


def parsed_url(url: str) -> httpx.URL:
    try:
        return httpx.URL(url)
    except httpx.InvalidURL:
        raise ModelError("The model's URL is not valid; write http(s)://host/path.") from None


class Client:
    """A connection to one server, which retries and keeps to its rate limits.

    ``keys`` are any secrets that requests hold, besides those of the URL and the headers.
    """

    def __init__(
        self, url: httpx.URL, timeout: float | None, headers: Mapping[str, str], keys: Sequence[str]
    ) -> None:
        self.url, self._headers, self.secrets = url, headers, Secrets(url, headers, keys)
        # Passwords and keys travel in these parts of a URL, so no result or message has them.
        self.name = str(self.url.copy_with(userinfo=b"", query=None, fragment=None))
        self._timeout = timeout or _TIMEOUT
        self._client = httpx.Client(timeout=self._timeout, limits=httpx.Limits(), verify=_tls())
        weakref.finalize(self, self._client.close)
        # Requests share one wait for a start, or every document of a run would wait in its turn.
        self._down_since = self._last_down = self._announced = -inf
        # A rate limit is the account's, so one request's wait is every request's.
        self._not_before = self._limited_since = self._last_limited = -inf
        self._in_flight: set[object] = set()

    def get(self, path: str, abandoned: Event) -> str:
        """Return the body of another page of the same server."""
        return self._ask(self.url.copy_with(path=path), None, abandoned)

    def post(self, request: object, abandoned: Event, inside: StatusInside | None = None) -> str:
        """Return the body of the reply. Once ``abandoned`` is set, it is not tried again."""
        return self._ask(self.url, json.dumps(request).encode(), abandoned, inside)

    def post_to(self, path: str, request: object, abandoned: Event, inside: StatusInside) -> str:
        """Return the body of the reply from any page of the same server."""
        url = self.url if path == self.url.path else self.url.copy_with(path=path)
        return self._ask(url, json.dumps(request).encode(), abandoned, inside)

    def _ask(
        self,
        url: httpx.URL,
        content: bytes | None,
        abandoned: Event,
        inside: StatusInside | None = None,
    ) -> str:
        is_abandoned = stop_when_event_set(abandoned)
        retrying = Retrying(
            retry=retry_if_exception(_is_worth_retrying),
            wait=_seconds_to_wait,
            stop=lambda state: is_abandoned(state) or self._gives_up(state),
            before_sleep=self._announce,
            reraise=True,
        )
        try:
            return retrying(self._send, url, content, abandoned, inside)
        except httpx.TimeoutException:
            raise ModelError(
                f"{self.name} did not answer within {self._timeout:g} seconds; raise `timeout=` "
                "or lower `batch_size=`."
            ) from None
        except httpx.RequestError as error:
            raise ModelError(
                f"Could not reach {self.name} ({self.secrets.quoted(str(error))}); check the "
                "URL and that the server is running."
            ) from None

    def _send(
        self, url: httpx.URL, content: bytes | None, abandoned: Event, inside: StatusInside | None
    ) -> str:
        # Hugging Face's proxy holds a request so long for a replica; the rest is for the model.
        headers = {"x-scale-up-timeout": str(ceil(self._timeout / 2))}
        headers |= {"content-type": "application/json"} if content else {}
        headers |= {"authorization": f"Bearer {token}"} if (token := token_for(url)) else {}
        while (left := self._not_before - monotonic()) > 1e-3:
            self._announce_wait(left)
            beat(left)
            time.sleep(left)
        if abandoned.is_set():
            raise ModelError("This request was not sent, since another has failed.")
        self._in_flight.add(this := object())
        try:
            response, text = self._exchange(url, content, {**headers, **self._headers})
        finally:
            self._in_flight.remove(this)
        status, wait = response.status_code, _seconds_asked(response.headers)
        if status == httpx.codes.OK and inside:
            status = inside(text) or status
        if status == httpx.codes.TOO_MANY_REQUESTS and (delay := _RETRY_DELAY.search(text)):
            wait = wait or float(delay[1])
        if status in (httpx.codes.OK, httpx.codes.TOO_MANY_REQUESTS):
            beat()
            pause = wait or _seconds_until_room(
                response.headers, len(self._in_flight) + 1, len(content or b"")
            )
            if pause <= _LONGEST_WAIT_ASKED:
                self._not_before = max(self._not_before, monotonic() + pause)
        if status == httpx.codes.OK:
            self._last_down = self._last_limited = -inf
            return text
        raise self._refusal(response, status, text, wait)

    def _exchange(
        self, url: httpx.URL, content: bytes | None, headers: dict[str, str]
    ) -> tuple[httpx.Response, str]:
        deadline = monotonic() + self._timeout
        method, body = "POST" if content else "GET", bytearray()
        with self._client.stream(method, url, content=content, headers=headers) as response:
            for piece in response.iter_bytes():
                body += piece
                if monotonic() > deadline:
                    raise httpx.ReadTimeout("")
                if len(body) > _LARGEST_ANSWER:
                    raise ModelError(f"{self.name} sent over 64 MB, so not scores; check the URL.")
        return response, body.decode(errors="replace")

    def _refusal(self, response: httpx.Response, status: int, text: str, wait: float) -> Refusal:
        is_final = response.headers.get("x-should-retry") == "false"
        remedy = _REMEDIES.get(status, "Check the URL; redirects are not followed.")
        if status == httpx.codes.TOO_MANY_REQUESTS and "insufficient_quota" in text:
            remedy, is_final = _REMEDIES[402], True
        elif status in _BUSY and is_final:
            remedy = "It says that trying again will not help."
        elif status in _BUSY and wait > _LONGEST_WAIT_ASKED:
            remedy = f"It asks for a wait of {duration(wait)}; try again after that."
        said = str(status) if status == response.status_code else "200 with an error"
        refusal = Refusal(f"{self.name} answered {said}: {self.secrets.quoted(text)}. {remedy}")
        refusal.status, refusal.wait, refusal.text, refusal.is_final = status, wait, text, is_final
        return refusal

    def _gives_up(self, state: RetryCallState) -> bool:
        failure, now = _failure(state), monotonic()
        if not isinstance(failure, Refusal):
            return state.attempt_number >= _ATTEMPTS_WITHOUT_ANSWER
        if failure.is_final or failure.wait > _LONGEST_WAIT_ASKED:
            return True
        if failure.status == httpx.codes.TOO_MANY_REQUESTS:
            # While other requests get through, this one has only lost its turn.
            if now - self._last_limited > _LONGEST_WAIT_ASKED + 2 * self._timeout:
                self._limited_since = now
            self._last_limited = now
            return now - self._limited_since >= _RATE_LIMITED
        if failure.status not in STARTING:
            return state.attempt_number >= _ATTEMPTS
        if now - self._last_down > _LONGEST_WAIT_ASKED + 2 * self._timeout:  # so a new outage
            self._down_since = now
        self._last_down = now
        return now - self._down_since >= _COLD_START

    def _announce(self, state: RetryCallState) -> None:
        status = getattr(_failure(state), "status", 0)
        if status == httpx.codes.TOO_MANY_REQUESTS:  # any other status may be this input's fault
            beat(state.upcoming_sleep)
        self._announce_wait(state.upcoming_sleep, status)

    def _announce_wait(self, seconds: float, status: int = 0) -> None:
        """Explain any wait that a person would notice, but not more than once a minute."""
        if seconds < _LAST_WAIT / 2 or monotonic() - self._announced < 60:
            return
        self._announced = monotonic()
        if status in STARTING:
            left = duration(self._down_since + _COLD_START - monotonic())
            mention(f"{self.name} answered {status}, and may be starting; waiting up to {left}.")
        else:
            mention(f"{self.name} is busy; trying again in {seconds:.0f} seconds.")


def _is_worth_retrying(error: BaseException) -> bool:
    return isinstance(error, httpx.RequestError) or getattr(error, "status", 0) in _BUSY


def _failure(state: RetryCallState) -> Any:
    return state.outcome.exception() if state.outcome else None


def _seconds_to_wait(state: RetryCallState) -> float:
    doubled = min(_FIRST_WAIT * 2.0 ** min(state.attempt_number - 1, 32), _LAST_WAIT)
    return max(doubled, getattr(_failure(state), "wait", 0.0))


def _seconds_asked(headers: Mapping[str, str]) -> float:
    """Read Retry-After, which holds seconds or a date, or OpenAI's finer retry-after-ms."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    retry_after = headers.get("retry-after", "")
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError, TypeError):
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    return 0.0


def _seconds_until_room(headers: Mapping[str, str], requests: int, size: int) -> float:
    """Return how long until a limit has room for some more requests of ``size`` bytes."""
    waits = [0.0]
    for unit, needed in (("requests", requests), ("tokens", requests * size / BYTES_A_TOKEN)):
        with suppress(KeyError, ValueError):
            if float(headers[f"x-ratelimit-remaining-{unit}"]) < needed:
                # A duration as Go writes it: 20ms, 7.5s, 2m0s.
                parts = re.findall(r"([\d.]+)(ms|s|m|h|$)", headers[f"x-ratelimit-reset-{unit}"])
                waits.append(sum(float(count) * _SECONDS_IN[of or "s"] for count, of in parts))
    return max(waits)
