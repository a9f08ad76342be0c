"""A prompted language model behind OpenAI's chat protocol: OpenAI, vLLM, llama.cpp or Ollama."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import log
from threading import Event
from typing import Any

import numpy as np

from chunkwise.errors import InputError, ModelError, listed
from chunkwise.models.http.chat_fields import TOKENS_TO_THINK, Fields
from chunkwise.models.http.client import Client, Refusal
from chunkwise.models.http.logprobs import Step, are_of_a_choice_made, read_steps, steps_in
from chunkwise.models.http.sending import Service
from chunkwise.models.http.special_tokens import SpecialTokens
from chunkwise.models.http.spending import Spending
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import PROBABILITY_FLOOR, AnswerMetadata, Kind, Outputs, hard_labels
from chunkwise.models.prompt import Prompt
from chunkwise.text.document import ModelInput

_BYTES_A_TOKEN = 4  # in English
_TEMPLATE = 40  # about as many tokens as a chat template adds
_SMALLEST_CONTEXT = 120  # tokens
_PADDING = "Please read what follows with care, and then answer it.\n"
_NO_LABEL = "the model gave none of the labels. The intervals allow for any"


@dataclass(frozen=True)
class _Reply:
    text: str
    steps: list[Step]
    has_ended: bool
    has_thought: bool
    read: int | None  # the prompt's tokens
    spent: int | None  # all the tokens that are billed, with any hidden thoughts
    model: str | None
    is_from_ollama: bool


class Chat(Service):
    def __init__(self, client: Client, options: ModelOptions, request: Any) -> None:
        self.prompt = Prompt.of(options.prompt, options.labels)
        if options.served_model is None:
            raise InputError(
                "Give served_model (--served-model), the model's name on its server. llama.cpp "
                "takes any name."
            )
        self._client, self._model = client, options.served_model
        self._fields, self._special = Fields(self.prompt.labels, request), SpecialTokens()
        self.spending = Spending(options.max_tokens)
        self._has_logprobs = self._has_thought = False
        self._template = _TEMPLATE
        self._most_unasked = 0  # tokens that one reply has cost beyond the limit on its length
        self._uncut_bytes = self._uncut_tokens = 0  # the most that it is known to read whole

    @property
    def samples_labels(self) -> bool:
        """It gives hard labels, and is not known to give the likeliest one each time."""
        is_drawn = self._fields.may_sample or self._has_thought
        return self.is_settled and not self._has_logprobs and is_drawn

    def billed_tokens(self, item: ModelInput) -> int:
        return self._guess(self.prompt.fill(item))

    def answer(self, batch: list[ModelInput], abandoned: Event) -> Outputs:
        [item], replies = batch, list[_Reply]()
        ask = partial(self._ask, replies=replies, abandoned=abandoned)
        remarks: tuple[str, ...] = ()
        if isinstance(item, str):
            item, remarks = self._special.escaped(item, lambda it: ask(self.prompt.fill(it)).read)
        reply = ask(message := self.prompt.fill(item))
        self._check_read_whole(message, reply, ask)
        outputs = self._outputs(reply)
        [aside] = outputs.asides or [AnswerMetadata()]
        spent = [each.spent for each in replies if each.spent is not None]
        aside = replace(
            aside,
            tokens=sum(spent) if spent else None,
            remarks=aside.remarks + remarks,
            source=reply.model and self._client.secrets.hidden(reply.model),
        )
        return replace(outputs, asides=(aside,))

    def _ask(self, message: str, replies: list[_Reply], abandoned: Event) -> _Reply:
        """Until the server has answered once, give way to whatever it objects to."""
        while True:
            try:
                replies.append(reply := self._post(message, abandoned))
            except Refusal as refusal:
                if self.is_settled or not self._fields.give_way_to(refusal):
                    raise
                continue
            is_silenced = reply.has_thought and (reply.steps or not reply.has_ended)
            if self.is_settled or not (is_silenced and self._fields.get_past_thinking()):
                self._has_thought |= reply.has_thought or self._most_unasked > 0
                return reply

    def _post(self, message: str, abandoned: Event) -> _Reply:
        request = self._fields.request(self._model, message)
        size = sum(len(str(each["content"]).encode()) for each in request["messages"])
        # No token is shorter than a byte. Thoughts that the limit does not bound may be of any
        # length, so they get the room of a model that is allowed to think, or more.
        limit = self._fields.most_written
        unasked = self._most_unasked and max(TOKENS_TO_THINK, 2 * self._most_unasked)
        with self.spending.reserving(size + self._template + limit + unasked):
            reply = self._reply(self._client.post(request, abandoned))
            self.spending.add(reply.spent or self._guess(message))
            written = (reply.spent or 0) - (reply.read or size + self._template)
            self._most_unasked = max(self._most_unasked, written - limit)
        self._template = max(self._template, (reply.read or 0) - size)
        return reply

    def _guess(self, message: str) -> int:
        written = self._fields.most_written + self._most_unasked
        return len(message.encode()) // _BYTES_A_TOKEN + self._template + written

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
                read=int(read) if read else None,
                spent=max(in_parts, int(usage.get("total_tokens") or 0)) or None,
                model=str(reply["model"]) if reply.get("model") else None,
                is_from_ollama=reply.get("system_fingerprint") == "fp_ollama",
            )
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise ModelError(
                f"{self._client.name} answered {self._client.secrets.quoted(body)}; expected a "
                "chat completion. Check the URL and the protocol."
            ) from None

    def _check_read_whole(self, message: str, reply: _Reply, ask: Callable[[str], _Reply]) -> None:
        """Ollama cuts a long prompt and says so only in its log, but a longer one reads no more."""
        size, read = len(message.encode()), reply.read or 0
        is_suspect = reply.is_from_ollama or read < 0.9 * len(message.split())
        is_known = size <= self._uncut_bytes and read <= self._uncut_tokens
        if read < _SMALLEST_CONTEXT or is_known or not is_suspect:
            return
        if (ask(_PADDING + message).read or 0) <= read > (ask(_PADDING).read or 0):
            raise ModelError(
                f"{self._client.name} read only {read:,} tokens of the prompt, and dropped the "
                "rest unseen. Raise its context (OLLAMA_CONTEXT_LENGTH for Ollama), or give a "
                "window in words."
            )
        self._uncut_bytes = max(self._uncut_bytes, size)
        self._uncut_tokens = max(self._uncut_tokens, read)

    def _outputs(self, reply: _Reply) -> Outputs:
        if not self.is_settled:
            is_empty = not (reply.steps or reply.text)
            are_real = bool(reply.steps) and not are_of_a_choice_made(reply.steps)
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
                'its bare answers, give request={"logprobs": false}.'
            )
        return hard_labels(found[:1], self.prompt.labels)

    def _unanswered(self, text: str) -> Outputs:
        """A model may well ask for the text when it is given none. No label is then guessed."""
        labels, far = self.prompt.labels, -log(PROBABILITY_FLOOR)
        refusal = (
            f"The model answered {self._client.secrets.quoted(text)}, which is none of the labels "
            f"{listed(labels)}. End the prompt by asking for one of them and nothing else."
        )
        aside = AnswerMetadata(
            None, (-far,) * len(labels), (far,) * len(labels), (_NO_LABEL,), refusal
        )
        even = np.full((1, len(labels)), 1 / len(labels))
        kind: Kind = "logits" if self._has_logprobs else "one-hot probabilities"
        return Outputs(labels, kind, np.log(even) if self._has_logprobs else even, asides=(aside,))
