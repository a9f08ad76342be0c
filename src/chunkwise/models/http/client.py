"""Posting JSON to one URL: with retries, within limits, and with no secret in any message."""

import json
import os
import time
import weakref
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception

from chunkwise.errors import ModelError, brief

TOKEN_VARIABLE = "CHUNKWISE_API_TOKEN"

_TIMEOUT = 60.0
_ATTEMPTS, _ATTEMPTS_WITHOUT_ANSWER = 6, 3
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60.0  # seconds
_LARGEST_ANSWER = 64 * 2**20  # bytes
# Too large is 413, or 422 from some versions of TEI; and Hugging Face's schema has one text a
# request, so a strict server answers any list with 400 or 422.
PERHAPS_TOO_LARGE = (400, 413, 422)
_BUSY = (429, *range(500, 600))


class Refusal(ModelError):
    """The server answered with a status other than 200."""

    status, wait = 0, 0.0  # and the seconds that it asked for


class Client:
    def __init__(self, url: str, timeout: float | None) -> None:
        try:
            self.url = httpx.URL(url)
        except httpx.InvalidURL:
            raise ModelError("The model's URL is not valid; write http(s)://host/path.") from None
        # Passwords and keys travel in these parts of a URL, so no result or message has them.
        self.name = str(self.url.copy_with(userinfo=b"", query=None, fragment=None))
        self._timeout = timeout or _TIMEOUT
        self._client = httpx.Client(timeout=self._timeout)
        weakref.finalize(self, self._client.close)

    def post(self, request: object) -> str:
        """Return the body of the reply."""
        retry = retry_if_exception(_may_pass)
        retrying = Retrying(retry=retry, wait=_seconds_to_wait, stop=_gives_up, reraise=True)
        try:
            return retrying(self._send, json.dumps(request).encode())
        except httpx.TimeoutException:
            raise ModelError(
                f"{self.name} did not answer within {self._timeout:g} seconds; raise the timeout "
                "or lower the batch size."
            ) from None
        except httpx.RequestError as error:
            raise ModelError(
                f"Could not reach {self.name} ({self.quoted(str(error))}); check the URL and that "
                "the server is running."
            ) from None

    def quoted(self, text: str) -> str:
        secrets = [_token(), self.url.password, self.url.query.decode()]
        secrets += [value for value in self.url.params.values() if len(value) >= 8]
        for secret in filter(None, secrets):
            text = text.replace(secret, "***")
        return brief(text, 160)

    def _send(self, content: bytes) -> str:
        headers = {"content-type": "application/json"}
        if token := _token():
            headers["authorization"] = f"Bearer {token}"
        deadline = time.monotonic() + self._timeout
        body = bytearray()
        with self._client.stream("POST", self.url, content=content, headers=headers) as response:
            for piece in response.iter_bytes():
                body += piece
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("")
                if len(body) > _LARGEST_ANSWER:
                    raise ModelError(f"{self.name} sent over 64 MB, so not scores; check the URL.")
        text, status = body.decode(errors="replace"), response.status_code
        if status == httpx.codes.OK:
            return text
        refusal = Refusal(f"{self.name} answered {status}: {self.quoted(text)}. {_remedy(status)}")
        refusal.status = status
        refusal.wait = _seconds_asked(response.headers.get("retry-after", ""))
        raise refusal


def _remedy(status: int) -> str:
    if status in (401, 403):
        return f"Put a valid token in the environment variable {TOKEN_VARIABLE}."
    if status in PERHAPS_TOO_LARGE:
        return "If the text is too long for it, state its window; else check the protocol."
    if status in _BUSY:
        return f"It was tried {_ATTEMPTS} times; try again later."
    return "Check the URL; redirects are not followed."


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, httpx.RequestError) or getattr(error, "status", 0) in _BUSY


def _failure(state: RetryCallState) -> Any:
    return state.outcome and state.outcome.exception()


def _gives_up(state: RetryCallState) -> bool:
    answered = isinstance(_failure(state), Refusal)
    return state.attempt_number >= (_ATTEMPTS if answered else _ATTEMPTS_WITHOUT_ANSWER)


def _seconds_to_wait(state: RetryCallState) -> float:
    doubled = _FIRST_WAIT * 2.0 ** (state.attempt_number - 1)
    return min(max(doubled, getattr(_failure(state), "wait", 0.0)), _LONGEST_WAIT)


def _token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise ModelError(f"{TOKEN_VARIABLE} has characters that no header can hold; set it again.")
    return token


def _seconds_asked(retry_after: str) -> float:
    """A Retry-After header holds seconds or a date."""
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError, TypeError):
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    return 0.0
