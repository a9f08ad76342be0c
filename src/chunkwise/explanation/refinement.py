"""Drill-down: chunks opened into finer ones, whose values add up to their parent's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution.game import CachedGame
from chunkwise.attribution.owen import owen_values
from chunkwise.explanation.game import CallRequest
from chunkwise.explanation.instance import Subject
from chunkwise.explanation.methods import Attributions, Method
from chunkwise.text.spans import Span, nearest


@dataclass(frozen=True)
class Children:
    spans: list[Span]
    values: Floats  # (children, labels)
    variance: Floats


class Refiner:
    def __init__(self, subject: Subject, method: Method) -> None:
        self._subject, self._method = subject, method
        self.needs = self._needs()

    def open(
        self, chunks: list[int], shares: Sequence[Attributions], calls: list[int]
    ) -> dict[int, Children]:
        """Open these chunks. ``calls`` are what each of ``needs`` was given."""
        subject, opened = self._subject, {}
        for chunk in chunks:
            if not (spans := subject.children(chunk)):
                continue
            parts = [
                self._in_game(chunk, spans, at, shares[at], calls) for at in subject.games_of[chunk]
            ]
            values, variance = np.sum(parts, axis=0)
            mean = values / len(shares), variance / len(shares) ** 2
            opened[chunk] = Children(spans, *subject.by_label(*mean))
        return opened

    def _needs(self) -> list[CallRequest]:
        """Return a need for each chunk, or one that will do for whichever come top."""
        subject, top = self._subject, self._subject.settings.refine
        if self._method.on_tokens or not (top or subject.opens_every_chunk):
            return []
        needs = [self._need_of(chunk) for chunk in subject.games_of]
        if subject.opens_every_chunk:
            return needs
        least, usual = (sum(sorted(calls)[-top:]) for calls in zip(*needs, strict=True))
        return [CallRequest(least, usual)]

    def _need_of(self, chunk: int) -> CallRequest:
        subject, least, usual = self._subject, 0, 0
        spans = subject.children(chunk)
        for at in subject.games_of[chunk] if len(spans) > 1 else []:
            if (game := subject.games[at]).is_solved:
                continue
            _, child_of = game.opened(game.chunk_of.index(chunk), spans)
            need = subject.need_to_open(game, len(child_of))
            least, usual = least + need.least, usual + need.usual
        return CallRequest(least, usual)

    def _in_game(
        self, chunk: int, spans: list[Span], at: int, shares: Attributions, calls: list[int]
    ) -> tuple[Floats, Floats]:
        subject, game = self._subject, self._subject.games[at]
        if self._method.on_tokens or len(spans) == 1:  # the children are sums of players
            child_of = np.where(np.equal(game.chunk_of, chunk), nearest(game.spans, spans), -1)
            return shares.summed(child_of.tolist(), len(spans))

        parent = game.chunk_of.index(chunk)
        if game.is_solved:
            values = game.solution_within(parent)
            return values, np.zeros_like(values)
        score, pieces = game.opened(parent, spans)
        if subject.opens_every_chunk:
            budget = calls[chunk]
        else:  # each chunk gets as far from its least toward its usual as their pool did
            need, [pool] = subject.need_to_open(game, len(pieces)), self.needs
            plenty = (calls[0] - pool.least) / max(pool.usual - pool.least, 1)
            budget = int(need.least + plenty * (need.usual - need.least))
        values, stderr = owen_values(
            CachedGame(score, game.players - 1 + len(pieces)),
            game.players - 1,
            len(pieces),
            (shares.values[parent], shares.stderr[parent]),
            budget,
            subject.generator(at, chunk),
        )
        return Attributions(values, stderr, shares.base).summed(pieces, len(spans))
