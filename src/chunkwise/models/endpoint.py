"""HTTP endpoints: Hugging Face's text-classification JSON, and TEI's ``/predict``."""

import json
import os
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from chunkwise.errors import ModelError, brief
from chunkwise.models.function import BATCH_SIZE, Function, FunctionModel
from chunkwise.models.options import Options
from chunkwise.text.document import ModelInput

TOKEN_VARIABLE = "CHUNKWISE_API_TOKEN"

_REQUESTS_AT_ONCE = 4
_TIMEOUT = 60.0
_ATTEMPTS = 6
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60.0  # seconds
_ATTEMPTS_WITHOUT_ANSWER = 3
_LARGEST_ANSWER = 64 * 2**20  # bytes
_EVERY_LABEL = 10_000  # Hugging Face's top_k, which is 1 unless given


def endpoint_model(url: str, options: Options) -> FunctionModel:
    options.allow("an endpoint", "outputs", "labels", "multi_label", "protocol", "timeout")
    endpoint = _Endpoint(url, options)
    kind = options.kind("probabilities")
    return FunctionModel(
        Function(endpoint, endpoint.name, kind, options.labels, options),
        (options.batch_size or BATCH_SIZE) * _REQUESTS_AT_ONCE,
    )


class _Endpoint:
    def __init__(self, url: str, options: Options) -> None:
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            raise ModelError("The model's URL is not valid; write http(s)://host/path.") from None
        # Passwords and keys travel in these parts of a URL, so no result or message has them.
        self.name = str(self._url.copy_with(userinfo=b"", query=None, fragment=None))
        ends_in_predict = self._url.path.rstrip("/").endswith("/predict")
        self._tei = options.protocol == "tei" if options.protocol else ends_in_predict
        self._raw = options.outputs in ("logits", "scores")
        self._batch_size = options.batch_size or BATCH_SIZE
        self._timeout = options.timeout or _TIMEOUT
        self._client = httpx.Client(timeout=self._timeout)
        weakref.finalize(self, self._client.close)

    def __call__(self, inputs: list[ModelInput]) -> list[Any]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            answers = pool.map(self._score, self._batches(inputs))
            return [row for answer in answers for row in answer]

    def _batches(self, inputs: list[ModelInput]) -> list[list[ModelInput]]:
        size = self._batch_size
        return [inputs[start : start + size] for start in range(0, len(inputs), size)]

    def _score(self, batch: list[ModelInput]) -> list[Any]:
        if len(batch) <= self._batch_size:
            status, body = self._post(self._request(batch))
            if status == httpx.codes.OK:
                return self._rows(body, len(batch))
            # Too large is 413, or 422 from some versions of TEI; and Hugging Face's schema has
            # one text a request, so a strict server answers any list with 400 or 422.
            if status not in (400, 413, 422) or len(batch) == 1:
                raise self._refusal(status, body)
            self._batch_size = min(self._batch_size, len(batch) // 2)
        return [row for smaller in self._batches(batch) for row in self._score(smaller)]

    def _request(self, batch: list[ModelInput]) -> dict[str, Any]:
        if self._tei:
            # Each input in its own list, or two texts would be read as one pair. TEI refuses
            # the empty string, and a space has no more tokens.
            sides = [[item] if isinstance(item, str) else item for item in batch]
            inputs = [[side or " " for side in item] for item in sides]
            return {"inputs": inputs, "raw_scores": self._raw, "truncate": False}
        items = [
            item if isinstance(item, str) else {"text": item[0], "text_pair": item[1]}
            for item in batch
        ]
        raw = {"function_to_apply": "none"} if self._raw else {}
        return {
            "inputs": items if len(items) > 1 else items[0],
            "parameters": {"top_k": _EVERY_LABEL, **raw},
        }

    def _post(self, request: dict[str, Any]) -> tuple[int, str]:
        content = json.dumps(request).encode()
        attempt = 0
        while True:
            wait = _FIRST_WAIT * 2**attempt
            attempt += 1
            try:
                response, body = self._send(content)
            except httpx.RequestError as error:
                if attempt >= _ATTEMPTS_WITHOUT_ANSWER:
                    raise self._silence(error) from None
            else:
                busy = response.status_code == 429 or response.is_server_error
                if not busy or attempt >= _ATTEMPTS:
                    return response.status_code, body
                wait = max(wait, _seconds_asked(response.headers.get("retry-after", "")))
            time.sleep(min(wait, _LONGEST_WAIT))

    def _send(self, content: bytes) -> tuple[httpx.Response, str]:
        headers = {"content-type": "application/json"}
        if token := _token():
            headers["authorization"] = f"Bearer {token}"
        deadline = time.monotonic() + self._timeout
        body = bytearray()
        with self._client.stream("POST", self._url, content=content, headers=headers) as response:
            for piece in response.iter_bytes():
                body += piece
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("")
                if len(body) > _LARGEST_ANSWER:
                    raise ModelError(f"{self.name} sent over 64 MB, so not scores; check the URL.")
        return response, body.decode(errors="replace")

    def _rows(self, body: str, texts: int) -> list[Any]:
        rows = None
        with suppress(ValueError, RecursionError):
            rows = json.loads(body)
        if isinstance(rows, list) and texts == 1 and all(isinstance(row, dict) for row in rows):
            rows = [rows]
        if not isinstance(rows, list) or len(rows) != texts:
            raise ModelError(
                f"{self.name} answered {self._quoted(body)} for {texts} text{'s' * (texts != 1)}; "
                "expected a list of {label, score} for each. Check the URL and the protocol."
            )
        return rows

    def _silence(self, error: httpx.RequestError) -> ModelError:
        if isinstance(error, httpx.TimeoutException):
            return ModelError(
                f"{self.name} did not answer within {self._timeout:g} seconds; raise the timeout "
                "or lower the batch size."
            )
        return ModelError(
            f"Could not reach {self.name} ({self._quoted(str(error))}); check the URL and that "
            "the server is running."
        )

    def _refusal(self, status: int, body: str) -> ModelError:
        if status in (401, 403):
            remedy = f"Put a valid token in the environment variable {TOKEN_VARIABLE}."
        elif status in (400, 413, 422):
            remedy = "If the text is too long for it, state its window; else check the protocol."
        elif status == 429 or status >= 500:
            remedy = f"It was tried {_ATTEMPTS} times; try again later."
        else:
            remedy = "Check the URL; redirects are not followed."
        return ModelError(f"{self.name} answered {status}: {self._quoted(body)}. {remedy}")

    def _quoted(self, text: str) -> str:
        return brief(self._without_secrets(text), 160)

    def _without_secrets(self, text: str) -> str:
        secrets = [_token(), self._url.password, self._url.query.decode()]
        secrets += [value for value in self._url.params.values() if len(value) >= 8]
        for secret in filter(None, secrets):
            text = text.replace(secret, "***")
        return text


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
