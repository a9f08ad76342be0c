"""A model behind a URL: choosing the service that answers there, and sending it batches."""

import json
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Protocol

import httpx

from chunkwise.errors import InputError, ModelError, check_choice
from chunkwise.models.base import Billed, Receive, Sampling, Streaming
from chunkwise.models.function import BATCH_SIZE, OpaqueModel
from chunkwise.models.http import protocols
from chunkwise.models.http.chat import Chat
from chunkwise.models.http.classifier import Classifier
from chunkwise.models.http.client import PERHAPS_TOO_LARGE, Client, Refusal, parsed_url
from chunkwise.models.http.secrets import is_credential, read_headers
from chunkwise.models.identity import code_of, digest
from chunkwise.models.masker import BatchCounter
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Outputs, check_same_labels, joined
from chunkwise.models.provenance import Provenance
from chunkwise.text.document import Document, ModelInput

_CONCURRENCY = 4
_CHAT = "openai"
_OF_ANY = ("labels", "protocol", "timeout", "request", "headers", "concurrency", "revision")
_OF_A_CHAT = ("prompt", "parse", "served_model", "max_tokens")
_OF_A_CLASSIFIER = ("outputs", "multi_label", "response", "tokenizer")
_REQUESTS_BEFORE_GROWING = 16
_OTHER_APIS = {
    "/messages": ("Anthropic's Messages API", "/v1"),
    "/responses": ("OpenAI's Responses API", "/v1"),
    "/completions": ("the API that completes plain text", "/v1"),
    "/completion": ("llama.cpp's own API", "/v1"),
    "/api/chat": ("Ollama's own API", "/v1"),
    "/api/generate": ("Ollama's own API", "/v1"),
    ":generateContent": ("Gemini's own API", "/v1beta/openai"),
}


class Service(Protocol):
    """What answers at a URL: a classifier, or a language model with its prompt."""

    largest_batch: int

    @property
    def is_settled(self) -> bool:
        """Whether it is known how the server must be asked. Until then, requests go one by one."""

    def check_input(self, document: Document) -> None:
        """Refuse an input that it cannot take, before any request."""

    def answer(self, batch: list[ModelInput], abandoned: Event) -> Outputs:
        """Ask about one batch. Once ``abandoned`` is set, no request is tried again."""


def endpoint_model(url: str, _: str | None, options: ModelOptions) -> "EndpointModel":
    is_prompted = options.prompt is not None or options.served_model is not None
    protocol = options.protocol or (_CHAT if is_prompted else None)
    if options.protocol is not None:
        check_choice("protocol", protocol, [*protocols.PROTOCOLS, _CHAT])
    if protocol == _CHAT:
        options.allow("a served language model", *_OF_ANY, *_OF_A_CHAT)
    else:
        named = ["served_model"] if protocol in ("vllm", "kserve") else []
        kind = f"the {protocol} protocol" if protocol else "an endpoint with no protocol given"
        options.allow(kind, *_OF_ANY, *_OF_A_CLASSIFIER, *named)
    request = options.request
    if not (request is None or callable(request)):
        request = protocols.read_template(request)
    keys = [value for name, value in protocols.strings_in(request) if is_credential(name)]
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
        shown = digest(json.dumps(protocols.without_keys(shape), default=repr)).hex()
        model.info = replace(model.info, details=(*model.info.details, ("request", shown)))
    # A header or a query may choose the model, but a new key must not empty the cache.
    choosing = [
        it for it in (*routed.params.multi_items(), *headers.items()) if not is_credential(it[0])
    ]
    info = model.info
    origin = (info.name, info.revision, info.details, protocol, options.labels, sorted(choosing))
    model.provenance = Provenance(origin=origin)
    return model


def _routed(url: httpx.URL, protocol: str | None, served_model: str | None) -> httpx.URL:
    """Complete a server's bare address with the protocol's own path."""
    path = url.path.rstrip("/")
    if protocol == _CHAT:
        return url.copy_with(path=_chat_path(path))
    if protocol == "kserve" and path.startswith("/v1/models/") and ":" not in path:
        return url.copy_with(path=f"{path}:predict")
    route = protocols.PROTOCOLS[protocol].route if protocol else ""
    if not route or path not in ("", "/v1"):
        return url
    if "{}" in route and served_model is None:
        raise InputError(
            f"Give `served_model=`, or the whole URL: it ends in {route.format('NAME')}."
        )
    return url.copy_with(path=route.format(served_model))


def _chat_path(path: str) -> str:
    """Take a chat's own path as it is, and complete a base URL's."""
    if path.endswith(("/chat/completions", "/invocations")):
        return path
    for ending, (name, base) in _OTHER_APIS.items():
        if path.endswith(ending):
            raise InputError(
                f"The URL ends in {ending}, which is {name}, and chunkwise speaks only OpenAI's "
                f"chat completions. Give the server's base URL for those, usually ending in {base}."
            )
    return f"{path.removesuffix('/chat') if path else '/v1'}/chat/completions"


class EndpointModel(OpaqueModel, Streaming):
    """A model behind a URL."""

    def __init__(self, client: Client, service: Service, options: ModelOptions) -> None:
        concurrency = options.concurrency or _CONCURRENCY
        batch_size = options.batch_size or BATCH_SIZE
        kind = options.kind("probabilities")
        super().__init__(client.name, kind, options, batch_size * concurrency)
        self.traits = replace(self.traits, is_remote=True)
        self._service, self._sender = service, Sender(service, concurrency, batch_size)
        served = [("served_model", options.served_model)] if options.served_model else []
        details = (*self.info.details, *served)
        self.info = replace(self.info, revision=options.revision, details=details)

    def check_input(self, document: Document) -> None:
        self._service.check_input(document)

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        batches: dict[int, Outputs] = {}
        self.send(inputs, counter, batches.__setitem__)
        for batch in batches.values():
            check_same_labels(batches[0], batch)
        in_order = (batch for _, batch in sorted(batches.items()))
        return joined([(batch, at) for batch in in_order for at in range(len(batch.values))])

    def send(self, inputs: Sequence[ModelInput], counter: BatchCounter, receive: Receive) -> None:
        self._sender.send(inputs, counter, receive)


class ChatModel(EndpointModel, Billed, Sampling):
    """A prompted language model behind a URL."""

    def __init__(self, client: Client, chat: Chat, options: ModelOptions) -> None:
        super().__init__(client, chat, options)
        self._chat = chat
        # Its scores move with whatever else the server has in its batch.
        self.traits = replace(self.traits, is_smooth=True, drift=0.25)
        window = [each for each in self.info.details if each[0] == "window"]
        details = (("endpoint", client.name), *chat.details, *window)
        self.info = replace(self.info, name=str(options.served_model), details=details)

    @property
    def samples_answers(self) -> bool:
        return self._chat.samples_answers

    def billed_tokens(self, document: Document) -> int:
        return self._chat.billed_tokens(document.input())

    def check_cap(self, tokens: int) -> None:
        if not self.cache:  # with a cache, nothing that is paid for is lost
            self._chat.spending.check(tokens)


class Sender:
    """Many inputs through one service: in batches of a size that it takes, a few at once."""

    def __init__(self, service: Service, concurrency: int, batch_size: int) -> None:
        self._service, self._concurrency, self._batch_size = service, concurrency, batch_size
        self._accepted = 0  # requests, since the batch size last changed

    def send(self, inputs: Sequence[ModelInput], counter: BatchCounter, receive: Receive) -> None:
        """Hand over each reply before the next request, so a kill loses only those in flight."""
        waiting, abandoned, size = deque([range(len(inputs))]), Event(), self._batch_size
        in_flight: dict[Future[Outputs], range] = {}

        def deliver(future: Future[Outputs]) -> None:
            places = in_flight.pop(future)
            if self._is_too_large(future.exception(), len(places)):
                waiting.appendleft(places)
            else:
                receive(places.start, future.result())
                counter.count(len(places))

        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                while waiting or in_flight:
                    most = self._concurrency if self._service.is_settled else 1
                    while waiting and len(in_flight) < most:
                        counter.before_batch()
                        places = self._next(waiting)
                        batch = [inputs[at] for at in places]
                        asking = partial(self._service.answer, batch, abandoned)
                        in_flight[pool.submit(copy_context().run, asking)] = places
                    for future in wait(in_flight, return_when=FIRST_COMPLETED).done:
                        deliver(future)
            except ModelError:
                self._batch_size = size  # smaller batches did not help, so size was not the trouble
                raise
            finally:
                abandoned.set()  # or Ctrl-C would have to sit out the others' retries
                for future in list(in_flight):  # they are paid for, whatever has gone wrong
                    if future.exception() is None:
                        deliver(future)

    def _next(self, waiting: deque[range]) -> range:
        places, size = waiting.popleft(), min(self._batch_size, self._service.largest_batch)
        if len(places) > size:
            waiting.appendleft(places[size:])
        return places[:size]

    def _is_too_large(self, failure: BaseException | None, inputs: int) -> bool:
        """Halve the batches after a refusal that their size may have caused, and let them grow."""
        if isinstance(failure, Refusal) and failure.status in PERHAPS_TOO_LARGE and inputs > 1:
            self._accepted, self._batch_size = 0, min(self._batch_size, inputs // 2)
            return True
        if failure is None:
            self._accepted += 1
        may_grow = self._batch_size < self._service.largest_batch
        if may_grow and self._accepted >= _REQUESTS_BEFORE_GROWING:
            self._accepted, self._batch_size = 0, 2 * self._batch_size
        return False
