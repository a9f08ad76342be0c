"""The step that opens chunks into finer ones, whose Owen values add up to their parent's value."""

from collections.abc import Collection, Iterable, Sequence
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
from chunkwise.explanation.parts import Chunk, Outcome
from chunkwise.explanation.plan import StepCalls
from chunkwise.explanation.result import PartialResult, chunks_with_values
from chunkwise.text.spans import Span, nearest

Children = dict[int, tuple[Chunk, ...]]  # of one chunk, by the column of the outcome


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
        chosen = self.subdivision.choose(result.summarised()[0], result.query.focus)
        return replace(result, outcomes=self.opened(result, shares, [*chosen, *self.also]))

    def opened(
        self, result: PartialResult, shares: Sequence[int], parents: Iterable[int]
    ) -> dict[int, Outcome]:
        """Return the outcomes by column, with these chunks opened."""
        outcomes, _ = result.summarised()
        chunks = {column: list(outcome.chunks) for column, outcome in outcomes.items()}
        for parent in dict.fromkeys(parents):
            for column, children in self.children_of(parent, result, shares).items():
                chunks[column][parent] = replace(chunks[column][parent], children=children)
        return {at: replace(each, chunks=tuple(chunks[at])) for at, each in outcomes.items()}

    def children_of(
        self,
        parent: int,
        result: PartialResult,
        shares: Sequence[int],
        rng: np.random.Generator | None = None,
    ) -> Children:
        """Open one chunk. ``rng`` takes the place of the subdivision's own random numbers."""
        instance, games = self.instance, len(self.instance.games)
        if not (spans := self.subdivision.children(parent)):
            return {}
        parts = [
            self._in_game(at, parent, spans, result.attributions[at], shares, rng)
            for at in instance.games_of[parent]
        ]
        values, variance = np.sum(parts, axis=0)
        values, variance = instance.with_sampling_error(values / games, variance / games**2)
        variance = children_widened(variance, instance.games)
        places = [instance.recorder.place_of(span, instance.chunks[parent]) for span in spans]
        children = {}
        for place, column in enumerate(result.query.explained):
            # Roughly: a child's value is a mean over the other chunks' coalitions.
            noise = result.noise.in_values(len(spans))[column] if result.noise else 0.0
            found = values[:, place], variance[:, place] + noise / len(instance.chunks)
            children[column] = chunks_with_values(instance.input.text, spans, places, *found)
        return children

    def rehearse(self, parent: int, budget: int, rng: np.random.Generator, is_known: bool) -> int:
        """Draw the random numbers that opening a chunk would, and return the most calls it takes.

        This is for one game whose players are the chunks. ``is_known`` says whether all of its
        coalitions have been scored.
        """
        [own], pieces = self.instance.games, len(self.subdivision.children(parent))
        if own.closed_form:
            budget = self.subdivision.request(own, pieces).usual
        others = own.players - 1
        game = CachedGame(lambda masks: np.zeros((len(masks), 1)), others + pieces)
        owen_values(game, others, pieces, (np.zeros(1), np.zeros(1)), budget, rng)
        if own.closed_form:
            return 0
        joined = game.seen()[:, others:].sum(axis=1)
        return int(((joined > 0) & (joined < pieces)).sum()) if is_known else len(joined)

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
        self,
        at: int,
        chunk: int,
        spans: list[Span],
        result: Attributions,
        shares: Sequence[int],
        rng: np.random.Generator | None,
    ) -> tuple[Floats, Floats]:
        """Return the children's values and variances in one game: (children, columns)."""
        game = self.instance.games[at]
        if self.instance.method.on_tokens or len(spans) == 1:  # the children are sums of players
            child_of = np.where(np.equal(game.chunk_of, chunk), nearest(game.spans, spans), -1)
            return result.summed(child_of.tolist(), len(spans))

        parent = game.chunk_of.index(chunk)
        if game.closed_form and game.closed_form.opens(parent):
            values = game.closed_form.values_within(parent)
            return values, np.zeros_like(values)
        score, pieces = game.refined(parent, spans)
        if game.closed_form:  # whose scores take no calls, and so no share of them
            budget = self.subdivision.request(game, len(pieces)).usual
        elif self.top is None:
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
            rng or self.subdivision.generator(at, chunk),
        )
        return Attributions(values, stderr, result.base).summed(pieces, len(spans))
