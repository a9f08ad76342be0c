"""A model behind a URL: choosing the service that answers there."""

import json
from dataclasses import replace

import httpx

from chunkwise.errors import InputError, check_choice
from chunkwise.models.base import Billed, Sampling, TextModel
from chunkwise.models.function import BATCH_SIZE, OpaqueModel
from chunkwise.models.http import protocols
from chunkwise.models.http.chat import Chat
from chunkwise.models.http.classifier import Classifier
from chunkwise.models.http.client import Client, parsed_url
from chunkwise.models.http.secrets import is_credential, read_headers
from chunkwise.models.http.sender import CONCURRENCY, Sender, Served
from chunkwise.models.http.writing import WritingModel
from chunkwise.models.identity import code_of, digest
from chunkwise.models.options import ModelOptions
from chunkwise.models.provenance import Provenance
from chunkwise.text.document import Document

_CHAT = "openai"
_OF_ANY = ("labels", "protocol", "timeout", "request", "headers", "concurrency", "revision")
_OF_A_CHAT = ("prompt", "parse", "served_model", "max_tokens")
_OF_A_WRITER = ("outputs", "answer_tokens", "measure", "still_made")
_OF_A_CLASSIFIER = ("outputs", "multi_label", "response", "tokenizer")
_OTHER_APIS = {
    "/messages": ("Anthropic's Messages API", "/v1"),
    "/responses": ("OpenAI's Responses API", "/v1"),
    "/completions": ("the API that completes plain text", "/v1"),
    "/completion": ("llama.cpp's own API", "/v1"),
    "/api/chat": ("Ollama's own API", "/v1"),
    "/api/generate": ("Ollama's own API", "/v1"),
    ":generateContent": ("Gemini's own API", "/v1beta/openai"),
}


def endpoint_model(url: str, _: str | None, options: ModelOptions) -> TextModel:
    is_prompted = options.prompt is not None or options.served_model or options.writes_answers
    protocol = options.protocol or (_CHAT if is_prompted else None)
    if options.protocol is not None:
        check_choice("protocol", protocol, [*protocols.PROTOCOLS, _CHAT])
    writes = options.outputs == "answers" or (protocol == _CHAT and options.labels is None)
    if writes:
        _check_it_may_write(protocol, options)
    elif protocol == _CHAT:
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
    if writes:
        model: TextModel = WritingModel(client, options, request)
    elif protocol == _CHAT:
        model = ChatModel(client, Chat(client, options, request), options)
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


def _check_it_may_write(protocol: str | None, options: ModelOptions) -> None:
    if protocol != _CHAT:
        raise InputError(
            f"The {protocol} protocol is a classifier's, and writes no answers; leave `protocol=` "
            "out for a chat server, or wrap the endpoint in a function."
        )
    if options.outputs not in (None, "answers"):
        raise InputError(
            "A served language model with no `labels=` writes answers; leave `outputs=` out, or "
            "give a classifier's `protocol=`."
        )
    taken = (it for it in (*_OF_ANY, *_OF_A_CHAT, *_OF_A_WRITER) if it not in ("labels", "parse"))
    options.allow("a served model that writes its own answer", *taken)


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


class EndpointModel(Served, OpaqueModel):
    """A model behind a URL."""

    def __init__(self, client: Client, service: Classifier | Chat, options: ModelOptions) -> None:
        concurrency = options.concurrency or CONCURRENCY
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
