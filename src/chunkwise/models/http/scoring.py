"""What the ways of scoring a given answer on a server share: asking, and placing its tokens."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError, brief
from chunkwise.models.generative import Answer
from chunkwise.models.http.chat_reply import status_inside
from chunkwise.models.http.chat_request import Messages
from chunkwise.models.http.client import Refusal
from chunkwise.models.http.conversation import Conversation, Exchange
from chunkwise.models.masker import BatchCounter
from chunkwise.models.template import Turn
from chunkwise.text.document import ModelInput
from chunkwise.text.spans import Span, encodable

_Read = TypeVar("_Read")
LACKING = (400, 401, 403, 404, 405, 415, 422, 501)  # how servers refuse a page or a field
TRIAL = Answer(" It is so.", (Span(1, 10),))
INSTEAD = 'For regeneration instead, give `measure="regeneration"`.'
_NO_PROBABILITY = -9999.0  # vLLM's stand-in for minus infinity
_VISIBLE = re.compile(r"[^\s\u200b]")  # decoding may add or drop spaces; escaping adds the other
_BROKEN = "\ufffd"  # what part of a character decodes as
_OPEN_THOUGHTS = re.compile(r"<think>\s*$")


class CannotScore(Exception):
    """The server cannot score a given answer. The message is the reason, as a clause."""


class _Unexpected(ModelError):
    """A reply is not what a server that can score would send."""

    reason = ""


@dataclass(frozen=True)
class AnswerTokens:
    text: str  # as it is sent
    ids: list[int]
    spans: list[Span]
    names: list[str]  # as the server lists them
    remarks: list[str]


class Scored(NamedTuple):
    """The last tokens of a prompt."""

    names: list[str]
    scores: Floats
    model: str | None


class ScoringRoute(ABC):
    """One way to have a chat server score a given answer."""

    def __init__(self, chat: Conversation) -> None:
        self._chat, self._client = chat, chat.client

    @abstractmethod
    def tokens_of(
        self, answer: Answer, messages: Messages, exchange: Exchange, counter: BatchCounter
    ) -> AnswerTokens:
        """Tokenize an answer as it follows some messages, and place its tokens."""

    @abstractmethod
    def _scored(self, messages: Messages, answer: AnswerTokens, exchange: Exchange) -> Scored: ...

    def scores(self, item: ModelInput, answer: AnswerTokens, exchange: Exchange) -> Scored:
        """Return the log-probability of each of the answer's tokens."""
        found = self._scored(self._chat.messages(item, exchange), answer, exchange)
        exchange.remarks += [it for it in answer.remarks if it not in exchange.remarks]
        if found.names != answer.names:
            raise self._unexpected("it scored other tokens than the answer's")
        if (found.scores <= _NO_PROBABILITY).any():
            name = answer.names[int(found.scores.argmin())]
            raise ModelError(
                f"{self._client.name} gives the answer's token {brief(name)} no probability at "
                f"all, so the answer has no finite score. {INSTEAD}"
            )
        return found

    @contextmanager
    def _on_trial(self, asked: str) -> Iterator[None]:
        """A failure that may pass, such as a time-out, is an error and decides nothing."""
        try:
            yield
        except Refusal as refusal:
            if refusal.status not in LACKING:
                raise
            raise CannotScore(f"it answered {refusal.status} when asked {asked}") from None
        except _Unexpected as unexpected:
            raise CannotScore(unexpected.reason) from None

    def _refuse_open_thoughts(self, prompt: str) -> None:
        if _OPEN_THOUGHTS.search(prompt):
            self._chat.has_thought = True
            raise self._unexpected("its template begins the model's thoughts")

    def _escaped(self, answer: str, exchange: Exchange) -> tuple[str, list[str]]:
        own = Exchange(exchange.abandoned, exchange.billed)
        turn = Turn("assistant", encodable(answer), ()).wholly_filled()
        return self._chat.escaped([turn], own)[0]["content"], own.remarks

    def _spelt(self, answer: Answer, names: list[str]) -> list[Span]:
        if (spans := placed_by_names(answer, names)) is None:
            raise self._unexpected("the tokens that follow its prompt do not spell the answer")
        return spans

    def _bill(self, usage: Any, exchange: Exchange) -> tuple[int, int]:
        read, written = usage["prompt_tokens"], usage["completion_tokens"]
        self._chat.spending.add(read + written)
        exchange.billed.append(read + written)
        return read, written

    def _post(
        self, path: str, request: Any, read: Callable[[Any], _Read], why: str, exchange: Exchange
    ) -> _Read:
        body = self._client.post_to(path, request, exchange.abandoned, status_inside)
        try:
            return read(json.loads(body))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise self._unexpected(why) from None

    def _unexpected(self, reason: str) -> _Unexpected:
        error = _Unexpected(f"{self._client.name} did not score the answer: {reason}. {INSTEAD}")
        error.reason = reason
        return error


def visible(text: str) -> str:
    return "".join(_VISIBLE.findall(encodable(text)))


def shared(one: str, other: str) -> int:
    """Return the length of two texts' common beginning."""
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def placed(answer: str, names: list[str], decoded: Callable[[int], str]) -> list[Span]:
    """Find each token's span, by counting visible characters.

    A token's name is enough where it spells what comes next. For any other, such as part of a
    character, ``decoded`` gives the visible text of so many tokens.
    """
    text, ends, done, spans = visible(answer), _ends(answer), 0, []
    for at, name in enumerate(names):
        own = visible(name)
        if name and _BROKEN not in name and text.startswith(own, done):
            end = touched = done + len(own)
        else:
            so_far = decoded(at + 1)
            end = max(done, shared(so_far, text))
            touched = min(end + (len(so_far) > end), len(text))
        spans.append(_span(ends, done, touched))
        done = end
    return spans


def placed_by_names(answer: Answer, names: list[str]) -> list[Span] | None:
    """Find each token's span, if the names spell the answer in just one way.

    Part of a character has no name, or U+FFFD. Such tokens are placed together, and each has the
    span of all, which must lie in one statement.
    """
    text, runs = visible(answer.text), list[list[str]]()
    for before, name in pairwise([" ", *names]):
        if not before or (before.endswith(_BROKEN) and name[:1] in _BROKEN):
            runs[-1].append(name)
        else:
            runs.append([name])
    ends = _ends(answer.text)
    # The spans so far, by how many visible characters they cover; None if there are two ways.
    ways: dict[int, list[Span] | None] = {0: []}
    for run in runs:
        spelt = visible("".join(run))
        words = len("".join(name or " " for name in run).split())  # a lone space may have no name
        pattern = re.compile("[^\0-\x7f]+".join(map(re.escape, re.split(f"{_BROKEN}+", spelt))))
        earlier, ways = ways, {}
        for start, way in earlier.items():
            for end in range(start, min(start + len(spelt) + len(run), len(text) + 1)):
                span = _span(ends, start, end)
                has_spaces = _BROKEN in spelt and len(span.of(answer.text).split()) > words
                if pattern.fullmatch(text, start, end) and not has_spaces:
                    ways[end] = None if way is None or end in ways else way + [span] * len(run)
    if not (spans := ways.get(len(text))):
        return None
    of_runs = {span for span, following in pairwise(spans) if span == following}
    crosses = any(start < it.end < end for start, end in of_runs for it in answer.statements)
    return None if crosses else spans


def _ends(answer: str) -> list[int]:
    """Return where the answer's first 0, 1, 2, … visible characters end."""
    return [0, *(found.end() for found in _VISIBLE.finditer(answer))]


def _span(ends: list[int], start: int, end: int) -> Span:
    """Place some visible characters. A token that is only space lies just after the last."""
    return Span(ends[start + 1] - 1, ends[end]) if end > start else Span(ends[end], ends[end] + 1)
