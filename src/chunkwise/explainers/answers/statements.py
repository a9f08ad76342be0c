"""Estimating each statement's values from one set of calls.

Each statement has its own sources, so each gets its own fit, and adds calls until it is within the
tolerance. A fit is linear in the scores, so a statement's tokens add up to it. The whole answer's
values are the sum of the statements'.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import cast

import numpy as np

from chunkwise.attribution.estimators import is_within
from chunkwise.attribution.game import relative_error
from chunkwise.explainers.text.game import TextGame
from chunkwise.explanation.answer import least_moves, origin_of
from chunkwise.explanation.game import ModelGame
from chunkwise.explanation.methods import Attributions, MethodSettings, Query, Shapley
from chunkwise.explanation.settings import Settings
from chunkwise.models.generative import AnswerScorer
from chunkwise.models.masker import ShortcutUse
from chunkwise.notes import Note

UNMOVED = ("model", "repeated", "not made")  # whose small values are not held to the tolerance
_LOOSE_TOLERANCES = (1.0, 0.5, 0.25)  # tried in turn, while a statement may prove to be unmoved


@dataclass(frozen=True)
class StatementAttributions(Attributions):
    fits: tuple[Attributions, ...] = ()  # one for each statement, made with that in focus


@dataclass(frozen=True)
class ByStatement(Shapley):
    """Shapley values of a game whose columns are an ``AnswerScorer``'s."""

    statement_of: tuple[int, ...]  # for each piece
    count: int
    scale: str

    @classmethod
    def of(cls, scorer: AnswerScorer) -> "ByStatement":
        count = len(scorer.answer.statements)
        return cls("Shapley values", False, tuple(scorer.statement_of), count, scorer.scale)

    def rounds(
        self, game: ModelGame, query: Query, settings: MethodSettings, calls: int, seed: int
    ) -> Iterator[Attributions]:
        counter, (base, score) = cast(TextGame, game).evaluator.counter, game.ends()
        gains = abs(score - base)[1 : 1 + self.count]
        fits: dict[int, Attributions] = {}
        fitted_at = dict.fromkeys(np.argsort(-gains.round(6), kind="stable").tolist(), -1)
        # One statement's calls serve the others too, so those are fitted again after it.
        while fitted_at[at := min(fitted_at, key=fitted_at.__getitem__)] < counter.asked:
            tolerance = settings.tolerance
            may_be_unmoved = gains[at] < least_moves(base[1 + at], self.scale)[1]
            loose = [it for it in _LOOSE_TOLERANCES if may_be_unmoved and it > tolerance >= 0.01]
            loose = loose if settings.estimator == "auto" else []
            for aim in (*loose, tolerance):
                if aim != tolerance and at in fits and self._is_moved(fits[at], at):
                    continue
                own = replace(query, focus=1 + at, first_look=query.first_look and not fits)
                aimed = replace(cast(Settings, settings), tolerance=aim)
                for fits[at] in super().rounds(game, own, aimed, calls, seed):
                    yield self._gathered(fits, fits[at])
                if fits[at].exact or settings.estimator != "auto":  # its fit has no focus
                    return
                if self._origin(fits[at], at) in UNMOVED:
                    break
            fitted_at[at] = counter.asked

    def verdict(
        self, error: float, results: Sequence[Attributions], settings: MethodSettings, budget: int
    ) -> tuple[bool, Note | None]:
        """Judge by the worst of the statements that depend on the context."""
        found = cast(StatementAttributions, results[0])
        held = [at for at in range(self.count) if self._origin(found, at) not in UNMOVED]
        errors = [
            relative_error(found.values[:, 1 + at], found.stderr[:, 1 + at] ** 2) for at in held
        ]
        unsettled = [
            it for at, it in zip(held, errors, strict=True) if not found.fits[at].knows_top
        ]
        if not is_within(max(unsettled, default=0.0), settings.tolerance):
            found = replace(found, knows_top=False)  # another statement's may have settled
        converged, note = super().verdict(max(errors, default=0.0), [found], settings, budget)
        if note and note.code == "settled":
            note = Note(note.code, f"{note} That is of each statement, and not of their sum.")
        return converged, note

    def _origin(self, found: Attributions, at: int) -> str:
        values, base = found.values[:, 1 + at], float(found.base[1 + at])
        return origin_of(values, found.stderr[:, 1 + at], base, base + values.sum(), self.scale)

    def _is_moved(self, found: Attributions, at: int) -> bool:
        return self._origin(found, at) in ("context", "opposed")

    def _gathered(self, fits: Mapping[int, Attributions], latest: Attributions) -> Attributions:
        """Take each statement's columns from its own fit, or from the latest until it has one."""
        each = [latest if latest.exact else fits.get(at, latest) for at in range(self.count)]
        owner = np.r_[-1, range(self.count), self.statement_of]
        values, stderr = latest.values.copy(), latest.stderr.copy()
        for at, fit in enumerate(each):
            own = owner == at
            values[:, own], stderr[:, own] = fit.values[:, own], fit.stderr[:, own]
        statements = slice(1, 1 + self.count)
        values[:, 0] = values[:, statements].sum(axis=1)
        # One fit knows how its statements' errors are related, and several do not. They rest on the
        # same calls, so are far from independent; but a sum's error is at most the errors' sum.
        if any(fit is not latest for fit in each):
            stderr[:, 0] = stderr[:, statements].sum(axis=1)
        own_fields = {it.name: getattr(latest, it.name) for it in fields(Attributions)}
        return replace(
            StatementAttributions(**own_fields, fits=tuple(each)),
            values=values,
            stderr=stderr,
            is_unreliable=any(fit.is_unreliable for fit in each),
            knows_top=any(fit.knows_top for fit in each),
            draft=next((fit.draft for fit in each if fit.draft), None),
            shortcuts=_once_each([use for fit in each for use in fit.shortcuts]),
        )


def _once_each(uses: list[ShortcutUse]) -> tuple[ShortcutUse, ...]:
    """A shortcut counts as used if it served any statement."""
    found: dict[str, ShortcutUse] = {}
    for use in uses:
        if use.used or use.name not in found:
            found[use.name] = use
    return tuple(found.values())
