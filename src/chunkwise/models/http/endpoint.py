"""An endpoint as a function of texts: a client and a protocol, asked in batches."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from chunkwise.errors import ModelError, check_choice, counted
from chunkwise.models.function import BATCH_SIZE, Function, FunctionModel
from chunkwise.models.http.client import PERHAPS_TOO_LARGE, Client, Refusal
from chunkwise.models.http.protocols import PROTOCOLS, protocol_at
from chunkwise.models.options import ModelOptions
from chunkwise.text.document import ModelInput

_REQUESTS_AT_ONCE = 4


def endpoint_model(url: str, options: ModelOptions) -> FunctionModel:
    options.allow("an endpoint", "outputs", "labels", "multi_label", "protocol", "timeout")
    client, kind = Client(url, options.timeout), options.kind("probabilities")
    return FunctionModel(
        Function(_Endpoint(client, options), client.name, kind, options.labels, options),
        (options.batch_size or BATCH_SIZE) * _REQUESTS_AT_ONCE,
    )


class _Endpoint:
    def __init__(self, client: Client, options: ModelOptions) -> None:
        self._client = client
        name = protocol_at(client.url.path) if options.protocol is None else options.protocol
        check_choice("protocol", name, PROTOCOLS)
        self._protocol = PROTOCOLS[name]
        self._raw = options.outputs in ("logits", "scores")
        self._batch_size = options.batch_size or BATCH_SIZE

    def __call__(self, inputs: list[ModelInput]) -> list[Any]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            answers = pool.map(self._score, self._batches(inputs))
            return [row for answer in answers for row in answer]

    def _batches(self, inputs: list[ModelInput]) -> list[list[ModelInput]]:
        size = self._batch_size
        return [inputs[start : start + size] for start in range(0, len(inputs), size)]

    def _score(self, batch: list[ModelInput]) -> list[Any]:
        if len(batch) <= self._batch_size:
            try:
                return self._rows(batch)
            except Refusal as refusal:
                if refusal.status not in PERHAPS_TOO_LARGE or len(batch) == 1:
                    raise
            self._batch_size = min(self._batch_size, len(batch) // 2)
        return [row for smaller in self._batches(batch) for row in self._score(smaller)]

    def _rows(self, batch: list[ModelInput]) -> list[Any]:
        client, rows = self._client, None
        body = client.post(self._protocol.request(batch, self._raw))
        with suppress(ValueError, RecursionError):
            rows = self._protocol.rows(json.loads(body), len(batch))
        if not isinstance(rows, list) or len(rows) != len(batch):
            raise ModelError(
                f"{client.name} answered {client.quoted(body)} for {counted(len(batch), 'text')}; "
                "expected a list of {label, score} for each. Check the URL and the protocol."
            )
        return rows
