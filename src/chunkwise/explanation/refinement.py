"""The step that opens chunks into finer ones, whose Owen values add up to their parent's value."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution.game import CachedGame
from chunkwise.attribution.owen import owen_values
from chunkwise.explanation.bounds import children_widened
from chunkwise.explanation.game import CallRequest, ModelGame
from chunkwise.explanation.instance import Instance
from chunkwise.explanation.methods import Attributions
from chunkwise.explanation.parts import Outcome
from chunkwise.explanation.plan import StepCalls
from chunkwise.explanation.result import PartialResult, chunks_with_values
from chunkwise.text.spans import Span, nearest


class Subdivision(Protocol):
    """How one kind of input opens its chunks: sentences into words, or groups into columns."""

    def children(self, chunk: int) -> list[Span]:
        """Return the finer chunks that one opens into, if any."""

    def choose(self, outcomes: dict[int, Outcome], focus: int) -> list[int]:
        """Return the chunks to open, given the outcomes by column."""

    def request(self, game: ModelGame, pieces: int) -> CallRequest:
        """Return the calls that it takes to share one player's value among so many pieces."""

    def generator(self, game: int, chunk: int) -> np.random.Generator: ...


@dataclass(frozen=True)
class Refinement:
    instance: Instance
    subdivision: Subdivision
    top: int | None  # how many chunks to plan for, whichever come top; None for every chunk
    also: Collection[int] = ()  # chunks to open whatever their values

    def calls(self, is_enumerated: bool) -> StepCalls:
        return StepCalls(self._requests)

    def apply(self, result: PartialResult, shares: Sequence[int]) -> PartialResult:
        instance, games = self.instance, len(self.instance.games)
        outcomes, _ = result.summarised()
        chosen = self.subdivision.choose(outcomes, result.query.focus)
        chunks = {column: list(outcome.chunks) for column, outcome in outcomes.items()}
        for parent in dict.fromkeys([*chosen, *self.also]):
            if not (spans := self.subdivision.children(parent)):
                continue
            parts = [
                self._in_game(at, parent, spans, result.attributions[at], shares)
                for at in instance.games_of[parent]
            ]
            values, variance = np.sum(parts, axis=0)
            values, variance = instance.with_sampling_error(values / games, variance / games**2)
            variance = children_widened(variance, instance.games)
            places = [instance.recorder.place_of(span, instance.chunks[parent]) for span in spans]
            for place, (column, own) in enumerate(chunks.items()):
                # Roughly: a child's value is a mean over the other chunks' coalitions.
                noise = result.noise.in_values(len(spans))[column] if result.noise else 0.0
                found = values[:, place], variance[:, place] + noise / len(own)
                children = chunks_with_values(instance.input.text, spans, places, *found)
                own[parent] = replace(own[parent], children=children)
        opened = {at: replace(each, chunks=tuple(chunks[at])) for at, each in outcomes.items()}
        return replace(result, outcomes=opened)

    @cached_property
    def _requests(self) -> list[CallRequest]:
        """Return a request for each chunk, or one pooled request for whichever come top."""
        count = None if self.top is None else self.top + len(self.also)
        if self.instance.method.on_tokens or count == 0:
            return []
        requests = [self._request_for(chunk) for chunk in self.instance.games_of]
        if count is None:
            return requests
        least, usual = (sum(sorted(calls)[-count:]) for calls in zip(*requests, strict=True))
        return [CallRequest(least, usual)]

    def _request_for(self, chunk: int) -> CallRequest:
        spans, least, usual = self.subdivision.children(chunk), 0, 0
        for at in self.instance.games_of[chunk]:
            game = self.instance.games[at]
            if len(spans) > 1 and not game.closed_form:
                _, child_of = game.refined(game.chunk_of.index(chunk), spans)
                request = self.subdivision.request(game, len(child_of))
                least, usual = least + request.least, usual + request.usual
        return CallRequest(least, usual)

    def _in_game(
        self, at: int, chunk: int, spans: list[Span], result: Attributions, shares: Sequence[int]
    ) -> tuple[Floats, Floats]:
        """Return the children's values and variances in one game: (children, columns)."""
        game = self.instance.games[at]
        if self.instance.method.on_tokens or len(spans) == 1:  # the children are sums of players
            child_of = np.where(np.equal(game.chunk_of, chunk), nearest(game.spans, spans), -1)
            return result.summed(child_of.tolist(), len(spans))

        parent = game.chunk_of.index(chunk)
        if game.closed_form:
            values = game.closed_form.values_within(parent)
            return values, np.zeros_like(values)
        score, pieces = game.refined(parent, spans)
        if self.top is None:
            budget = shares[chunk]
        else:  # each chunk gets as far from its least calls toward its usual as the pool did
            request, [pool] = self.subdivision.request(game, len(pieces)), self._requests
            plenty = (shares[0] - pool.least) / max(pool.usual - pool.least, 1)
            budget = int(request.least + plenty * (request.usual - request.least))
        values, stderr = owen_values(
            CachedGame(score, game.players - 1 + len(pieces)),
            game.players - 1,
            len(pieces),
            (result.values[parent], result.stderr[parent]),
            budget,
            self.subdivision.generator(at, chunk),
        )
        return Attributions(values, stderr, result.base).summed(pieces, len(spans))
