"""A classifier behind a URL: finding its protocol, asking it, and reading its reply."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from threading import Event
from typing import Any

import numpy as np

from chunkwise.errors import InputError, ModelError, brief, counted, listed
from chunkwise.models.answers import read_answer
from chunkwise.models.function import BATCH_SIZE
from chunkwise.models.http import protocols, tensors
from chunkwise.models.http.client import STARTING, Client, Refusal
from chunkwise.models.http.protocols import PROTOCOLS, REFUSED_BY_TEI
from chunkwise.models.http.records import ONE, RequestTemplate, as_json
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import AnswerMetadata, Outputs, hard_labels, label_key, matching_label
from chunkwise.text.document import Document, ModelInput

_OWN = "own"  # the protocol that is nothing but the user's request and response
_V2 = "KServe V2"
_SHAPES: dict[type, str] = {tuple: "pairs", dict: "fields", list: "chats"}
_NEEDS_A_TABLE = "If using all scalar values"  # pandas' words, when it is given one record
_HALF_A_UNIT = 5e-5  # of the four decimals that KServe's Hugging Face server keeps
_ROUNDED = "a probability was rounded to nearly 0 or 1, and the intervals allow for that"
_FRACTION = re.compile(r"-?\d+\.0*[1-9].*|.*\de-\d+")
_FOR_SCORES = {
    "mlflow": 'log the model with pyfunc_predict_fn="predict_proba", or top_k=None for a pipeline',
    "kserve": "start Hugging Face's server with --return_probabilities or --return_raw_logits",
}


class _Unreadable(Exception):
    """The rows hold neither scores nor labels."""


class Classifier:
    """The service of a classifier, which finds its protocol on first contact if need be."""

    def __init__(self, client: Client, options: ModelOptions, request: Any) -> None:
        self._client, self._options = client, options
        self._wants_logits = options.outputs in ("logits", "scores")
        self._reader = _RowReader(client.name, options)
        self._batch_size = options.batch_size or BATCH_SIZE
        self._request: Callable[[Any], Any] | None = None
        self._response: Callable[[Any], Any] | None = None
        self._takes_one = False
        if callable(request):
            self._request = protocols.guarded("request", request, client.secrets.hidden)
        elif request is not None:
            self._request = RequestTemplate(request)
            self._takes_one = self._request.takes_one
        if callable(options.response):
            self._response = protocols.guarded("response", options.response, client.secrets.hidden)
        elif options.response is not None:
            self._response = protocols.read_path(options.response)
        self._protocols = {**PROTOCOLS, _V2: protocols.of_tensors(tensors.Signature())}
        self._protocol = options.protocol or (_OWN if self._request else None)
        self._metadata_path = None  # where a model of tensors says what it takes, until it has
        if options.protocol in (None, "kserve") and (v2 := tensors.PATH.fullmatch(client.url.path)):
            self._protocol, self._metadata_path = _V2, None if self._request else v2["model"]
        if self._response and not self._protocol:
            raise InputError("`response=` needs `request=` or `protocol=`, to say what is sent.")
        takes_batches = self._protocol and not (self._takes_one or self._metadata_path)
        self.largest_batch = self._batch_size if takes_batches else 1
        self.is_settled = bool(self._protocol and self._names_every_label(self._protocol))

    def check_input(self, document: Document) -> None:
        """Refuse an input that the request has no place for, by making one that is not sent."""
        given = as_json(document.input())
        if isinstance(self._request, RequestTemplate):
            self._request([given])
        if self._request:
            return
        protocol = self._protocols[self._protocol or "huggingface"]
        if isinstance(given, protocol.takes):
            protocol.request([given], self._wants_logits)
            return
        shape, own = _SHAPES[type(given)], f'`request=` with "{ONE}" where one input goes'
        if self._protocol != _V2 and not self._options.protocol:
            raise InputError(
                f"For {shape}, say how {self._client.name} takes them: give `protocol=`, or {own}."
            )
        raise InputError(
            f"The {self._protocol} protocol has no {shape}; give the input that the server gets in "
            f"production, or {own}."
        )

    def answer(self, batch: list[ModelInput], abandoned: Event) -> Outputs:
        try:
            if self._metadata_path:
                self._read_signature(self._metadata_path, abandoned)
            if self._protocol:
                outputs = self._outputs(self._protocol, batch, abandoned)
            else:
                outputs = self._first_contact(batch, abandoned)
        except Refusal as refusal:
            if self._protocol != "tei" and REFUSED_BY_TEI in refusal.text:
                # Smaller batches would pass, with their parameters ignored.
                raise ModelError(
                    f'{self._client.name} is Text Embeddings Inference; set `protocol="tei"`.'
                ) from None
            if self._protocol != "kserve" or self._request or _NEEDS_A_TABLE not in refusal.text:
                raise
            # KServe's servers for scikit-learn and boosters read each instance as a whole table.
            self._request = RequestTemplate({"instances": [protocols.EVERY]})
            outputs = self._outputs("kserve", batch, abandoned)
        self.is_settled = True
        return outputs

    def _read_signature(self, path: str, abandoned: Event) -> None:
        signature = tensors.Signature(self._page(path, abandoned))
        self._protocols[_V2], self._metadata_path = protocols.of_tensors(signature), None
        self.largest_batch = self._batch_size if signature.takes_batches else 1

    def _page(self, path: str, abandoned: Event) -> Any:
        """Return the JSON in which a server describes itself, or None if it has none there."""
        try:
            return json.loads(self._client.get(path, abandoned))
        except Refusal as refusal:
            if refusal.status in (429, *STARTING):
                raise
        except (ValueError, RecursionError):
            pass
        return None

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
        match info := self._page(f"{root}/info", abandoned):
            case {"model_type": {"embedding": _}}:
                raise ModelError(
                    f"{self._client.name} serves embeddings, not labels; give a classifier's URL."
                )
            case {"model_type": {"classifier": _} | {"reranker": _}}:
                if isinstance(most := info.get("max_client_batch_size"), int) and most > 0:
                    self._batch_size = min(self._batch_size, most)
                return True
        return False

    def _names_every_label(self, name: str) -> bool:
        return name != _OWN and self._protocols[name].names_every_label and not self._response

    def _outputs(self, name: str, batch: list[ModelInput], abandoned: Event) -> Outputs:
        client, names_every_label = self._client, self._names_every_label(name)
        body = client.post(self._request_for(name, batch), abandoned)
        try:
            reply = json.loads(body)
            rows = self._rows(name, reply, len(batch))
            # A message from further on would quote the rows, or a result name a label.
            if client.secrets.are_in(ascii(rows)):
                raise _Unreadable
            outputs = self._reader.read(rows, names_every_label)
        except (ValueError, RecursionError, TypeError, LookupError, _Unreadable):
            wanted = "a row of scores for each"
            if names_every_label:
                wanted = "a list of every label's {label, score} for each"
            raise ModelError(
                f"{client.name} answered {client.secrets.quoted(body)} for "
                f"{counted(len(batch), 'text')}; expected {wanted}. Check the URL and the "
                "protocol, or say with `response=` where the scores are."
            ) from None
        if name == "tei":
            self._check_tei(outputs)
        if name == "vllm" and not self._response:
            self._check_vllm(outputs, reply)
        return outputs

    def _request_for(self, name: str, batch: list[ModelInput]) -> Any:
        inputs = list(map(as_json, batch))
        if self._request:
            return self._request(inputs)
        request = self._protocols[name].request(inputs, self._wants_logits)
        model = self._options.served_model
        return request | {"model": model} if name == "vllm" and model else request

    def _rows(self, name: str, reply: Any, count: int) -> list[Any]:
        if self._response:
            rows = self._response(reply)
        else:
            rows = reply if name == _OWN else self._protocols[name].rows(reply, count)
        rows = rows.tolist() if hasattr(rows, "tolist") else rows
        is_list = isinstance(rows, list | tuple)
        if count == 1 and not (is_list and len(rows) == 1) and (self._takes_one or self._response):
            return [rows]  # a lone text's row may come bare
        if not is_list or len(rows) != count:
            raise _Unreadable
        return [row.tolist() if hasattr(row, "tolist") else row for row in rows]

    def _check_tei(self, outputs: Outputs) -> None:
        if self._options.multi_label and not self._wants_logits and len(outputs.labels) > 1:
            raise ModelError(
                f"{self._client.name} is Text Embeddings Inference, whose probabilities always "
                'compete; for a multi-label model, set `outputs="logits"`.'
            )

    def _check_vllm(self, outputs: Outputs, reply: Any) -> None:
        """Check the labels' order against the winner's name, and that logits are really logits."""
        for each in reply["data"]:
            scores, winner = np.array(each["probs"]), each.get("label")
            is_named = len(scores) > 1 and winner in outputs.labels
            if is_named and scores[outputs.labels.index(winner)] < scores.max():
                raise ModelError(
                    f"{self._client.name} has {brief(winner)} at place {scores.argmax()}, counting "
                    "from 0; give `labels=` in the order of the model's id2label."
                )
        values = outputs.values
        are_probabilities = values.min() > 0 and np.allclose(values.sum(1), 1)
        if self._wants_logits and values.shape[1] > 1 and are_probabilities:
            raise ModelError(
                f"{self._client.name} gave probabilities when asked for logits, as older versions "
                "of vLLM do; leave `outputs=` out."
            )


class _RowReader:
    """The reader of a server's rows, which never takes a winning class for a probability.

    The first reply settles whether the server gives scores or only labels.
    """

    def __init__(self, name: str, options: ModelOptions) -> None:
        self._name, self._options, self._kind = name, options, options.kind("probabilities")
        self._are_labels: bool | None = None if self._kind.endswith("probabilities") else False

    def read(self, rows: list[Any], names_every_label: bool) -> Outputs:
        rows = [self._unwrapped(row) for row in rows]
        winners = [self._winner(row, names_every_label) for row in rows]
        are_labels = None not in winners if self._are_labels is None else self._are_labels
        if not are_labels:
            if any(isinstance(winner, str | bool) for winner in winners):
                raise self._only_labels()
            outputs = self._scores(rows, names_every_label)
        elif None in winners:
            raise ModelError(
                f"{self._name} gave whole numbers, which were taken for classes, and then "
                "fractions. If it gives probabilities, say so with "
                '`outputs="probabilities"`.'
            )
        else:
            outputs = self._hard_labels(winners)
        self._are_labels = are_labels
        return outputs

    def _unwrapped(self, row: Any) -> Any:
        """Take a single value out of its list or record, in which a one-column table comes."""
        if isinstance(row, Mapping) and len(row) == 1:
            [(name, value)] = row.items()
            return row if _is_fraction(value) or name in (self._options.labels or ()) else value
        return row[0] if isinstance(row, list) and len(row) == 1 else row

    def _winner(self, row: Any, names_every_label: bool) -> str | float | None:
        """Return the label or class number, if that is all that a row holds."""
        if isinstance(row, Mapping) and (len(row) == 1 or {"label", "score"} <= row.keys()):
            is_the_only_label = names_every_label or len(self._options.labels or ()) == 1
            if is_the_only_label or self._kind == "scores":
                return None
            labels = self._options.labels
            if len(row) == 1 or (labels and 0 <= row["score"] < 1 / len(labels) - 0.01):
                raise ModelError(
                    f"{self._name} answered {brief(row)} for a text: one label's score, which may "
                    "be only the winner's. Have it return every label's; or, if it is always the "
                    "same label's, give that one name as `labels=`."
                )
            return str(row["label"])
        if isinstance(row, str | int) and not _is_fraction(row):
            return row
        if self._options.outputs or self._options.multi_label:
            return None
        if isinstance(row, list) and set(map(repr, row)) == {"0", "1"} and sum(row) == 1:
            return row.index(1)
        return row if isinstance(row, float) and row.is_integer() else None

    def _hard_labels(self, winners: list[Any]) -> Outputs:
        labels = self._options.labels or ()
        if len(labels) < 2 or self._options.outputs or self._options.multi_label:
            raise self._only_labels()
        return hard_labels([self._place(winner, labels) for winner in winners], labels)

    def _place(self, winner: str | float, labels: tuple[str, ...]) -> int:
        if (name := matching_label(str(winner), labels)) is not None:
            return labels.index(name)
        place = label_key(str(winner).removeprefix("LABEL_"))
        are_names = any(isinstance(label_key(label), str) for label in labels)
        if are_names and place in range(len(labels)):
            return int(place)
        raise ModelError(
            f"{self._name} answered {brief(winner)}, which is not among the labels "
            f"{listed(labels)}; name every label, in the order of their numbers from 0."
        )

    def _only_labels(self) -> ModelError:
        remedy = _FOR_SCORES.get(str(self._options.protocol), "have it return every label's")
        return ModelError(
            f"{self._name} answers with only the winning label or its number, which is no "
            f"probability. For scores, {remedy}. To explain its bare decisions, give every label "
            "in `labels=` and leave `outputs=` out; if the numbers are no classes, set `outputs=`."
        )

    def _scores(self, rows: list[Any], names_every_label: bool) -> Outputs:
        try:
            given = read_answer(rows, len(rows), "scores", None)
        except ModelError:
            raise _Unreadable from None
        labels = self._options.labels
        outputs = read_answer(self._renamed(given) or rows, len(rows), self._kind, labels)
        is_stated = self._options.outputs or self._options.multi_label or names_every_label
        if len(outputs.labels) > 1 and not (is_stated or outputs.exclusive):
            raise ModelError(
                f"The numbers from {self._name} do not add up to 1, so they may be only its top "
                "labels, or not probabilities. Have it return every label's; or set `outputs=`, "
                "or `multi_label=True` if the labels stand alone."
            )
        is_from_hugging_face = self._options.protocol == "kserve" and isinstance(rows[0], Mapping)
        if is_from_hugging_face and outputs.kind == "probabilities":
            return _with_rounding(outputs)
        return outputs

    def _renamed(self, scores: Outputs) -> list[Any] | None:
        """Put the user's labels in place of LABEL_0 or 0, as a model saved without names says."""
        labels, names = self._options.labels, set(scores.labels)
        if labels is None or set(labels) == names:
            return None
        if scores.values.shape[1] == 1 and len(labels) > 1:
            return None
        for start in ("LABEL_", ""):
            if names == set(unnamed := [f"{start}{at}" for at in range(len(names))]):
                if len(labels) != len(unnamed):
                    raise ModelError(
                        f"{self._name} answered with {listed(unnamed)}, but `labels=` has "
                        f"{counted(len(labels), 'name')}; give one for each, in that order."
                    )
                ordered = scores.values[:, [scores.labels.index(each) for each in unnamed]]
                return [dict(zip(labels, row, strict=True)) for row in ordered]
        return None


def _is_fraction(value: object) -> bool:
    return isinstance(value, float | str) and bool(_FRACTION.fullmatch(str(value)))


def _with_rounding(outputs: Outputs) -> Outputs:
    """Treat probabilities rounded to about 0 as bounds, or their log-odds would jump."""
    values, metadata = outputs.values.copy(), []
    for row in values:
        if (np.round(row, 4) != row).any() or row.min() >= 100 * _HALF_A_UNIT:
            metadata.append(AnswerMetadata())
            continue
        ends = np.clip([row - _HALF_A_UNIT, row + _HALF_A_UNIT], 1e-9, 1 - 1e-9)
        low, high = np.log(ends / (1 - ends)).tolist()
        metadata.append(AnswerMetadata(low=tuple(low), high=tuple(high), remarks=(_ROUNDED,)))
        row[:] = np.clip(row, _HALF_A_UNIT, 1 - _HALF_A_UNIT)
    return replace(outputs, values=values, metadata=tuple(metadata))
