"""A model behind a URL: a client, the service that answers there, and a sender of batches."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import httpx

from chunkwise.errors import InputError, ModelError, check_choice
from chunkwise.models.base import Receive
from chunkwise.models.function import BATCH_SIZE, Function, FunctionModel
from chunkwise.models.http import shapes
from chunkwise.models.http.chat import Chat
from chunkwise.models.http.classifier import Classifier
from chunkwise.models.http.client import Client, parsed_url
from chunkwise.models.http.protocols import PROTOCOLS
from chunkwise.models.http.secrets import is_credential, read_headers
from chunkwise.models.http.sending import Sender, Service
from chunkwise.models.identity import code_of, digest
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import CountCalls, Outputs, check_same_labels, joined
from chunkwise.models.provenance import Provenance
from chunkwise.text.document import Document, ModelInput

_CONCURRENCY = 4
_CHAT = "openai"
_OF_ANY = ("labels", "protocol", "timeout", "request", "headers", "concurrency", "revision")
_OF_A_CHAT = ("prompt", "served_model", "max_tokens")
_OF_A_CLASSIFIER = ("outputs", "multi_label", "response", "tokenizer")


def endpoint_model(url: str, options: ModelOptions) -> "EndpointModel":
    protocol = options.protocol or (_CHAT if options.prompt is not None else None)
    if options.protocol is not None:
        check_choice("protocol", protocol, [*PROTOCOLS, _CHAT])
    if protocol == _CHAT:
        options.allow("a served language model", *_OF_ANY, *_OF_A_CHAT)
        if options.prompt is None:
            raise InputError(
                'The openai protocol needs a prompt and labels: prompt="Is this a complaint? '
                'Answer Yes or No. {text}", labels=["No", "Yes"] (--prompt, --labels).'
            )
    else:
        named = ["served_model"] * (protocol in ("vllm", "kserve"))
        kind = f"the {protocol} protocol" if protocol else "an endpoint with no protocol given"
        options.allow(kind, *_OF_ANY, *_OF_A_CLASSIFIER, *named)
    request = options.request
    if not (request is None or callable(request)):
        request = shapes.read_template(request)
    keys = [value for name, value in shapes.strings_in(request) if is_credential(name)]
    headers = {} if options.headers is None else read_headers(options.headers)
    routed = _routed(parsed_url(url), protocol, options.served_model)
    client = Client(routed, options.timeout, headers, keys)
    if protocol == _CHAT:
        model: EndpointModel = ChatModel(client, Chat(client, options, request), options)
    else:
        model = EndpointModel(client, Classifier(client, options, request), options)
    # Only a digest is recorded, since a key may be anywhere in a request.
    shape = [code_of(it) if callable(it) else it for it in (request, options.response)]
    if any(each is not None for each in shape):
        shown = digest(json.dumps(shapes.without_keys(shape), default=repr)).hex()
        model.info = replace(model.info, details=(*model.info.details, ("request", shown)))
    # A header or a query may choose the model, but a new key must not empty the cache.
    choosing = [
        it for it in (*routed.params.multi_items(), *headers.items()) if not is_credential(it[0])
    ]
    info = model.info
    origin = (info.name, info.revision, info.details, protocol, options.labels, sorted(choosing))
    model.provenance = Provenance(origin=origin, is_remote=True)
    return model


def _routed(url: httpx.URL, protocol: str | None, served_model: str | None) -> httpx.URL:
    """Complete a server's bare address with the protocol's own path."""
    path = url.path.rstrip("/")
    if protocol == _CHAT:
        root = path.removesuffix("/completions").removesuffix("/chat") if path else "/v1"
        return url.copy_with(path=f"{root}/chat/completions")
    if protocol == "kserve" and path.startswith("/v1/models/") and ":" not in path:
        return url.copy_with(path=f"{path}:predict")
    if protocol is None or not (route := PROTOCOLS[protocol].route) or path not in ("", "/v1"):
        return url
    if "{}" in route and served_model is None:
        raise InputError(f"Give served_model, or the whole URL: it ends in {route.format('NAME')}.")
    return url.copy_with(path=route.format(served_model))


class EndpointModel(FunctionModel):
    def __init__(self, client: Client, service: Service, options: ModelOptions) -> None:
        concurrency, batch_size = (
            options.concurrency or _CONCURRENCY,
            options.batch_size or BATCH_SIZE,
        )
        kind = options.kind("probabilities")
        function = Function(_refuse_rows, client.name, kind, options.labels, options)
        super().__init__(function, batch_size * concurrency)
        self.traits = replace(self.traits, is_remote=True)
        self._sender = Sender(service, concurrency, batch_size)
        served = [("served_model", options.served_model)] if options.served_model else []
        details = (*self.info.details, *served)
        self.info = replace(self.info, revision=options.revision, details=details)

    def predict(self, inputs: Sequence[ModelInput], tally: CountCalls) -> Outputs:
        batches: dict[int, Outputs] = {}
        self.send(inputs, tally, batches.__setitem__)
        for batch in batches.values():
            check_same_labels(batches[0], batch)
        in_order = (batch for _, batch in sorted(batches.items()))
        return joined([(batch, at) for batch in in_order for at in range(len(batch.values))])

    def send(self, inputs: Sequence[ModelInput], tally: CountCalls, receive: Receive) -> None:
        self._sender.send(inputs, tally, receive)


class ChatModel(EndpointModel):
    def __init__(self, client: Client, chat: Chat, options: ModelOptions) -> None:
        super().__init__(client, chat, options)
        self._chat = chat
        # Its scores move with whatever else the server has in its batch.
        self.traits = replace(self.traits, is_smooth=True, drift=0.25)
        window = [each for each in self.info.details if each[0] == "window"]
        details = (("endpoint", client.name), *chat.prompt.details, *window)
        self.info = replace(self.info, name=str(options.served_model), details=details)

    @property
    def samples_answers(self) -> bool:  # type: ignore[override]
        return self._chat.samples_labels

    def billed_tokens(self, document: Document) -> int:
        return self._chat.billed_tokens(document.input())

    def check_cap(self, tokens: int) -> None:
        if not self.cache:
            self._chat.spending.check(tokens)


def _refuse_rows(rows: Any) -> NoReturn:
    raise ModelError(
        "An endpoint is given texts; for a table, wrap it in a function of a DataFrame."
    )
