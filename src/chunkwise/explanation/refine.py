"""Drill-down: the top chunks as finer ones, whose values add up to their parent's."""

from dataclasses import dataclass

import numpy as np

from chunkwise.attribution.game import Floats, Ledger, Masks
from chunkwise.attribution.owen import FEWEST_ORDERS, owen_values
from chunkwise.explanation.budget import Need
from chunkwise.explanation.layout import Layout, Window, pieces_of
from chunkwise.explanation.methods import Shares, Target
from chunkwise.explanation.settings import Settings
from chunkwise.text.languages import language_code
from chunkwise.text.spans import Span, owners, tiling

_USUAL_ORDERS = 16
_ENUMERATED_IF_EXACT = 2**14
# The first of these that cuts a chunk in two or more is its default refinement.
_FINER = {"word": ("token",), "phrase": ("word",)}
_FINER_OTHERWISE = ("sentence", "phrase", "word")


@dataclass(frozen=True)
class Children:
    spans: list[Span]
    values: Floats  # (children, labels)
    stderr: Floats


class Refiner:
    def __init__(self, layout: Layout, settings: Settings) -> None:
        self._layout, self._settings = layout, settings
        self._windows_of: dict[int, list[int]] = {}
        for at, window in enumerate(layout.windows):
            for chunk in set(window.chunk_of):
                self._windows_of.setdefault(chunk, []).append(at)

    def need(self) -> Need:
        """Enough for whichever chunks come top. Methods that sum over tokens need no calls."""
        if not self._settings.refine or self._settings.method != "shap":
            return Need(0, 0)
        needs = [self._need_of(chunk) for chunk in self._windows_of]
        least, usual = (
            sum(sorted(calls, reverse=True)[: self._settings.refine])
            for calls in ([need.least for need in needs], [need.usual for need in needs])
        )
        return Need(least, usual)

    def refine(
        self, chunks: list[int], shares: list[Shares], target: Target, calls: int
    ) -> dict[int, Children]:
        need = self.need()
        # 0 at the least that will do and 1 at the usual; the same for every chunk.
        plenty = (calls - need.least) / max(need.usual - need.least, 1)
        refined = {}
        for chunk in chunks:
            spans = self._pieces(chunk)
            if len(spans) < 2:
                continue
            values, variance = np.zeros((2, len(spans), len(target.explained)))
            for at in self._windows_of[chunk]:
                more, more_variance = self._in_window(chunk, spans, at, shares[at], target, plenty)
                values += more
                variance += more_variance
            windows = len(self._layout.windows)
            refined[chunk] = Children(spans, values / windows, np.sqrt(variance) / windows)
        return refined

    def _in_window(
        self, chunk: int, spans: list[Span], at: int, shares: Shares, target: Target, plenty: float
    ) -> tuple[Floats, Floats]:
        window = self._layout.windows[at]
        if self._settings.method != "shap":
            child_of = _nearest(window.players, spans)
            inside = np.equal(window.chunk_of, chunk)
            return shares.summed(np.where(inside, child_of, -1).tolist(), len(spans))

        parent = window.chunk_of.index(chunk)
        pieces = window.reading.players(tiling(spans, window.players[parent]))
        before, after = window.players[:parent], window.players[parent + 1 :]
        others = len(before) + len(after)
        game = window.reading.game([*before, *pieces, *after], target.removal)

        def score(masks: Masks) -> Floats:
            in_order = [masks[:, :parent], masks[:, others:], masks[:, parent:others]]
            return game(np.hstack(in_order)).on(target.scale)

        need = self._need_in(window, len(pieces))
        values, stderr = owen_values(
            Ledger(score),
            others,
            len(pieces),
            (shares.values[parent], shares.stderr[parent]),
            int(need.least + plenty * (need.usual - need.least)),
            np.random.default_rng([self._settings.seed, at, chunk]),
        )
        child_of = _nearest(pieces, spans)
        return Shares(values, stderr, None, shares.base, False).summed(child_of, len(spans))

    def _pieces(self, chunk: int) -> list[Span]:
        settings = self._settings
        readings = [self._layout.windows[at].reading for at in self._windows_of[chunk]]
        finer = _FINER.get(settings.by, _FINER_OTHERWISE)
        for by in [settings.refine_by] if settings.refine_by else finer:
            spans = pieces_of(
                self._layout.chunks[chunk], by, readings, language_code(settings.language)
            )
            if len(spans) > 1:
                break
        return spans

    def _need_of(self, chunk: int) -> Need:
        spans = self._pieces(chunk)
        needs = []
        for at in self._windows_of[chunk] if len(spans) > 1 else []:
            window = self._layout.windows[at]
            parent = window.players[window.chunk_of.index(chunk)]
            needs.append(self._need_in(window, len(window.reading.players(tiling(spans, parent)))))
        return Need(sum(need.least for need in needs), sum(need.usual for need in needs))

    def _need_in(self, window: Window, pieces: int) -> Need:
        every = 2 ** (len(window.players) - 1 + pieces)
        if self._settings.estimator == "exact" and every <= _ENUMERATED_IF_EXACT:
            return Need(every, every)
        least, usual = (
            min(every, orders * (pieces + 1)) for orders in (FEWEST_ORDERS, _USUAL_ORDERS)
        )
        return Need(least, usual)


def _nearest(pieces: list[Span], spans: list[Span]) -> list[int]:
    """The span that each piece is in; one between spans goes with the span before."""
    everything = Span(0, max(spans[-1].end, pieces[-1].end))
    return owners(pieces, tiling(spans, everything))
