"""A prompted language model behind OpenAI's chat protocol, which most servers speak."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from threading import Condition, Event, Lock
from typing import Any, Protocol

from chunkwise.errors import InputError, ModelError, Stopped
from chunkwise.models.http.chat_reading import Reader
from chunkwise.models.http.chat_reply import Reply, status_inside
from chunkwise.models.http.chat_request import OBJECTIONS, TOKENS_TO_THINK, Messages, RequestFields
from chunkwise.models.http.client import BYTES_A_TOKEN, Client, Refusal
from chunkwise.models.http.special_tokens import SpecialTokens
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import AnswerMetadata, Outputs
from chunkwise.models.prompt import Prompt
from chunkwise.models.ratings import expected_rating
from chunkwise.models.verdicts import VerdictFinder
from chunkwise.text.document import Document, ModelInput

_TEMPLATE_TOKENS = 40  # about as many tokens as a chat template adds
_TOKENS_A_TURN = 8  # and for each further message
_TOKENS_TO_REASON = 1024
_SMALLEST_CONTEXT = 120  # tokens
_PADDING = "Please read what follows with care, and then answer it.\n"
_FOR_AN_EMPTY_MESSAGE = "…"
_FILLED_IN = f"the server refused an empty message, so “{_FOR_AN_EMPTY_MESSAGE}” stood in for it"


class _Ask(Protocol):
    def __call__(self, messages: Messages, room: int = 0) -> Reply:
        """Send messages, with at least ``room`` tokens for the answer."""


class Chat:
    """The service of a prompted language model. It is asked about one input a request."""

    largest_batch = 1

    def __init__(self, client: Client, options: ModelOptions, request: Any) -> None:
        self.prompt = Prompt.of(options.prompt, options.labels)
        if options.served_model is None:
            raise InputError(
                "Give `served_model=`, the model's name on its server. llama.cpp takes any name."
            )
        finder = VerdictFinder(self.prompt, options.parse)
        self.details = (*self.prompt.details, *finder.details)
        self._client, self._model = client, options.served_model
        self._fields, self._special = RequestFields(self.prompt, request), SpecialTokens()
        self._reader = Reader(client, self.prompt, finder, reads_whole=options.parse is not None)
        self._settling = Lock()  # several documents may be asking their first question
        self.spending = _Spending(options.max_tokens)
        self._has_thought = False
        self._template_tokens = _TEMPLATE_TOKENS
        self._most_hidden_tokens = 0  # that one reply has cost beyond the limit on its length
        self._uncut_bytes = self._uncut_tokens = 0  # the most that it is known to read whole

    @property
    def is_settled(self) -> bool:
        return self._reader.is_settled

    @property
    def samples_answers(self) -> bool:
        """Whether an answer rests on tokens that the server may not choose the same way twice.

        Reasoning is such even at temperature 0: one near tie, which the rest of the server's batch
        decides, sends it another way.
        """
        reader, is_drawn = self._reader, self._fields.may_sample or self._has_thought
        return self.is_settled and (reader.has_reasoned or (is_drawn and not reader.has_logprobs))

    def check_input(self, document: Document) -> None:
        self.prompt.check(document)

    def billed_tokens(self, item: ModelInput) -> int:
        return self._estimated_tokens(self.prompt.messages(item), self._room)

    def answer(self, batch: list[ModelInput], abandoned: Event) -> Outputs:
        [item] = batch
        replies: list[Reply] = []  # every request that this answer takes, all of which are billed
        ask = partial(self._ask, replies=replies, abandoned=abandoned)
        with nullcontext() if self.is_settled else self._settling:
            messages, remarks = self._messages(item, ask)
            try:
                reply = ask(messages, self._room)
            except Refusal as refusal:
                # Anthropic and Gemini refuse an empty message, and hiding all its text makes one.
                filled = _without_empty(messages)
                if refusal.status not in OBJECTIONS or filled == messages:
                    raise
                messages, remarks = filled, [*remarks, _FILLED_IN]
                reply = ask(messages, self._room)
            self._check_read_whole(messages, reply, ask)
            reply = self._with_its_verdict(messages, reply, ask)
            outputs = self._reader.outputs(reply, self._fields.wants_logprobs)
        [meta] = outputs.metadata or [AnswerMetadata()]
        spent = [each.billed_tokens for each in replies if each.billed_tokens is not None]
        meta = replace(
            meta,
            tokens=sum(spent) if spent else None,
            remarks=(*meta.remarks, *remarks),
            source=self._client.secrets.hidden(reply.model) if reply.model else None,
        )
        return expected_rating(replace(outputs, metadata=(meta,)), self.prompt.labels)

    @property
    def _room(self) -> int:
        return _TOKENS_TO_REASON if self._reader.reads_whole else 0

    def _messages(self, item: ModelInput, ask: _Ask) -> tuple[Messages, list[str]]:
        turns = self.prompt.template.turns(item)
        messages, remarks = self._special.escaped(turns, lambda it: ask(_alone(it)).prompt_tokens)
        if self.prompt.template.begins_answer:
            # A word's token begins with its space, so after a lone space no label would follow.
            messages[-1]["content"] = messages[-1]["content"].rstrip(" ")
        return messages, remarks

    def _with_its_verdict(self, messages: Messages, reply: Reply, ask: _Ask) -> Reply:
        """Ask again, with more room, while the answer is cut off before its verdict."""
        tried = self._room
        for room in (_TOKENS_TO_REASON, TOKENS_TO_THINK):
            is_more = self._fields.answer_limit(room) > self._fields.answer_limit(tried)
            if is_more and self._reader.needs_room(reply, is_first_try=not tried):
                try:
                    reply, tried = ask(messages, room), room
                except Refusal as refusal:
                    if refusal.status not in OBJECTIONS:
                        raise
                    break  # the model's context has no such room
        return reply

    def _ask(
        self, messages: Messages, room: int = 0, *, replies: list[Reply], abandoned: Event
    ) -> Reply:
        """Send messages. Until the server has answered once, change any field that it refuses."""
        while True:
            try:
                reply = self._post(messages, room, abandoned)
            except Refusal as refusal:
                if filtered := Reply.of_filter(refusal):
                    return filtered
                if self.is_settled or not self._fields.adapt_to(refusal):
                    raise
                continue
            replies.append(reply)
            if not self.is_settled and reply.is_from_llama_cpp and self._fields.list_more(room):
                continue
            # The model's thoughts took the place of its answer, or of the answer's probabilities.
            is_silenced = reply.has_thought and (reply.steps or not reply.has_ended)
            if self.is_settled or not (is_silenced and self._fields.get_past_thinking(room > 0)):
                self._has_thought |= reply.has_thought or reply.has_thought_unseen
                return reply

    def _post(self, messages: Messages, room: int, abandoned: Event) -> Reply:
        request = self._fields.request(self._model, messages, room)
        size = _size(request["messages"])
        most_read = size + self._template_tokens + _TOKENS_A_TURN * (len(request["messages"]) - 1)
        # No token is shorter than a byte. Thoughts that the limit does not bound may be of any
        # length, so they get the room of a model that is allowed to think, or more.
        limit = self._fields.answer_limit(room)
        hidden_tokens = 0
        if self._most_hidden_tokens:
            hidden_tokens = max(TOKENS_TO_THINK, 2 * self._most_hidden_tokens)
        with self.spending.reserving(most_read + limit + hidden_tokens):
            reply = self._reply(self._client.post(request, abandoned, status_inside))
            self.spending.add(reply.billed_tokens or self._estimated_tokens(messages, room))
            written = (reply.billed_tokens or 0) - (reply.prompt_tokens or most_read)
            self._most_hidden_tokens = max(self._most_hidden_tokens, written - limit)
        self._template_tokens = max(self._template_tokens, (reply.prompt_tokens or 0) - size)
        if self.prompt.template.begins_answer:  # llama.cpp repeats the beginning that it was given
            return replace(reply, text=reply.text.removeprefix(messages[-1]["content"]))
        return reply

    def _estimated_tokens(self, messages: Messages, room: int) -> int:
        sent = self._fields.request(self._model, messages, room)["messages"]
        around = self._template_tokens + _TOKENS_A_TURN * (len(sent) - 1)
        written = self._fields.answer_limit(room) + self._most_hidden_tokens
        return _size(sent) // BYTES_A_TOKEN + around + written

    def _reply(self, body: str) -> Reply:
        try:
            return Reply.of(body)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise ModelError(
                f"{self._client.name} answered {self._client.secrets.quoted(body)}; expected a "
                "chat completion. Check the URL and the protocol."
            ) from None

    def _check_read_whole(self, messages: Messages, reply: Reply, ask: _Ask) -> None:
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
        has_not_grown = (ask(padded).prompt_tokens or read + 1) <= read
        # Asking about the padding alone rules out a server that always reports the same count.
        if has_not_grown and ask(_alone(_PADDING)).prompt_tokens != read:
            raise ModelError(
                f"{self._client.name} read only {read:,} tokens of the prompt, and dropped the "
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
