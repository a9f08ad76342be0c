"""The vocabulary of the estimators: a game, the goal of estimating it, and an estimate.

A game gives each coalition of its players a score for each output. A coalition is a row of
booleans, true for the players that are kept. One output, the *focus*, steers the search and is held
to the tolerance. A *call* is the scoring of one coalition.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

import numpy as np
from numpy.typing import ArrayLike

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.errors import ModelError, describe

GameFunction = Callable[[Masks], ArrayLike]  # -> (coalitions,) or (coalitions, outputs)
Scorer = Callable[[Masks], Floats]  # -> (coalitions, outputs)

_COALITIONS_AT_ONCE = 4096
CHEAP_SECONDS = 1.0  # calls count as cheap until they have taken this long in all
_SHARE_TIED = 0.15  # of scores; repeated or empty chunks can cause fewer ties than this

TIE = 0.1  # effects tie if they differ by less than this share of the largest
_CONFIDENCE = 0.95
_DRAWS = 1000
_LEAST_EMPHASIS = 0.15  # no player gets none, since every value is still reported


class Game(ABC):
    """A function from coalitions to scores, which is all that an estimator knows of a model."""

    players: int
    # The expected time of a call, if known. It is not measured, so that a seed gives one result.
    seconds: float | None = None
    affordable = 0  # a game with at most this many coalitions is enumerated by default
    is_smooth = False  # it has no hand-written rules, so it need not be searched for exceptions
    is_rounded = False  # its scores may tie though it does not move in steps

    @abstractmethod
    def __call__(self, masks: Masks) -> Floats:
        """Score coalitions: (coalitions, players) -> (coalitions, outputs)."""

    def costs(self, masks: Masks) -> Floats | None:
        """Return the relative cost of scoring each coalition, or None if all cost the same."""
        return None

    def has_time_for(self, calls: int) -> bool:
        """Say whether this many more calls would be cheap, judging by the time taken so far."""
        return False

    def ends(self) -> Floats:
        """Return the scores of the empty and the full coalition."""
        return self(empty_and_full(self.players))


@dataclass(frozen=True)
class TopK:
    """A stopping rule: stop once it is clear which ``count`` chunks have the largest effects.

    An effect is the absolute value of a chunk's Shapley value. The rule draws plausible true values
    from the estimate's normal distribution, and compares their ranking with the estimate's.
    """

    count: int
    chunk_of: tuple[int, ...]  # for each player; tokens are summed by chunk

    def are_known(self, values: Floats, covariance: Floats) -> bool:
        """Say whether, in 95% of draws, no other chunk beats a top one by more than a tie."""
        in_top, sizes = self._sampled_effects(values, covariance)
        if in_top.all() or not values.any():  # nothing to tell apart, so no reason to stop
            return False
        excess = sizes[:, ~in_top].max(axis=1) - sizes[:, in_top].min(axis=1)
        return bool(np.mean(excess <= TIE * sizes.max(axis=1)) >= _CONFIDENCE)

    def emphasis(self, values: Floats, covariance: Floats) -> Floats:
        """Weigh each player by how uncertain it is that its chunk is in the top."""
        in_top, sizes = self._sampled_effects(values, covariance)
        chance = (sizes >= np.sort(sizes, axis=1)[:, [-in_top.sum()]]).mean(axis=0)
        uncertainty = np.sqrt(chance * (1 - chance))
        by_chunk: Floats = _LEAST_EMPHASIS + uncertainty / (uncertainty.max() or 1)
        return by_chunk[self._chunk_index]

    @property
    def _chunk_index(self) -> Indices:
        return np.unique(self.chunk_of, return_inverse=True)[1]

    def _sampled_effects(self, values: Floats, covariance: Floats) -> tuple[Masks, Floats]:
        """Return which chunks are in the top now, and draws of the effects: (draws, chunks)."""
        groups = self._chunk_index
        members = (groups == np.arange(groups.max() + 1)[:, None]).astype(np.float64)
        values, covariance = members @ values, members @ covariance @ members.T
        variances, directions = np.linalg.eigh(covariance)
        # The symmetric root does not depend on the signs that LAPACK gives its vectors.
        root = (directions * np.sqrt(np.maximum(variances, 0))) @ directions.T
        errors = np.random.default_rng(0).standard_normal((_DRAWS, len(values))) @ root
        in_top = np.zeros(len(values), dtype=bool)
        in_top[np.argsort(-abs(values), kind="stable")[: self.count]] = True
        return in_top, abs(values + errors)


@dataclass(frozen=True)
class Goal:
    """When an estimator should stop: at the budget, or once the focus is within the tolerance."""

    budget: int
    tolerance: float
    focus: int
    rng: np.random.Generator
    top_k: TopK | None = None  # if given, it also stops as soon as the top chunks are known
    beyond_budget: int = 0  # extra calls that the search for exceptions may make if they are cheap

    def budget_for(self, game: "CachedGame") -> int:
        """Return the budget, less what the search for exceptions has used of it."""
        return self.budget - max(game.extra_calls - self.beyond_budget, 0)

    def is_settled_by(self, estimate: "Estimate") -> bool:
        values, covariance = estimate.values[:, self.focus], estimate.covariance
        return self.top_k is not None and self.top_k.are_known(values, covariance)


@dataclass(frozen=True)
class Estimate:
    """Estimated Shapley values, with their uncertainty."""

    values: Floats  # (players, outputs)
    variance: Floats  # (players, outputs)
    covariance: Floats  # (players, players), of the output in focus
    exact: bool = False
    is_unreliable: bool = False  # the game jumps, so the errors may be too small
    surrogate: Scorer | None = None  # a fit or cache that stands in for the game, up to a constant
    is_settled: bool = False  # the estimator stopped because the top chunks were known
    is_searched: bool = True  # false if there were too few calls to look for exceptions

    def __add__(self, other: "Estimate") -> "Estimate":
        """Add two independent estimates."""
        return Estimate(
            self.values + other.values,
            self.variance + other.variance,
            self.covariance + other.covariance,
        )

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(
            factor * self.values, factor**2 * self.variance, factor**2 * self.covariance
        )

    @classmethod
    def certain(cls, values: Floats) -> "Estimate":
        return cls(values, np.zeros_like(values), np.zeros((len(values), len(values))), exact=True)

    def error(self, focus: int) -> float:
        """Return the expected ‖values − truth‖."""
        return float(np.sqrt(self.variance[:, focus].sum()))

    def relative_error(self, focus: int) -> float:
        return relative_error(self.values[:, focus], self.variance[:, focus])


def relative_error(values: Floats, variance: Floats) -> float:
    """Return the expected ‖values − truth‖ / ‖values‖."""
    error, size = np.sqrt(variance.sum()), np.linalg.norm(values)
    if size > 1e-6 * error:
        return float(error / size)
    # If all values are zero, they miss the whole of any true value.
    return 1.0 if error > 0 else 0.0


def is_tied(scores: Floats) -> bool:
    """Say whether so many coalitions share a score that the game must move in steps."""
    return len(scores) - len(np.unique(scores)) >= max(_SHARE_TIED * len(scores), 3)


@dataclass
class History:
    """What is known of one game. An estimate that is given it starts from there."""

    scores: dict[bytes, Floats] = field(default_factory=dict)  # by coalition, in the order scored
    extra: dict[bytes, Floats] = field(default_factory=dict)  # that no estimate rests on
    tests: set[bytes] = field(default_factory=set)  # drawn at random, to test a fit
    pairs: list[Masks] = field(default_factory=list)  # that a regression drew, by size
    seed: int | None = None  # of the first estimate
    # For each focus, the last estimate that stopped of itself, and the calls made by then.
    results: dict[int, tuple[int, Estimate]] = field(default_factory=dict)
    sizes: dict[int, float] = field(default_factory=dict)  # of a draft's values, by focus
    drafts: dict[str, "History"] = field(default_factory=dict)  # of the game, by name
    checks: Masks | None = None  # that the game and each draft score, the two ends first
    declined: dict[tuple[str, int], str] = field(default_factory=dict)  # why, by draft and focus

    @property
    def draft_calls(self) -> int:
        return sum(len(draft.scores) for draft in self.drafts.values())


class CachedGame(Game):
    """A game that wraps a function, checks its answers, and never scores a coalition twice."""

    def __init__(self, game: GameFunction, players: int, history: History | None = None) -> None:
        self._game, self.players, self.history = game, players, history or History()
        if isinstance(game, Game):
            self.seconds, self.affordable = game.seconds, game.affordable
            self.is_smooth, self.is_rounded = game.is_smooth, game.is_rounded
        self._scores, self._extra = self.history.scores, self.history.extra
        self.is_resumed = bool(self._scores)
        self._seconds_taken = 0.0
        self.output_shape: tuple[int, ...] | None = None

    @property
    def calls(self) -> int:
        return len(self._scores)

    @property
    def extra_calls(self) -> int:
        """Count the calls made through ``extra``, which are not among ``calls``."""
        return len(self._extra)

    @property
    def is_complete(self) -> bool:
        return self.calls == 1 << self.players

    def costs(self, masks: Masks) -> Floats | None:
        return self._game.costs(masks) if isinstance(self._game, Game) else None

    def has_time_for(self, calls: int) -> bool:
        if isinstance(self._game, Game):
            return self._game.has_time_for(calls)
        return self._seconds_taken * (1 + calls / (self.calls + self.extra_calls)) <= CHEAP_SECONDS

    def seen(self) -> Masks:
        """Return the coalitions scored so far, in the order in which they were scored."""
        packed = np.frombuffer(b"".join(self._scores), np.uint8).reshape(self.calls, -1)
        return np.unpackbits(packed, axis=1, count=self.players).view(bool)

    def resumed(self) -> "CachedGame":
        """Make the next estimate start from the calls so far, if there are any but the ends."""
        self.is_resumed = self.calls > 2
        return self

    def has(self, masks: Masks) -> Masks:
        """Mark the coalitions that have been scored."""
        return np.array([key in self._scores for key in coalition_keys(masks)], dtype=bool)

    def seen_from_ends(self) -> Masks:
        """Return the empty and the full coalition, and then the others scored so far."""
        ends = empty_and_full(self.players)
        return np.concatenate([ends, unseen_among(self.seen(), ends)])

    def __call__(self, masks: Masks) -> Floats:
        keys = coalition_keys(masks)
        if self._extra:
            self._scores.update({key: self._extra.pop(key) for key in keys if key in self._extra})
        return self._scored(masks, keys, self._scores)

    def extra(self, masks: Masks) -> Floats:
        """Score new coalitions without adding them to ``seen``, so that no estimate uses them."""
        return self._scored(masks, coalition_keys(masks), self._extra)

    def _scored(self, masks: Masks, keys: list[bytes], known: dict[bytes, Floats]) -> Floats:
        new = list({key: row for row, key in enumerate(keys) if key not in known}.values())
        for start in range(0, len(new), _COALITIONS_AT_ONCE):
            rows, started = new[start : start + _COALITIONS_AT_ONCE], monotonic()
            scores = self._checked(self._game(masks[rows]), len(rows))
            self._seconds_taken += monotonic() - started
            known.update(zip((keys[row] for row in rows), scores, strict=True))
        return np.array([known[key] for key in keys])

    def _checked(self, answer: ArrayLike, rows: int) -> Floats:
        try:
            scores = np.array(answer, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ModelError(f"The game must return numbers ({describe(error)}).") from error
        if self.output_shape is None:
            self.output_shape = scores.shape[1:2]
        if scores.shape != (rows, *self.output_shape) or not scores.size:
            raise ModelError(
                f"The game returned shape {scores.shape} for {rows} coalitions; it must return "
                "one score, or one row of scores of a fixed length, for each."
            )
        if not np.isfinite(scores).all():
            raise ModelError("The game returned NaN or infinity; every score must be finite.")
        return scores.reshape(rows, -1)


def plain_sum(weights: Floats, masks: Masks) -> Floats:
    """Score coalitions in the additive game with these weights."""
    return masks @ weights


def coalition_keys(masks: Masks) -> list[bytes]:
    """Return a hashable key for each coalition."""
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    keys: list[bytes] = packed.view(f"V{packed.shape[1]}").ravel().tolist()
    return keys


def unseen_among(drawn: Masks, seen: Masks) -> Masks:
    """Return the distinct coalitions in ``drawn`` that are not in ``seen``, in the order drawn."""
    known = set(coalition_keys(seen))
    rows = {key: at for at, key in enumerate(coalition_keys(drawn)) if key not in known}
    return drawn[list(rows.values())]


def empty_and_full(players: int) -> Masks:
    return np.repeat([[False], [True]], players, axis=1)


def random_coalitions(sizes: Indices, players: int, rng: np.random.Generator) -> Masks:
    """Draw one coalition of each given size, uniformly."""
    return rng.permuted(np.arange(players) < sizes[:, None], axis=1)
