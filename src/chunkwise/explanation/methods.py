"""The table of attribution methods. Each shares one game's score among its players."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution import integrated_gradients
from chunkwise.attribution.estimators import (
    budget_advice,
    choose,
    estimates,
    estimator_for,
    is_within,
    unsearched_advice,
)
from chunkwise.attribution.exception_search import exception_bound
from chunkwise.attribution.game import TIE, CachedGame, Estimate, History, Scorer, TopK
from chunkwise.attribution.gp.effort import LIGHT, effort_for
from chunkwise.errors import InputError, counted
from chunkwise.explanation.drafts import DraftShortcut
from chunkwise.explanation.game import CallRequest, DifferentiableGame, ModelGame
from chunkwise.explanation.shortcuts import (
    ClosedFormShortcut,
    Corrected,
    Round,
    Shortcut,
    Task,
    solve,
)
from chunkwise.models.base import TextModel
from chunkwise.models.masker import Declined, ShortcutUse
from chunkwise.models.outputs import Outputs
from chunkwise.notes import Note

# Quadrature converges so fast that Integrated Gradients is always held to at least this.
_IG_TOLERANCE = 0.01
_MOST_IG_STEPS = 300
# Fewer players are soon enumerated. With more, a first look may pick coalitions that go unused.
_FIRST_LOOK_PLAYERS = range(4, 41)


class MethodSettings(Protocol):
    """The part of ``Settings`` that methods read. That class imports this module for its checks."""

    @property
    def estimator(self) -> str: ...
    @property
    def draft(self) -> bool: ...
    @property
    def removal(self) -> str | None: ...
    @property
    def settle(self) -> int | None: ...
    @property
    def steps(self) -> int | None: ...
    @property
    def tolerance(self) -> float: ...
    @property
    def versus(self) -> object: ...


@dataclass(frozen=True)
class Query:
    """What is asked of each of an input's games, once the model's labels are known."""

    scale: str
    focus: int  # the column asked about: a label, or the contrast that follows the labels
    explained: list[int]  # the columns that the method's calls serve
    settle: int | None = None  # the game may stop once so many of its top chunks are known
    beyond_budget: int = 0  # calls that each game may add in search of exceptions, if cheap
    first_look: bool = False  # someone is watching, and wants rough values early


@dataclass(frozen=True)
class Attributions:
    """One game's values. Columns are those explained, but ``base`` covers every label."""

    values: Floats  # (players, columns)
    stderr: Floats
    base: Floats
    exact: bool = False
    # Where players will be summed: unit rows whose products are their errors' correlations.
    loadings: Floats | None = None
    # Of Shapley values.
    surrogate: Scorer | None = None  # the players' game, at no cost
    scored: CachedGame | None = None  # the coalitions and scores that the values rest on
    is_unreliable: bool = False  # the game jumps, and there were too few calls to allow for it
    knows_top: bool = False  # the estimator stopped because the top chunks were known
    is_searched: bool = True  # or there were too few calls to look for a black box's exceptions
    extra_calls: int = 0  # that the search made, and that the values do not rest on
    exception_bound: float | None = None
    draft: str | None = None  # what stood in for the model in most coalitions
    corrected: Corrected | None = None  # its coalitions, where ``scored`` has only the model's
    shortcuts: tuple[ShortcutUse, ...] = ()  # those that were tried, in order
    # Of an integral: how far it is from adding up, and whether it converged.
    gap: float = 0.0
    settled: bool = True

    def summed(self, group_of: Sequence[int], groups: int) -> tuple[Floats, Floats]:
        """Return the values and variances of groups of players. The group -1 is left out."""
        group = np.array(group_of, dtype=np.intp)

        def total(rows: Floats) -> Floats:
            sums = np.zeros((groups + 1, rows.shape[1]))
            np.add.at(sums, group, rows)
            return sums[:-1]

        if self.loadings is None:
            return total(self.values), total(self.stderr**2)
        errors = (total(stderr[:, None] * self.loadings) for stderr in self.stderr.T)
        return total(self.values), np.column_stack([(each**2).sum(axis=1) for each in errors])


@dataclass(frozen=True)
class Method(ABC):
    """A way to share one game's score among its players."""

    title: str
    on_tokens: bool  # its players are tokens, whose values are summed by chunk
    # Such a method scores no coalitions, so it has no random draws, no cache and no local E.
    uses_gradients: ClassVar[bool] = False

    @abstractmethod
    def check(self, settings: MethodSettings) -> None:
        """Refuse settings that make no sense for this method."""

    @abstractmethod
    def removal(self, model: TextModel, settings: MethodSettings) -> str:
        """Return how a chunk will be hidden, or refuse a model that the method cannot serve."""

    @abstractmethod
    def request(self, game: ModelGame, settings: MethodSettings) -> CallRequest: ...

    def labels_served(self, outputs: Outputs, scale: str, focus: int) -> list[int]:
        return list(range(len(outputs.labels)))

    @abstractmethod
    def rounds(
        self, game: ModelGame, query: Query, settings: MethodSettings, calls: int, seed: int
    ) -> Iterator[Attributions]:
        """Yield ever better values. The last is the result."""

    @abstractmethod
    def verdict(
        self, error: float, results: Sequence[Attributions], settings: MethodSettings, budget: int
    ) -> tuple[bool, Note | None]:
        """Say whether the values converged, and how to go further if that is called for."""


class Shapley(Method):
    def check(self, settings: MethodSettings) -> None:
        if settings.steps is not None:
            raise InputError('`steps=` is for `method="ig"`; for SHAP, set `budget=`.')
        if settings.settle and settings.estimator != "auto":
            raise InputError(
                f"The {settings.estimator} estimator never stops early; leave out `settle=` or "
                "`estimator=`."
            )

    def removal(self, model: TextModel, settings: MethodSettings) -> str:
        return model.traits.resolve_removal(settings.removal)

    def request(self, game: ModelGame, settings: MethodSettings) -> CallRequest:
        if game.closed_form:
            return CallRequest(1, 1)  # for the whole, which the closed form is checked against
        least = estimator_for(settings.estimator, game.players).least_calls(game.players)
        return CallRequest(least, choose(game, settings.estimator, None, settings.tolerance)[1])

    def rounds(
        self, game: ModelGame, query: Query, settings: MethodSettings, calls: int, seed: int
    ) -> Iterator[Attributions]:
        """Start from all that earlier runs scored of this game, which counts within ``calls``."""
        remembering, shortcuts = game.remembering(), _shortcuts_for(game, settings, calls)

        def estimate(
            of: CachedGame, budget: int, tolerance: float, top_k: TopK | None
        ) -> Iterator[Estimate]:
            goal = budget, tolerance, seed, query.focus, top_k, query.beyond_budget
            return estimates(of, settings.estimator, *goal)

        def task(of: CachedGame) -> Task:
            return Task(
                game=of,
                calls=calls,
                least_calls=self.request(game, settings).least,
                tolerance=settings.tolerance,
                focus=query.focus,
                top_k=TopK(query.settle, tuple(game.chunk_of)) if query.settle else None,
                rng=np.random.default_rng([seed, 1]),
                estimate=estimate,
            )

        if not remembering.is_resumed:
            game.remember(History())  # one round alone is a preview, which must change no result
            if query.first_look and not self.on_tokens and settings.estimator == "auto":
                with suppress(Declined):  # a draft's pass may fail, which the estimate will report
                    yield from _first_look(task(CachedGame(game, game.players)), shortcuts)
        for found, tried in solve(task(remembering), shortcuts):
            yield self._attributions(found, tried)
            game.remember(remembering.history)

    def _attributions(self, found: Round, tried: tuple[ShortcutUse, ...]) -> Attributions:
        estimate, game = found.estimate, found.game
        loadings = None
        if self.on_tokens and not estimate.exact:
            variances, directions = np.linalg.eigh(estimate.covariance)
            loadings = _unit_rows(directions * np.sqrt(np.maximum(variances, 0)))
        return Attributions(
            estimate.values,
            np.sqrt(estimate.variance),
            found.base,
            estimate.exact,
            loadings,
            surrogate=estimate.surrogate,
            scored=game,
            is_unreliable=estimate.is_unreliable,
            knows_top=estimate.is_settled,
            is_searched=estimate.is_searched,
            extra_calls=game.extra_calls if game else 0,
            exception_bound=exception_bound(game) if game else None,
            draft=found.stand_in,
            corrected=found.corrected,
            shortcuts=tried,
        )

    def verdict(
        self, error: float, results: Sequence[Attributions], settings: MethodSettings, budget: int
    ) -> tuple[bool, Note | None]:
        if not all(each.exact for each in results) and not any(it.values.any() for it in results):
            return False, Note(
                "constant-score",
                "The model gave one score to everything that was tried, which was not every "
                "combination. A rare one may still change it, so no value is known to be zero.",
            )
        if any(each.is_unreliable for each in results):
            return False, Note(
                "not-converged",
                f"The budget of {budget:,} calls ran out too soon for a model whose score moves in "
                "jumps. The intervals are widened by a rule of thumb; raise the budget.",
            )
        converged = is_within(error, settings.tolerance)
        if converged and not all(each.is_searched for each in results):
            return False, Note("not-searched", unsearched_advice(budget))
        if settings.settle and any(each.knows_top for each in results):
            return converged, Note(
                "settled",
                f"It stopped early, as asked, once the top {counted(settings.settle, 'chunk')} had "
                f"settled: very likely no other beats one there by more than {TIE:.0%} of the "
                f"largest effect. The estimated error of the values is {error:.0%}.",
            )
        advice = budget_advice(budget, error, settings.tolerance)
        return converged, Note("not-converged", advice) if advice else None


class IntegratedGradients(Method):
    uses_gradients = True

    def check(self, settings: MethodSettings) -> None:
        if settings.estimator != "auto":
            raise InputError("`estimator=` is for SHAP; for Integrated Gradients, set `steps=`.")
        if settings.settle:
            raise InputError("`settle=` is for SHAP, which can stop early; leave it out with ig.")
        if settings.versus is not None:
            raise InputError("`versus=` is for SHAP, whose calls serve every label; leave ig out.")
        if settings.removal == "delete":
            raise InputError(
                'Integrated Gradients needs a token to start from; use `removal="unk"` or '
                '`removal="mask"`.'
            )

    def removal(self, model: TextModel, settings: MethodSettings) -> str:
        if not model.traits.has_gradients:
            raise InputError(
                "Integrated Gradients needs the gradients of a Hugging Face encoder or decoder, "
                'and this model has none to give; use `method="shap"`, which works with any '
                "model."
            )
        return settings.removal or "unk"  # nothing is removed: the path starts from this token

    def request(self, game: ModelGame, settings: MethodSettings) -> CallRequest:
        # One call is for the whole text, and for the fixed rule one is for the baseline.
        if settings.steps:
            return CallRequest(settings.steps + 2, settings.steps + 2)
        return CallRequest(integrated_gradients.FEWEST_STEPS + 1, _MOST_IG_STEPS + 1)

    def labels_served(self, outputs: Outputs, scale: str, focus: int) -> list[int]:
        """A gradient serves one label, or both of two rivals, which mirror each other."""
        is_mirrored = outputs.kind == "logits" and len(outputs.labels) == 2 and scale != "logit"
        return [0, 1] if is_mirrored else [focus]

    def rounds(
        self, game: ModelGame, query: Query, settings: MethodSettings, calls: int, seed: int
    ) -> Iterator[Attributions]:
        assert isinstance(game, DifferentiableGame)
        path, bases = game.path(query.focus), []

        def slopes(points: Floats) -> tuple[Floats, Floats]:
            outputs, gradients = path(points)
            scores = outputs.on(query.scale)
            bases.extend(scores[points == 0])
            return scores[:, query.focus], gradients

        groups = np.unique(game.chunk_of, return_index=True)[1]
        tolerance = min(settings.tolerance, _IG_TOLERANCE)
        integrals = integrated_gradients.adaptive_integrals(slopes, groups, calls - 1, tolerance)
        if settings.steps:
            [base], _ = slopes(np.zeros(1))
            total = game.whole().on(query.scale)[0, query.focus] - base
            integrals = iter([integrated_gradients.gauss_legendre(slopes, settings.steps, total)])
        signs = np.where(np.equal(query.explained, query.focus), 1, -1)
        for integral in integrals:
            yield Attributions(
                np.outer(integral.values, signs),
                np.outer(np.linalg.norm(integral.errors, axis=0), abs(signs)),
                bases[0],
                loadings=_unit_rows(integral.errors.T),
                gap=integral.gap,
                settled=integral.settled(groups, tolerance),
            )

    def verdict(
        self, error: float, results: Sequence[Attributions], settings: MethodSettings, budget: int
    ) -> tuple[bool, Note | None]:
        converged, gap = all(it.settled for it in results), max(it.gap for it in results)
        if converged or (gap <= _IG_TOLERANCE and not settings.tolerance):
            return converged, None
        remedy = "raise `steps=` or leave it out" if settings.steps else "raise the budget"
        return False, Note(
            "not-converged",
            f"Integrated Gradients did not converge: the values miss score − base by {gap:.1%} and "
            f"their estimated error is {error:.1%}. To go further, {remedy}, or use SHAP.",
        )


METHODS: dict[str, Method] = {
    "shap": Shapley("Shapley values", on_tokens=False),
    "shap-indirect": Shapley("Shapley values of tokens, summed", on_tokens=True),
    "ig": IntegratedGradients("Integrated Gradients", on_tokens=True),
}


def _first_look(task: Task, shortcuts: Sequence[Shortcut]) -> Iterator[Attributions]:
    """Yield rough values after about one call a chunk, if the model is slow.

    The estimator picks coalitions greedily, so those that it would pick on the least budget are
    the ones that its first round begins with. Scoring them sooner costs nothing.
    """
    scored, least, used = task.game, task.least_calls, tuple[ShortcutUse, ...]()
    if scored.players not in _FIRST_LOOK_PLAYERS or task.calls <= 3 * least:
        return
    if effort_for(scored.seconds, scored.players) is LIGHT:
        return
    for draft in (each for each in shortcuts if isinstance(each, DraftShortcut)):
        with suppress(Declined):
            scored, used = draft.checked(task), (ShortcutUse(draft.name, used=True),)
            break
    found = next(task.estimate(scored.resumed(), least, task.tolerance, None))
    yield Attributions(found.values, np.sqrt(found.variance), task.game.ends()[0], shortcuts=used)


def _shortcuts_for(game: ModelGame, settings: MethodSettings, calls: int) -> Sequence[Shortcut]:
    if game.closed_form:
        return [ClosedFormShortcut(game.closed_form, game)]
    # A stand-in for the model gains nothing where the budget covers every coalition.
    if settings.draft and settings.estimator == "auto" and calls < 1 << game.players:
        return game.shortcuts()
    return []


def _unit_rows(matrix: Floats) -> Floats:
    result: Floats = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-150)
    return result
