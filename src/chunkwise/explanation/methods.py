"""The table of attribution methods. Each shares one game's score among its players."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution import integrated_gradients
from chunkwise.attribution.analytic import replica_values
from chunkwise.attribution.estimators import (
    budget_advice,
    choose,
    estimates,
    estimator_for,
    is_within,
    unsearched_advice,
)
from chunkwise.attribution.exceptions import exception_bound
from chunkwise.attribution.game import CachedGame, Estimate, Scorer
from chunkwise.attribution.top_k import TIE, TopK
from chunkwise.errors import InputError, counted
from chunkwise.explanation.drafts import Round, drafted_rounds
from chunkwise.explanation.game import CallRequest, ModelGame
from chunkwise.explanation.replicas import FROM_WORD_COUNTS, confirmed_replica
from chunkwise.models.base import TextModel
from chunkwise.models.outputs import Outputs

# Quadrature converges so fast that Integrated Gradients is always held to at least this.
_IG_TOLERANCE = 0.01
_MOST_IG_STEPS = 300


class Asked(Protocol):
    """These are the settings that methods read."""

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
class Target:
    """This is the score being explained."""

    scale: str
    focus: int  # the label asked about; or past the labels, a contrast
    explained: list[int]  # the labels that the method's calls serve
    settle: int | None = None  # the game may stop once so many of its top chunks are known
    beyond_budget: int = 0  # calls that each game may add in search of exceptions, if cheap


@dataclass(frozen=True)
class Attributions:
    """This is one game's result. Columns are the labels explained, but base covers every label."""

    values: Floats  # (players, labels)
    stderr: Floats
    base: Floats
    exact: bool = False
    # Where players will be summed: unit rows whose products are their errors' correlations.
    loadings: Floats | None = None
    surrogate: Scorer | None = None  # of Shapley values: the players' game, at no cost
    seen: Callable[[], Masks] | None = None  # the coalitions that were scored
    is_doubtful: bool = False  # the game jumps, and there were too few calls to allow for it
    gap: float = 0.0  # of an integral: how far it is from adding up, and whether it converged
    settled: bool = True
    draft: str | None = None  # what stood in for the model in most coalitions
    knows_top: bool = False  # the estimator stopped because the top chunks were known
    scored: Scorer | None = None  # gives the scores of those seen, if the values rest on them
    is_searched: bool = True  # or there were too few calls to look for a black box's exceptions
    extra_calls: int = 0  # that the search made, and that the values do not rest on
    exception_bound: float | None = None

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
    title: str
    on_tokens: bool  # its players are tokens, whose values are summed by chunk
    # Such a method scores no coalitions, so it has no random draws, no cache and no local E.
    uses_gradients: ClassVar[bool] = False

    @abstractmethod
    def check(self, asked: Asked) -> None:
        """Refuse settings that make no sense for this method."""

    @abstractmethod
    def removal(self, model: TextModel, asked: Asked) -> str:
        """Return how a chunk will be hidden, or refuse a model that the method cannot serve."""

    @abstractmethod
    def need(self, game: ModelGame, asked: Asked) -> CallRequest: ...

    def labels_served(self, outputs: Outputs, scale: str, focus: int) -> list[int]:
        return list(range(len(outputs.labels)))

    @abstractmethod
    def rounds(
        self, game: ModelGame, target: Target, asked: Asked, calls: int, seed: int
    ) -> Iterator[Attributions]:
        """Yield ever better shares. The last is the result."""

    @abstractmethod
    def verdict(
        self, error: float, shares: Sequence[Attributions], asked: Asked, budget: int
    ) -> tuple[bool, str | None]:
        """Say whether the values converged, and how to go further if that is called for."""


class Shapley(Method):
    def check(self, asked: Asked) -> None:
        if asked.steps is not None:
            raise InputError("steps is for the ig method; for SHAP, set the budget.")
        if asked.settle and asked.estimator != "auto":
            raise InputError(
                f"The {asked.estimator} estimator never stops early; leave settle or estimator out."
            )

    def removal(self, model: TextModel, asked: Asked) -> str:
        return model.resolve_removal(asked.removal)

    def need(self, game: ModelGame, asked: Asked) -> CallRequest:
        if game.is_solved:
            return CallRequest(1, 1)  # for the whole, which the closed form is checked against
        least = estimator_for(asked.estimator, game.players).least_calls(game.players)
        return CallRequest(least, choose(game, asked.estimator, None, asked.tolerance)[1])

    def rounds(
        self, game: ModelGame, target: Target, asked: Asked, calls: int, seed: int
    ) -> Iterator[Attributions]:
        if game.is_solved:
            values, base = game.solution()
            yield Attributions(values, np.zeros_like(values), base, exact=True, surrogate=game)
            return
        cached = CachedGame(game, game.players)
        replica, rng = None, np.random.default_rng([seed, 1])
        if may_draft := asked.draft and asked.estimator == "auto" and calls < 1 << game.players:
            spare = calls - self.need(game, asked).least
            replica = confirmed_replica(game, cached, spare, rng)
            calls -= max(cached.calls - 2, 0)

        def solve(
            of: CachedGame, budget: int, tolerance: float, leaders: TopK | None
        ) -> Iterator[Estimate]:
            goal = budget, tolerance, seed, target.focus, leaders, target.beyond_budget
            return estimates(of, asked.estimator, *goal)

        if replica:
            solved = replica_values(replica, asked.tolerance, target.focus, rng)
            rounds = iter([Round(solved, cached, FROM_WORD_COUNTS)])
        else:
            leaders = TopK(target.settle, tuple(game.chunk_of)) if target.settle else None
            drafts, goal = game.drafts() if may_draft else [], (calls, asked.tolerance, leaders)
            rounds = drafted_rounds(cached, drafts, solve, goal, target.focus, rng)
        for found, scored, draft in rounds:
            loadings = None
            if self.on_tokens and not found.exact:
                variances, directions = np.linalg.eigh(found.covariance)
                loadings = _unit_rows(directions * np.sqrt(np.maximum(variances, 0)))
            stderr, base = np.sqrt(found.variance), cached.ends()[0]
            about = found.surrogate, scored.seen, found.is_doubtful
            yield Attributions(
                found.values,
                stderr,
                base,
                found.exact,
                loadings,
                *about,
                draft=draft,
                knows_top=found.is_settled,
                scored=None if replica else scored,
                is_searched=found.is_searched,
                extra_calls=scored.extra_calls,
                exception_bound=None if replica else exception_bound(scored),
            )

    def verdict(
        self, error: float, shares: Sequence[Attributions], asked: Asked, budget: int
    ) -> tuple[bool, str | None]:
        if not all(each.exact for each in shares) and not any(it.values.any() for it in shares):
            return False, (
                "The model gave one score to everything that was tried, which was not every "
                "combination. A rare one may still change it, so no value is known to be zero."
            )
        if any(each.is_doubtful for each in shares):
            return False, (
                f"The budget of {budget:,} calls ran out too soon for a model whose score moves in "
                "jumps. The intervals are widened by a rule of thumb; raise the budget."
            )
        if is_within(error, asked.tolerance) and not all(each.is_searched for each in shares):
            return False, unsearched_advice(budget)
        if asked.settle and any(each.knows_top for each in shares):
            return is_within(error, asked.tolerance), (
                f"It stopped early, as asked, once the top {counted(asked.settle, 'chunk')} had "
                f"settled: very likely no other beats one there by more than {TIE:.0%} of the "
                f"largest effect. The estimated error of the values is {error:.0%}."
            )
        return is_within(error, asked.tolerance), budget_advice(budget, error, asked.tolerance)


class IntegratedGradients(Method):
    uses_gradients = True

    def check(self, asked: Asked) -> None:
        if asked.estimator != "auto":
            raise InputError("estimator is for SHAP; for the ig method's fixed rule, set steps.")
        if asked.settle:
            raise InputError("settle is for SHAP, which can stop early; leave it out with ig.")
        if asked.versus is not None:
            raise InputError("versus is for SHAP, whose calls serve every label; leave ig out.")
        if asked.removal == "delete":
            raise InputError(
                "Integrated Gradients needs a token to start from; use removal unk or mask."
            )

    def removal(self, model: TextModel, asked: Asked) -> str:
        if not model.has_gradients:
            raise InputError(
                "Integrated Gradients needs the gradients of a Hugging Face encoder or decoder, "
                'and this model has none to give; use SHAP (method "shap"), which works with any '
                "model."
            )
        return asked.removal or "unk"  # nothing is removed: the path starts from this token

    def need(self, game: ModelGame, asked: Asked) -> CallRequest:
        # One call is for the whole text, and for the fixed rule one is for the baseline.
        if asked.steps:
            return CallRequest(asked.steps + 2, asked.steps + 2)
        return CallRequest(integrated_gradients.FEWEST_STEPS + 1, _MOST_IG_STEPS + 1)

    def labels_served(self, outputs: Outputs, scale: str, focus: int) -> list[int]:
        """A gradient serves one label, or both of two rivals, which mirror each other."""
        is_mirrored = outputs.kind == "logits" and len(outputs.labels) == 2 and scale != "logit"
        return [0, 1] if is_mirrored else [focus]

    def rounds(
        self, game: ModelGame, target: Target, asked: Asked, calls: int, seed: int
    ) -> Iterator[Attributions]:
        path, bases = game.path(target.focus), []

        def slopes(points: Floats) -> tuple[Floats, Floats]:
            outputs, gradients = path(points)
            scores = outputs.on(target.scale)
            bases.extend(scores[points == 0])
            return scores[:, target.focus], gradients

        groups = np.unique(game.chunk_of, return_index=True)[1]
        tolerance = min(asked.tolerance, _IG_TOLERANCE)
        integrals = integrated_gradients.adaptive_integrals(slopes, groups, calls - 1, tolerance)
        if asked.steps:
            [base], _ = slopes(np.zeros(1))
            total = game.whole().on(target.scale)[0, target.focus] - base
            integrals = iter([integrated_gradients.gauss_legendre(slopes, asked.steps, total)])
        signs = np.where(np.equal(target.explained, target.focus), 1, -1)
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
        self, error: float, shares: Sequence[Attributions], asked: Asked, budget: int
    ) -> tuple[bool, str | None]:
        converged, gap = all(it.settled for it in shares), max(it.gap for it in shares)
        if converged or (gap <= _IG_TOLERANCE and not asked.tolerance):
            return converged, None
        remedy = "raise steps or leave it out" if asked.steps else "raise the budget"
        return False, (
            f"Integrated Gradients did not converge: the values miss score − base by {gap:.1%} and "
            f"their estimated error is {error:.1%}. To go further, {remedy}, or use SHAP."
        )


METHODS: dict[str, Method] = {
    "shap": Shapley("Shapley values", on_tokens=False),
    "shap-indirect": Shapley("Shapley values of tokens, summed", on_tokens=True),
    "ig": IntegratedGradients("Integrated Gradients", on_tokens=True),
}


def _unit_rows(matrix: Floats) -> Floats:
    result: Floats = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-150)
    return result
