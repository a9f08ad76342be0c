"""Asking a language model behind OpenAI's chat protocol, whatever is then read from its replies."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from threading import Condition, Event, Lock
from typing import Any

from chunkwise.errors import InputError, ModelError, Stopped
from chunkwise.models.http.chat_reply import Reply, status_inside
from chunkwise.models.http.chat_request import OBJECTIONS, TOKENS_TO_THINK, Messages, RequestFields
from chunkwise.models.http.client import BYTES_A_TOKEN, Client, Refusal
from chunkwise.models.http.special_tokens import SpecialTokens
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import AnswerMetadata
from chunkwise.models.template import Template, Turn
from chunkwise.text.document import Document, ModelInput

_TEMPLATE_TOKENS = 40  # about as many tokens as a chat template adds
_TOKENS_A_TURN = 8  # and for each further message
_SMALLEST_CONTEXT = 120  # tokens
_PADDING = "Please read what follows with care, and then answer it.\n"
_FOR_AN_EMPTY_MESSAGE = "…"
_FILLED_IN = f"the server refused an empty message, so “{_FOR_AN_EMPTY_MESSAGE}” stood in for it"


@dataclass
class Exchange:
    """The requests that one input takes. Once ``abandoned`` is set, none is tried again."""

    abandoned: Event = field(default_factory=Event)
    billed: list[int] = field(default_factory=list)  # each reply's tokens, if it says
    remarks: list[str] = field(default_factory=list)

    @property
    def tokens(self) -> int | None:
        return sum(self.billed) if self.billed else None


class Conversation(ABC):
    """A chat server and a prompt for it. It is asked about one input a request.

    ``room`` is the fewest tokens that a request allows for the answer.
    """

    largest_batch = 1

    def __init__(
        self, client: Client, options: ModelOptions, template: Template, fields: RequestFields
    ) -> None:
        if options.served_model is None:
            raise InputError(
                "Give `served_model=`, the model's name on its server. llama.cpp takes any name."
            )
        self.client, self.model, self.template = client, options.served_model, template
        self.fields, self._special = fields, SpecialTokens()
        self._settling = Lock()  # several documents may be asking their first question
        self.spending = _Spending(options.max_tokens)
        self.has_thought = False
        self._template_tokens = _TEMPLATE_TOKENS
        self._most_hidden_tokens = 0  # that one reply has cost beyond the limit on its length
        self._uncut_bytes = self._uncut_tokens = 0  # the most that it is known to read whole

    @property
    @abstractmethod
    def is_settled(self) -> bool:
        """Whether it is known how the server must be asked."""

    def check_input(self, document: Document) -> None:
        self.template.check(document.input())

    def messages(self, item: ModelInput, exchange: Exchange) -> Messages:
        messages = self.escaped(self.template.turns(item), exchange)
        if self.template.begins_answer:
            # A word's token begins with its space, so after a lone space no word would follow.
            messages[-1]["content"] = messages[-1]["content"].rstrip(" ")
        return messages

    def escaped(self, turns: Sequence[Turn], exchange: Exchange) -> Messages:
        messages, remarks = self._special.escaped(
            turns, lambda text: self._ask(_alone(text), exchange).prompt_tokens
        )
        exchange.remarks += remarks
        return messages

    def metadata(
        self, exchange: Exchange, model: str | None, meta: AnswerMetadata
    ) -> AnswerMetadata:
        """Add what an answer cost, what was odd about it, and the model that the server named."""
        source = self.client.secrets.hidden(model) if model else None
        remarks = (*meta.remarks, *exchange.remarks)
        return replace(meta, tokens=exchange.tokens, remarks=remarks, source=source)

    def estimated_tokens(self, item: ModelInput, room: int) -> int:
        return self._estimated_tokens([turn.message for turn in self.template.turns(item)], room)

    def most_read(self, sent: Messages) -> int:
        """No token is shorter than a byte."""
        return _size(sent) + self._template_tokens + _TOKENS_A_TURN * (len(sent) - 1)

    def _alone_until_settled(self) -> AbstractContextManager[object]:
        return nullcontext() if self.is_settled else self._settling

    def _reply_to(self, item: ModelInput, exchange: Exchange, room: int) -> tuple[Messages, Reply]:
        """Return what was sent for an input, and the reply, once it is known to be read whole."""
        messages = self.messages(item, exchange)
        try:
            reply = self._ask(messages, exchange, room)
        except Refusal as refusal:
            # Anthropic and Gemini refuse an empty message, and hiding all its text makes one.
            filled = _without_empty(messages)
            if refusal.status not in OBJECTIONS or filled == messages:
                raise
            exchange.remarks.append(_FILLED_IN)
            messages, reply = filled, self._ask(filled, exchange, room)
        self._check_read_whole(messages, reply, exchange)
        return messages, reply

    def _asks_otherwise(self, reply: Reply, room: int) -> bool:
        """Change the request's fields if an early reply shows the need, and say whether it did."""
        return False

    def _ask(self, messages: Messages, exchange: Exchange, room: int = 0) -> Reply:
        """Send messages. Until the server has answered once, change any field that it refuses."""
        while True:
            try:
                reply = self._post(messages, room, exchange.abandoned)
            except Refusal as refusal:
                if filtered := Reply.of_filter(refusal):
                    return filtered
                if self.is_settled or not self.fields.adapt_to(refusal):
                    raise
                continue
            if reply.billed_tokens is not None:
                exchange.billed.append(reply.billed_tokens)
            if self.is_settled or not self._asks_otherwise(reply, room):
                self.has_thought |= reply.has_thought or reply.has_thought_unseen
                return reply

    def _post(self, messages: Messages, room: int, abandoned: Event) -> Reply:
        request = self.fields.request(self.model, messages, room)
        size, most_read = _size(request["messages"]), self.most_read(request["messages"])
        # Thoughts that the limit does not bound may be of any length, so they get the room of a
        # model that is allowed to think, or more.
        limit = self.fields.answer_limit(room)
        hidden_tokens = 0
        if self._most_hidden_tokens:
            hidden_tokens = max(TOKENS_TO_THINK, 2 * self._most_hidden_tokens)
        with self.spending.reserving(most_read + limit + hidden_tokens):
            reply = self._reply(self.client.post(request, abandoned, status_inside))
            self.spending.add(reply.billed_tokens or self._estimated_tokens(messages, room))
            written = (reply.billed_tokens or 0) - (reply.prompt_tokens or most_read)
            self._most_hidden_tokens = max(self._most_hidden_tokens, written - limit)
        self._template_tokens = max(self._template_tokens, (reply.prompt_tokens or 0) - size)
        if self.template.begins_answer:  # llama.cpp repeats the beginning that it was given
            return replace(reply, text=reply.text.removeprefix(messages[-1]["content"]))
        return reply

    def _estimated_tokens(self, messages: Messages, room: int) -> int:
        sent = self.fields.request(self.model, messages, room)["messages"]
        around = self._template_tokens + _TOKENS_A_TURN * (len(sent) - 1)
        written = self.fields.answer_limit(room) + self._most_hidden_tokens
        return _size(sent) // BYTES_A_TOKEN + around + written

    def _reply(self, body: str) -> Reply:
        try:
            return Reply.of(body)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise ModelError(
                f"{self.client.name} answered {self.client.secrets.quoted(body)}; expected a "
                "chat completion. Check the URL and the protocol."
            ) from None

    def _check_read_whole(self, messages: Messages, reply: Reply, exchange: Exchange) -> None:
        """Refuse if the server has silently cut the prompt, as Ollama does.

        It shows in the count of tokens: a padded prompt then has no more than the plain one. Ollama
        first drops a chat's oldest turns, but not its system prompt, so the oldest turn is padded.
        """
        size, read = _size(messages), reply.prompt_tokens or 0
        words = sum(len(each["content"].split()) for each in messages)
        is_suspect = reply.is_from_ollama or read < 0.9 * words
        is_known = size <= self._uncut_bytes and read <= self._uncut_tokens
        # What is left of a chat that has lost its turns may be short.
        is_short = max(read, words) < _SMALLEST_CONTEXT or not read
        if is_short or is_known or not is_suspect:
            return
        oldest = next((each for each in messages if each["role"] != "system"), messages[0])
        padded = [
            each | {"content": _PADDING + each["content"]} if each is oldest else each
            for each in messages
        ]
        has_not_grown = (self._ask(padded, exchange).prompt_tokens or read + 1) <= read
        # Asking about the padding alone rules out a server that always reports the same count.
        if has_not_grown and self._ask(_alone(_PADDING), exchange).prompt_tokens != read:
            raise ModelError(
                f"{self.client.name} read only {read:,} tokens of the prompt, and dropped the "
                "rest unseen. Raise its context (OLLAMA_CONTEXT_LENGTH for Ollama), or give a "
                "`window=` in words."
            )
        self._uncut_bytes = max(self._uncut_bytes, size)
        self._uncut_tokens = max(self._uncut_tokens, read)


def _alone(text: str) -> Messages:
    return [{"role": "user", "content": text}]


def _size(messages: list[Any]) -> int:
    return sum(
        len(str(it).encode()) for each in messages for key, it in each.items() if key != "role"
    )


def _without_empty(messages: Messages) -> Messages:
    stand_in = {"content": _FOR_AN_EMPTY_MESSAGE}
    return [each if each["content"].strip() else each | stand_in for each in messages]


class _Spending:
    """The tokens that a served model has cost, and the cap on them."""

    def __init__(self, cap: int | None) -> None:
        self._cap, self._changed = cap, Condition()
        self._spent = self._reserved = 0

    def check(self, tokens: int) -> None:
        if not self._has_room(tokens):
            raise Stopped(
                f"Stopped after {self._spent:,} tokens, since going on might pass `max_tokens=`, "
                f"the cap of {self._cap:,} on all calls together. Raise it to go on; with a cache, "
                "no answer is paid for twice."
            )

    @contextmanager
    def reserving(self, most: int) -> Iterator[None]:
        """Set aside the most that a request can cost, so that those in flight cannot overdraw."""
        with self._changed:
            self._changed.wait_for(lambda: self._has_room(most) or not self._reserved)
            self.check(most)
            self._reserved += most
        try:
            yield
        finally:
            with self._changed:
                self._reserved -= most
                self._changed.notify_all()

    def add(self, tokens: int) -> None:
        with self._changed:
            self._spent += tokens

    def _has_room(self, tokens: int) -> bool:
        return self._cap is None or self._spent + self._reserved + tokens <= self._cap
