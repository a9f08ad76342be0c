"""An endpoint as a function of texts: a client and a protocol, asked in batches."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat
from threading import Event
from typing import Any

from chunkwise.errors import ModelError, check_choice, counted, listed
from chunkwise.models.answers import read_answer
from chunkwise.models.function import BATCH_SIZE, Function, FunctionModel
from chunkwise.models.http.client import PERHAPS_TOO_LARGE, STARTING, Client, Refusal
from chunkwise.models.http.protocols import PROTOCOLS, REFUSED_BY_TEI
from chunkwise.models.http.secrets import holds_secret, quoted
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Outputs
from chunkwise.text.document import ModelInput

_REQUESTS_AT_ONCE = 4
_REQUESTS_BEFORE_GROWING = 16


def endpoint_model(url: str, options: ModelOptions) -> FunctionModel:
    options.allow("an endpoint", "outputs", "labels", "multi_label", "protocol", "timeout")
    client, kind = Client(url, options.timeout), options.kind("probabilities")
    return FunctionModel(
        Function(_Endpoint(client, options), client.name, kind, options.labels, options),
        (options.batch_size or BATCH_SIZE) * _REQUESTS_AT_ONCE,
    )


class _Endpoint:
    def __init__(self, client: Client, options: ModelOptions) -> None:
        if options.protocol is not None:
            check_choice("protocol", options.protocol, PROTOCOLS)
        self._client, self._protocol, self._labels = client, options.protocol, options.labels
        self._raw = options.outputs in ("logits", "scores")
        self._multi_label = options.multi_label
        self._batch_size = self._largest_batch = options.batch_size or BATCH_SIZE
        self._taken = 0  # requests, since the size last changed

    def __call__(self, inputs: list[ModelInput]) -> list[Any]:
        rows = [] if self._protocol else self._first_contact(inputs[:1])
        size, batches = self._batch_size, self._batches(inputs[len(rows) :])
        abandoned = Event()
        try:
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                try:
                    for answer in pool.map(self._score, batches, repeat(abandoned)):
                        rows += answer
                finally:
                    abandoned.set()  # or Ctrl-C would have to sit out the others' retries
        except ModelError:
            self._batch_size = size  # smaller batches did not help, so size was not the trouble
            raise
        self._taken = self._taken + len(batches) if self._batch_size == size else 0
        if self._taken >= _REQUESTS_BEFORE_GROWING:
            self._taken, self._batch_size = 0, min(2 * size, self._largest_batch)
        return rows

    def _first_contact(self, batch: list[ModelInput]) -> list[Any]:
        """Find the protocol. It is settled only once the server has scored an input by it."""
        protocol = "tei" if self._says_it_is_tei() else "huggingface"
        rows = None
        if protocol != "tei" and self._client.url.path.rstrip("/").endswith("/predict"):
            # Both serve this path, and a gateway may hide /info. The toolkit refuses TEI's request.
            try:
                rows, protocol = self._rows("tei", batch, Event()), "tei"
            except Refusal as refusal:
                if refusal.status not in (400, 422):
                    raise
        rows = rows or self._rows(protocol, batch, Event())
        self._protocol = protocol
        return rows

    def _says_it_is_tei(self) -> bool:
        root = re.sub(r"(/predict|/invocations)?/*$", "", self._client.url.path, count=1)
        try:
            info = json.loads(self._client.get(f"{root}/info"))
        except Refusal as refusal:
            if refusal.status in (429, *STARTING):
                raise
            return False
        except (ValueError, RecursionError):
            return False
        match info:
            case {"model_type": {"embedding": _}}:
                raise ModelError(
                    f"{self._client.name} serves embeddings, not labels; give a classifier's URL."
                )
            case {"model_type": {"classifier": _} | {"reranker": _}}:
                if isinstance(most := info.get("max_client_batch_size"), int) and most > 0:
                    self._batch_size = self._largest_batch = min(self._largest_batch, most)
                return True
        return False

    def _batches(self, inputs: list[ModelInput]) -> list[list[ModelInput]]:
        size = self._batch_size
        return [inputs[start : start + size] for start in range(0, len(inputs), size)]

    def _score(self, batch: list[ModelInput], abandoned: Event) -> list[Any]:
        assert self._protocol
        if len(batch) <= self._batch_size:
            try:
                return self._rows(self._protocol, batch, abandoned)
            except Refusal as refusal:
                if self._protocol != "tei" and REFUSED_BY_TEI in str(refusal):
                    # Smaller batches would pass, with their parameters ignored.
                    raise ModelError(
                        f"{self._client.name} is Text Embeddings Inference; set protocol to tei."
                    ) from None
                if refusal.status not in PERHAPS_TOO_LARGE or len(batch) == 1:
                    raise
            self._batch_size = min(self._batch_size, len(batch) // 2)
        return [row for smaller in self._batches(batch) for row in self._score(smaller, abandoned)]

    def _rows(self, name: str, batch: list[ModelInput], abandoned: Event) -> list[Any]:
        client, protocol, scores = self._client, PROTOCOLS[name], None
        body = client.post(protocol.request(batch, self._raw), abandoned)
        # It is read here first, since a message from further on would quote it with its secrets.
        with suppress(ValueError, RecursionError, TypeError, ModelError):
            if isinstance(rows := protocol.rows(json.loads(body), len(batch)), list):
                scores = read_answer(rows, len(batch), "scores", None)
        if scores is None or holds_secret("\n".join(scores.labels), client.url):
            raise ModelError(
                f"{client.name} answered {quoted(body, client.url)} for "
                f"{counted(len(batch), 'text')}; expected a list of every label's {{label, score}} "
                "for each. Check the URL and the protocol."
            )
        if name == "tei" and self._multi_label and not self._raw and len(scores.labels) > 1:
            raise ModelError(
                f"{client.name} is Text Embeddings Inference, whose probabilities always compete; "
                "for a multi-label model, set outputs to logits."
            )
        return self._renamed(scores) or list(rows)

    def _renamed(self, scores: Outputs) -> list[Any] | None:
        """A model that was saved without names says LABEL_0 and so on, which tells their order."""
        labels, unnamed = self._labels, [f"LABEL_{at}" for at in range(len(scores.labels))]
        if labels is None or set(scores.labels) != set(unnamed) or set(labels) == set(unnamed):
            return None
        if len(labels) != len(unnamed):
            raise ModelError(
                f"{self._client.name} answered with {listed(unnamed)}, but labels has "
                f"{counted(len(labels), 'name')}; give one for each, in that order."
            )
        ordered = scores.values[:, [scores.labels.index(each) for each in unnamed]]
        return [dict(zip(labels, row, strict=True)) for row in ordered]
