"""A prompted language model behind OpenAI's chat protocol: OpenAI, vLLM, llama.cpp or Ollama."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import log
from threading import Condition, Event, Lock
from typing import Any

import numpy as np

from chunkwise.errors import InputError, ModelError, Stopped, listed
from chunkwise.models.http.client import BYTES_A_TOKEN, Client, Refusal
from chunkwise.models.http.logprobs import Step, are_all_certain, read_steps, steps_in
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import PROBABILITY_FLOOR, AnswerMetadata, Kind, Outputs, hard_labels
from chunkwise.models.prompt import Prompt
from chunkwise.text.document import ModelInput

_TEMPLATE_TOKENS = 40  # about as many tokens as a chat template adds
_SMALLEST_CONTEXT = 120  # tokens
_PADDING = "Please read what follows with care, and then answer it.\n"
_NO_LABEL = "the model gave none of the labels. The intervals allow for any"

_TOP_LOGPROBS = 20  # the most that OpenAI, vLLM and Ollama list
_FEWER_TOP_LOGPROBS = 5  # the most that TGI lists
_SHORTEST_ANSWER, _LONGEST_ANSWER = 5, 64  # tokens
_TOKENS_TO_THINK = 4096
_OBJECTIONS = (400, 403, 422)  # the statuses with which servers refuse a field

_MAY_BE_SPECIAL = re.compile(
    r"<[|｜][^<>\s]{1,40}>|<[^<>\s]{1,40}[|｜]>"
    r"|</?(?:s|unk|pad|bos|eos|mask|sop|think|[a-z]+[_:][a-z_:0-9]{1,30})>"
    r"|\[/?(?:INST|THINK|gMASK|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]{1,10})\]"
)
_COPIES = 8  # of a string, sent to count its tokens
_MOST_TRIED = 16  # strings; any further ones are escaped without asking the server
_TOKEN_ESCAPED = (
    "the text spelt a special token of the model's, which was sent with a zero-width space in it "
    "so that it stayed text"
)
_TOKEN_UNCHECKED = (
    "the text held what may be a special token of the model's. It was sent as it is, and the "
    "server does not show how it was read"
)
# From a text to the number of tokens that the server reads for it, if it says.
_CountTokens = Callable[[str], int | None]


@dataclass(frozen=True)
class _Reply:
    """The parts of a chat completion that we use."""

    text: str
    steps: list[Step]
    has_ended: bool
    has_thought: bool
    prompt_tokens: int | None
    billed_tokens: int | None  # in all, with any hidden thoughts
    model: str | None
    is_from_ollama: bool


class Chat:
    """The service of a prompted language model. It is asked about one text a request."""

    largest_batch = 1
    is_settled = False

    def __init__(self, client: Client, options: ModelOptions, request: Any) -> None:
        self.prompt = Prompt.of(options.prompt, options.labels)
        if options.served_model is None:
            raise InputError(
                "Give `served_model=`, the model's name on its server. llama.cpp takes any name."
            )
        self._client, self._model = client, options.served_model
        self._fields, self._special = _RequestFields(self.prompt.labels, request), _SpecialTokens()
        self.spending = _Spending(options.max_tokens)
        self._has_logprobs = self._has_thought = False
        self._template_tokens = _TEMPLATE_TOKENS
        self._most_hidden_tokens = 0  # that one reply has cost beyond the limit on its length
        self._uncut_bytes = self._uncut_tokens = 0  # the most that it is known to read whole

    @property
    def samples_answers(self) -> bool:
        """Whether it gives hard labels, and is not known to give the likeliest one each time."""
        is_drawn = self._fields.may_sample or self._has_thought
        return self.is_settled and not self._has_logprobs and is_drawn

    def billed_tokens(self, item: ModelInput) -> int:
        return self._estimated_tokens(self.prompt.fill(item))

    def answer(self, batch: list[ModelInput], abandoned: Event) -> Outputs:
        [item] = batch
        replies: list[_Reply] = []  # every request that this answer takes, all of which are billed
        ask = partial(self._ask, replies=replies, abandoned=abandoned)
        remarks: tuple[str, ...] = ()
        if isinstance(item, str):
            item, remarks = self._special.escaped(
                item, lambda it: ask(self.prompt.fill(it)).prompt_tokens
            )
        message = self.prompt.fill(item)
        reply = ask(message)
        self._check_read_whole(message, reply, ask)
        outputs = self._outputs(reply)
        [meta] = outputs.metadata or [AnswerMetadata()]
        spent = [each.billed_tokens for each in replies if each.billed_tokens is not None]
        meta = replace(
            meta,
            tokens=sum(spent) if spent else None,
            remarks=meta.remarks + remarks,
            source=self._client.secrets.hidden(reply.model) if reply.model else None,
        )
        return replace(outputs, metadata=(meta,))

    def _ask(self, message: str, replies: list[_Reply], abandoned: Event) -> _Reply:
        """Send a message. Until the server has answered once, change any field that it refuses."""
        while True:
            try:
                reply = self._post(message, abandoned)
            except Refusal as refusal:
                if self.is_settled or not self._fields.adapt_to(refusal):
                    raise
                continue
            replies.append(reply)
            # The model's thoughts took the place of its answer, or of the answer's probabilities.
            is_silenced = reply.has_thought and (reply.steps or not reply.has_ended)
            if self.is_settled or not (is_silenced and self._fields.get_past_thinking()):
                self._has_thought |= reply.has_thought or self._most_hidden_tokens > 0
                return reply

    def _post(self, message: str, abandoned: Event) -> _Reply:
        request = self._fields.request(self._model, message)
        size = sum(len(str(each["content"]).encode()) for each in request["messages"])
        # No token is shorter than a byte. Thoughts that the limit does not bound may be of any
        # length, so they get the room of a model that is allowed to think, or more.
        limit = self._fields.answer_limit
        hidden_tokens = 0
        if self._most_hidden_tokens:
            hidden_tokens = max(_TOKENS_TO_THINK, 2 * self._most_hidden_tokens)
        with self.spending.reserving(size + self._template_tokens + limit + hidden_tokens):
            reply = self._reply(self._client.post(request, abandoned))
            self.spending.add(reply.billed_tokens or self._estimated_tokens(message))
            read = reply.prompt_tokens or size + self._template_tokens
            written = (reply.billed_tokens or 0) - read
            self._most_hidden_tokens = max(self._most_hidden_tokens, written - limit)
        self._template_tokens = max(self._template_tokens, (reply.prompt_tokens or 0) - size)
        return reply

    def _estimated_tokens(self, message: str) -> int:
        written = self._fields.answer_limit + self._most_hidden_tokens
        return len(message.encode()) // BYTES_A_TOKEN + self._template_tokens + written

    def _reply(self, body: str) -> _Reply:
        try:
            reply = json.loads(body)
            choice, usage = reply["choices"][0], reply.get("usage") or {}
            message, read = choice["message"], usage.get("prompt_tokens")
            # Gemini counts its thoughts only in the total.
            in_parts = int(read) + int(usage.get("completion_tokens") or 0) if read else 0
            text = message.get("content") or ""
            thoughts = message.get("reasoning_content") or message.get("reasoning")
            return _Reply(
                text=re.sub(r"(?s)^\s*<think>.*?(</think>|$)", "", text),
                steps=steps_in((choice.get("logprobs") or {}).get("content") or []),
                has_ended=choice.get("finish_reason") == "stop",
                has_thought=bool(thoughts or text.lstrip().startswith("<think>")),
                prompt_tokens=int(read) if read else None,
                billed_tokens=max(in_parts, int(usage.get("total_tokens") or 0)) or None,
                model=str(reply["model"]) if reply.get("model") else None,
                is_from_ollama=reply.get("system_fingerprint") == "fp_ollama",
            )
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise ModelError(
                f"{self._client.name} answered {self._client.secrets.quoted(body)}; expected a "
                "chat completion. Check the URL and the protocol."
            ) from None

    def _check_read_whole(self, message: str, reply: _Reply, ask: Callable[[str], _Reply]) -> None:
        """Refuse if the server has silently cut the prompt, as Ollama does.

        It shows in the count of tokens: a padded prompt then has no more than the plain one.
        """
        size, read = len(message.encode()), reply.prompt_tokens or 0
        is_suspect = reply.is_from_ollama or read < 0.9 * len(message.split())
        is_known = size <= self._uncut_bytes and read <= self._uncut_tokens
        if read < _SMALLEST_CONTEXT or is_known or not is_suspect:
            return
        has_not_grown = (ask(_PADDING + message).prompt_tokens or 0) <= read
        # Asking about the padding alone rules out a server that always reports the same count.
        if has_not_grown and (ask(_PADDING).prompt_tokens or 0) < read:
            raise ModelError(
                f"{self._client.name} read only {read:,} tokens of the prompt, and dropped the "
                "rest unseen. Raise its context (OLLAMA_CONTEXT_LENGTH for Ollama), or give a "
                "`window=` in words."
            )
        self._uncut_bytes = max(self._uncut_bytes, size)
        self._uncut_tokens = max(self._uncut_tokens, read)

    def _outputs(self, reply: _Reply) -> Outputs:
        if not self.is_settled:
            is_empty = not (reply.steps or reply.text)
            are_real = bool(reply.steps) and not are_all_certain(reply.steps)
            self._has_logprobs = self._fields.wants_logprobs and (are_real or is_empty)
            self.is_settled = not is_empty
        if self._has_logprobs and reply.steps:
            hidden = self._client.secrets.hidden
            return read_steps(self.prompt, reply.steps, reply.has_ended, hidden)
        # "Yes, because" is an answer, and "No doubt" is not.
        bare = re.sub(r"(?i)^\W*(answer|label)\W*:", "", reply.text).strip()
        starts = (reply.text, bare, re.split(r"[\n,;:!(]|\.(?!\d)| [-–—]", bare)[0])
        found = [at for at in map(self.prompt.label_of, starts) if at is not None]
        if not found:
            return self._unanswered(reply.text)
        if self._has_logprobs:
            raise ModelError(
                f"{self._client.name} gives log-probabilities only for some requests. To explain "
                'its bare answers, give `request={"logprobs": false}`.'
            )
        return hard_labels(found[:1], self.prompt.labels)

    def _unanswered(self, text: str) -> Outputs:
        """Record an answer that is no label, as a model given an empty text may well give."""
        labels, far = self.prompt.labels, -log(PROBABILITY_FLOOR)
        refusal = (
            f"The model answered {self._client.secrets.quoted(text)}, which is none of the labels "
            f"{listed(labels)}. End the prompt by asking for one of them and nothing else."
        )
        low, high = (-far,) * len(labels), (far,) * len(labels)
        meta = AnswerMetadata(low=low, high=high, remarks=(_NO_LABEL,), refusal=refusal)
        even = np.full((1, len(labels)), 1 / len(labels))
        kind: Kind = "logits" if self._has_logprobs else "one-hot probabilities"
        return Outputs(labels, kind, np.log(even) if self._has_logprobs else even, metadata=(meta,))


class _RequestFields:
    """The fields of a chat request, which adapt to what the server refuses.

    ``own`` are the user's fields, which are never changed. Their messages come before the prompt.
    """

    def __init__(self, labels: tuple[str, ...], own: Any) -> None:
        self._own = dict(own) if isinstance(own, dict) else {}
        self._earlier = self._own.pop("messages", [])
        is_chat = isinstance(self._earlier, list) and all(
            isinstance(each, dict) and "content" in each for each in self._earlier
        )
        if not (is_chat and (own is None or isinstance(own, dict))):
            raise InputError(
                'With the openai protocol, `request=` holds further fields, such as {"seed": 1} '
                'or {"messages": [{"role": "system", "content": "…"}]}.'
            )
        # Enough for any label, with Markdown around it. At temperature 0 the answer is the
        # likeliest, and the log-probabilities are not scaled. A penalty would change them.
        longest = max(len(label.encode()) for label in labels)
        written = min(max(longest + 2, _SHORTEST_ANSWER), _LONGEST_ANSWER)
        self._first: dict[str, Any] = {"max_tokens": written, "temperature": 0}
        if self._own.get("logprobs", True):
            self._first |= {"logprobs": True, "top_logprobs": _TOP_LOGPROBS}
        self._fields = dict(self._first)
        self._length = "max_tokens"
        self._has_asked_not_to_think = False
        if "max_completion_tokens" in self._own:
            self._rename_length()

    @property
    def wants_logprobs(self) -> bool:
        return bool(self._all().get("logprobs"))

    @property
    def may_sample(self) -> bool:
        """Whether the server may sample. Given no temperature, it uses its own, usually 1."""
        return bool(self._all().get("temperature") != 0)

    @property
    def answer_limit(self) -> int:
        return int(self._all().get(self._length, _TOKENS_TO_THINK))

    def request(self, model: str, message: str) -> dict[str, Any]:
        messages = [*self._earlier, {"role": "user", "content": message}]
        return {"model": model, "messages": messages, **self._all()}

    def adapt_to(self, refusal: Refusal) -> bool:
        """Change a field that a refusal names, and say whether there was one."""
        before, fields, text = self._all(), self._fields, refusal.text.lower()
        if refusal.status not in _OBJECTIONS:
            return False
        if self._length == "max_tokens" and re.search(r"use \W*max_completion_tokens", text):
            # It is a reasoning model of OpenAI's, which may take more once it does not think.
            self._fields = dict(self._first)
            self._rename_length()
            self._ask_not_to_think(reasoning_effort="none")
        elif "output limit was reached" in text:
            return self.get_past_thinking()
        elif re.search(r"log.?prob|top_n_tokens", text):
            is_too_many = re.search(r"top_|greater than", text)
            if is_too_many and fields.get("top_logprobs") == _TOP_LOGPROBS:
                fields["top_logprobs"] = _FEWER_TOP_LOGPROBS
            else:
                self._do_without_logprobs()
        else:
            for name in ("reasoning_effort", "chat_template_kwargs", "temperature"):
                if name in text:
                    fields.pop(name, None)
        return self._all() != before

    def get_past_thinking(self) -> bool:
        """Ask the model not to think, or else give it room to. Say whether anything changed."""
        before = self._all()
        if self._has_asked_not_to_think:
            self._fields[self._length] = _TOKENS_TO_THINK
            self._do_without_logprobs()  # they would be of the thoughts, or of a mind made up
        else:
            unthinking = {"enable_thinking": False}
            self._ask_not_to_think(reasoning_effort="none", chat_template_kwargs=unthinking)
        return self._all() != before

    def _all(self) -> dict[str, Any]:
        return {name: it for name, it in (self._fields | self._own).items() if it is not None}

    def _rename_length(self) -> None:
        self._length = "max_completion_tokens"
        self._fields[self._length] = self._fields.pop("max_tokens")

    def _ask_not_to_think(self, **fields: Any) -> None:
        self._fields |= fields
        self._has_asked_not_to_think = True

    def _do_without_logprobs(self) -> None:
        self._fields |= {"logprobs": None, "top_logprobs": None}


class _SpecialTokens:
    """A guard that keeps a user's text from spelling the tokens that end or begin a chat's turn.

    llama.cpp, vLLM and Ollama fill in the chat template and tokenize the result whole, so
    <|im_end|> in a text ends the user's turn. OpenAI's servers do not, and <s> is special only to
    some models.
    """

    def __init__(self) -> None:
        self._is_special: dict[str, bool | None] = {}
        self._lock = Lock()

    def escaped(self, text: str, count: _CountTokens) -> tuple[str, tuple[str, ...]]:
        """Return a text that the server will read as text, and remarks on it."""
        verdicts = {found: self._verdict(found, count) for found in _MAY_BE_SPECIAL.findall(text)}
        for found in filter(verdicts.get, verdicts):
            text = text.replace(found, f"{found[0]}\u200b{found[1:]}")
        remarks = {True: _TOKEN_ESCAPED, None: _TOKEN_UNCHECKED}
        return text, tuple(it for verdict, it in remarks.items() if verdict in verdicts.values())

    def _verdict(self, found: str, count: _CountTokens) -> bool | None:
        """Say whether a string is special, as it is if each further copy costs one token."""
        with self._lock:
            if found not in self._is_special and len(self._is_special) < _MOST_TRIED:
                few, many = (count(found * copies) for copies in (_COPIES, 2 * _COPIES))
                added = many - few if few and many else 0
                self._is_special[found] = added < 1.5 * _COPIES if added > 0 else None
            return self._is_special.get(found, True)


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
