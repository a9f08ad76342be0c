"""A classifier behind a URL: finding its protocol, asking it, and reading its reply."""

import json
import re
from collections.abc import Callable
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from chunkwise.errors import InputError, ModelError, brief, counted
from chunkwise.models.function import BATCH_SIZE
from chunkwise.models.http import shapes
from chunkwise.models.http.client import STARTING, Client, Refusal
from chunkwise.models.http.predictions import Predictions, Unreadable
from chunkwise.models.http.protocols import PROTOCOLS, REFUSED_BY_TEI, Protocol
from chunkwise.models.http.sending import Service
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Outputs
from chunkwise.text.document import ModelInput

_OWN = "own"  # the protocol that is nothing but the user's request and response
_NOT_SCORES = (ValueError, RecursionError, TypeError, LookupError, Unreadable)


class Classifier(Service):
    def __init__(self, client: Client, options: ModelOptions, request: Any) -> None:
        self._client, self._options = client, options
        self._raw = options.outputs in ("logits", "scores")
        self._predictions = Predictions(client.name, options)
        self._batch_size = options.batch_size or BATCH_SIZE
        self._request: Callable[[Any], Any] | None = None
        self._response: Callable[[Any], Any] | None = None
        self._takes_one = False
        if callable(request):
            self._request = shapes.guarded("request", request, client.secrets.hidden)
        elif request is not None:
            self._request = partial(shapes.filled, request)
            self._takes_one = shapes.takes_one_text(request)
        if callable(options.response):
            self._response = shapes.guarded("response", options.response, client.secrets.hidden)
        elif options.response is not None:
            self._response = shapes.read_path(options.response)
        if self._response and not (self._request or options.protocol):
            raise InputError("response needs a request or a protocol, to say what is sent.")
        self._protocol = options.protocol or (_OWN if self._request else None)
        self.largest_batch = self._batch_size if self._protocol and not self._takes_one else 1
        self.is_settled = bool(self._protocol and self._is_of_hugging_face(self._protocol))

    def answer(self, batch: list[ModelInput], abandoned: Event) -> Outputs:
        try:
            if self._protocol:
                outputs = self._outputs(self._protocol, batch, abandoned)
            else:
                outputs = self._first_contact(batch, abandoned)
        except Refusal as refusal:
            if self._protocol != "tei" and REFUSED_BY_TEI in refusal.text:
                # Smaller batches would pass, with their parameters ignored.
                raise ModelError(
                    f"{self._client.name} is Text Embeddings Inference; set protocol to tei."
                ) from None
            raise
        self.is_settled = True
        return outputs

    def _first_contact(self, batch: list[ModelInput], abandoned: Event) -> Outputs:
        """Find the protocol. It is settled only once the server has scored an input by it."""
        protocol = "tei" if self._says_it_is_tei(abandoned) else "huggingface"
        outputs = None
        if protocol != "tei" and self._client.url.path.rstrip("/").endswith("/predict"):
            # Both serve this path, and a gateway may hide /info. The toolkit refuses TEI's request.
            try:
                outputs, protocol = self._outputs("tei", batch, abandoned), "tei"
            except Refusal as refusal:
                if refusal.status not in (400, 422):
                    raise
        outputs = outputs or self._outputs(protocol, batch, abandoned)
        self._protocol, self.largest_batch = protocol, self._batch_size
        return outputs

    def _says_it_is_tei(self, abandoned: Event) -> bool:
        root = re.sub(r"(/predict|/invocations)?/*$", "", self._client.url.path, count=1)
        try:
            info = json.loads(self._client.get(f"{root}/info", abandoned))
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
                    self._batch_size = min(self._batch_size, most)
                return True
        return False

    def _is_of_hugging_face(self, name: str) -> bool:
        return name != _OWN and PROTOCOLS[name].names_every_label and not self._response

    def _outputs(self, name: str, batch: list[ModelInput], abandoned: Event) -> Outputs:
        client, protocol = self._client, PROTOCOLS.get(name)
        body = client.post(self._request_for(name, batch), abandoned)
        try:
            rows = self._rows(protocol, reply := json.loads(body), len(batch))
            # A message from further on would quote the rows, or a result name a label.
            if client.secrets.are_in(ascii(rows)):
                raise Unreadable
            outputs = self._predictions.read(rows, self._is_of_hugging_face(name))
        except _NOT_SCORES:
            wanted = "a list of every label's {label, score} for each"
            wanted = wanted if self._is_of_hugging_face(name) else "a row of scores for each"
            raise ModelError(
                f"{client.name} answered {client.secrets.quoted(body)} for "
                f"{counted(len(batch), 'text')}; expected {wanted}. Check the URL and the "
                "protocol, or say with response where the scores are."
            ) from None
        if name == "tei":
            self._check_tei(outputs)
        if name == "vllm" and not self._response:
            self._check_vllm(outputs, reply)
        return outputs

    def _request_for(self, name: str, batch: list[ModelInput]) -> Any:
        if self._request:
            return self._request(batch)
        request, model = PROTOCOLS[name].request(batch, self._raw), self._options.served_model
        return request | {"model": model} if name == "vllm" and model else request

    def _rows(self, protocol: Protocol | None, reply: Any, count: int) -> list[Any]:
        if self._response:
            rows = self._response(reply)
        else:
            rows = protocol.rows(reply, count) if protocol else reply
        rows = rows.tolist() if hasattr(rows, "tolist") else rows
        is_list = isinstance(rows, list | tuple)
        if count == 1 and not (is_list and len(rows) == 1) and (self._takes_one or self._response):
            return [rows]  # a lone text's row may come bare
        if not is_list or len(rows) != count:
            raise Unreadable
        return [row.tolist() if hasattr(row, "tolist") else row for row in rows]

    def _check_tei(self, outputs: Outputs) -> None:
        if self._options.multi_label and not self._raw and len(outputs.labels) > 1:
            raise ModelError(
                f"{self._client.name} is Text Embeddings Inference, whose probabilities always "
                "compete; for a multi-label model, set outputs to logits."
            )

    def _check_vllm(self, outputs: Outputs, reply: Any) -> None:
        """Hold the user's labels to the winner's name, and logits to not being probabilities."""
        for each in reply["data"]:
            scores, winner = np.array(each["probs"]), each.get("label")
            if len(scores) == 1:
                continue
            if winner in outputs.labels and scores[outputs.labels.index(winner)] < scores.max():
                raise ModelError(
                    f"{self._client.name} has {brief(winner)} at place {scores.argmax()}, counting "
                    "from 0; give labels in the order of the model's id2label."
                )
        values = outputs.values
        if self._raw and values.shape[1] > 1 and values.min() > 0 and np.allclose(values.sum(1), 1):
            raise ModelError(
                f"{self._client.name} gave probabilities when asked for logits, as older versions "
                "of vLLM do; leave outputs out."
            )
