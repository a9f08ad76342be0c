"""Scoring a given answer on a server that echoes a prompt's log-probabilities, as vLLM does.

The server's /tokenize writes each prompt as its chat route would, up to where the answer begins.
The answer's own token ids are appended, and /completions is given the ids. So the answer is never
searched for, and no chat template can trim it or put anything before it.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, ModelError, brief
from chunkwise.models.http.chat_reply import Reply
from chunkwise.models.http.chat_request import Messages
from chunkwise.models.http.client import Refusal
from chunkwise.models.http.conversation import Conversation, Exchange
from chunkwise.models.masker import BatchCounter
from chunkwise.models.template import Turn
from chunkwise.text.document import ModelInput
from chunkwise.text.spans import Span, encodable

_Read = TypeVar("_Read")
_LACKING = (400, 401, 403, 404, 405, 415, 422, 501)  # how servers refuse a page or a field
_ENDING_TOKENS = 16  # of a prompt, after which the answer is tokenized
_NO_PROBABILITY = -9999.0  # vLLM's stand-in for minus infinity
_VISIBLE = re.compile(r"[^\s\u200b]")  # decoding may add or drop spaces; escaping adds the other
_BROKEN = "\ufffd"  # what part of a character decodes as
_OPEN_THOUGHTS = re.compile(r"<think>\s*$")
_INSTEAD = 'For regeneration instead, give `measure="regeneration"`.'


class CannotScore(Exception):
    """The server cannot score a given answer. The message is the reason, as a clause."""


class _Unexpected(ModelError):
    """A reply is not what a server that can score would send."""

    reason = ""


@dataclass(frozen=True)
class AnswerTokens:
    ids: list[int]
    spans: list[Span]
    names: list[str]  # as the server echoes them
    remarks: list[str]


class _Echoed(NamedTuple):
    """The last tokens of a prompt."""

    names: list[str]
    scores: Floats
    model: str | None


class Echo:
    """The pages of a chat server that tokenize and score."""

    def __init__(self, chat: Conversation) -> None:
        self._chat, self._client = chat, chat.client
        self._base = chat.client.url.path.removesuffix("/chat/completions")
        self._root = self._base.removesuffix("/v1")

    @classmethod
    def tried(
        cls,
        chat: Conversation,
        messages: Messages,
        reply: Reply,
        exchange: Exchange,
        counter: BatchCounter,
    ) -> "Echo":
        """Try the server on messages that it has answered. Many ignore the fields that they lack.

        A failure that may pass, such as a time-out, is an error and decides nothing.
        """
        echo = cls(chat)
        if echo._base == chat.client.url.path:
            raise CannotScore("it has no page for plain completions")
        try:
            prompt = echo._prompt(messages, exchange)
            if len(prompt) != reply.prompt_tokens:
                raise CannotScore("its /tokenize does not write a prompt as its chat does")
            ending = prompt[-_ENDING_TOKENS:]
            if _OPEN_THOUGHTS.search(echo._text(ending, exchange)):
                chat.has_thought = True
                raise CannotScore("its template begins the model's thoughts")
            counter.count(1)
            echo._echoed(ending, len(ending) - 1, exchange)
        except Refusal as refusal:
            if refusal.status not in _LACKING:
                raise
            raise CannotScore(
                f"it answered {refusal.status} when asked to tokenize or echo a prompt"
            ) from None
        except _Unexpected as unexpected:
            raise CannotScore(unexpected.reason) from None
        return echo

    def tokens_of(self, answer: str, item: ModelInput, exchange: Exchange) -> AnswerTokens:
        """Tokenize an answer as it would follow an input's prompt, and place its tokens."""
        ending = self._prompt(self._chat.messages(item, exchange), exchange)[-_ENDING_TOKENS:]
        before, answer = self._text(ending, exchange), encodable(answer)
        own = Exchange(exchange.abandoned, exchange.billed)
        turn = Turn("assistant", answer, ()).wholly_filled()
        sent = self._chat.escaped([turn], own)[0]["content"]
        # Alone, a text may be given a leading space that the model would not write here.
        prompt, joint = (self._ids(before + it, exchange) for it in ("", sent))
        ids = joint[len(prompt) :] if joint[: len(prompt)] == prompt else self._ids(sent, exchange)

        def decoded(count: int) -> str:
            text = _visible(self._text(ending + ids[:count], exchange))
            return text.removeprefix(_visible(before))

        if (back := decoded(len(ids))) != _visible(answer):
            at = _shared(back, _visible(answer))
            raise InputError(
                f"The tokenizer of {self._client.name} changes the answer at "
                f"{brief(_visible(answer)[at : at + 20])}, so its tokens cannot be placed. Give "
                f"the answer as the model would write it. {_INSTEAD}"
            )
        names = self._echoed(ending + ids, len(ids), exchange).names
        return AnswerTokens(ids, _placed(answer, names, decoded), names, own.remarks)

    def scores(
        self, item: ModelInput, answer: AnswerTokens, exchange: Exchange
    ) -> tuple[Floats, str | None]:
        """Return the log-probability of each of the answer's tokens, and the model that says so."""
        prompt = self._prompt(self._chat.messages(item, exchange), exchange)
        exchange.remarks += [it for it in answer.remarks if it not in exchange.remarks]
        echoed = self._echoed(prompt + answer.ids, len(answer.ids), exchange)
        if echoed.names != answer.names:
            raise self._unexpected("it echoed other tokens than the answer's")
        if (echoed.scores <= _NO_PROBABILITY).any():
            name = answer.names[int(echoed.scores.argmin())]
            raise ModelError(
                f"{self._client.name} gives the answer's token {brief(name)} no probability at "
                f"all, so the answer has no finite score. {_INSTEAD}"
            )
        return echoed.scores, echoed.model

    def _prompt(self, messages: Messages, exchange: Exchange) -> list[int]:
        request = self._chat.fields.request(self._chat.model, messages, 0)
        for name in ("temperature", "max_tokens"):  # vLLM would log a warning about each
            request.pop(name, None)
        return self._tokenized(request, exchange)

    def _ids(self, text: str, exchange: Exchange) -> list[int]:
        return self._tokenized(self._request(prompt=text, add_special_tokens=False), exchange)

    def _tokenized(self, request: dict[str, Any], exchange: Exchange) -> list[int]:
        def read(reply: Any) -> list[int]:
            ids = list(reply["tokens"])
            if not ids or not all(type(each) is int for each in ids):  # llama.cpp reads no messages
                raise ValueError
            return ids

        why = "its /tokenize gave no tokens"
        return self._post(f"{self._root}/tokenize", request, read, why, exchange)

    def _text(self, ids: list[int], exchange: Exchange) -> str:
        def read(reply: Any) -> str:
            return str(reply["prompt" if "prompt" in reply else "text"])  # vLLM's, or SGLang's

        request = self._request(tokens=ids, skip_special_tokens=False)
        why = "its /detokenize gave no text"
        return self._post(f"{self._root}/detokenize", request, read, why, exchange)

    def _echoed(self, ids: list[int], last: int, exchange: Exchange) -> _Echoed:
        """Score the ``last`` of some tokens. One more is written, since not all servers take 0."""

        def read(reply: Any) -> _Echoed:
            usage, listed = reply["usage"], reply["choices"][0]["logprobs"]
            count, written = usage["prompt_tokens"], usage["completion_tokens"]
            self._chat.spending.add(count + written)
            exchange.billed.append(count + written)
            if count != len(ids):
                raise self._unexpected(f"it read {count:,} tokens of a prompt of {len(ids):,}")
            names, scores = listed["tokens"], listed["token_logprobs"]
            if not len(names) == len(scores) == count + written:
                raise ValueError
            # Only the first token has no score. None becomes NaN, which fails the comparison.
            found = np.array(scores[1:count], np.float64)
            if not ((found[-last:] <= 1e-4).all() and found.any()):
                raise ValueError
            model = str(reply["model"]) if reply.get("model") else None
            return _Echoed(list(map(str, names[count - last : count])), found[-last:], model)

        # SGLang scores no prompt if `logprobs` is 0.
        request = self._request(prompt=ids, echo=True, logprobs=1, max_tokens=1, temperature=0)
        request["return_tokens_as_token_ids"] = False
        why = "it did not echo a log-probability for each token of a prompt"
        with self._chat.spending.reserving(len(ids) + 1):
            return self._post(f"{self._base}/completions", request, read, why, exchange)

    def _request(self, **fields: Any) -> dict[str, Any]:
        """The user's own fields go too, since they may hold a key or choose an adapter."""
        return {"model": self._chat.model, **self._chat.fields.own, **fields}

    def _post(
        self, path: str, request: Any, read: Callable[[Any], _Read], why: str, exchange: Exchange
    ) -> _Read:
        body = self._client.post_to(path, request, exchange.abandoned)
        try:
            return read(json.loads(body))
        except (ValueError, TypeError, LookupError, RecursionError):
            raise self._unexpected(why) from None

    def _unexpected(self, reason: str) -> _Unexpected:
        error = _Unexpected(f"{self._client.name} did not score the answer: {reason}. {_INSTEAD}")
        error.reason = reason
        return error


def _visible(text: str) -> str:
    return "".join(_VISIBLE.findall(text))


def _shared(one: str, other: str) -> int:
    """Return the length of two texts' common beginning."""
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _placed(answer: str, names: list[str], decoded: Callable[[int], str]) -> list[Span]:
    """Find each token's span, by counting visible characters.

    A token's name is enough where it spells what comes next. For any other, such as part of a
    character, ``decoded`` gives the visible text of so many tokens.
    """
    places = [found.start() for found in _VISIBLE.finditer(answer)]
    text, done, spans = _visible(answer), 0, []
    for at, name in enumerate(names):
        own = _visible(name)
        if name and _BROKEN not in name and text.startswith(own, done):
            end = touched = done + len(own)
        else:
            so_far = decoded(at + 1)
            end = max(done, _shared(so_far, text))
            touched = min(end + (len(so_far) > end), len(text))
        if touched > done:
            spans.append(Span(places[done], places[touched - 1] + 1))
        else:  # it is only space
            start = places[done - 1] + 1 if done else 0
            spans.append(Span(start, start + 1))
        done = end
    return spans
