"""Games, and estimates of their players' values."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

import numpy as np
from numpy.typing import ArrayLike

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.top_k import TopK
from chunkwise.errors import ModelError, describe

GameFunction = Callable[[Masks], ArrayLike]  # -> (coalitions,) or (coalitions, outputs)
Scorer = Callable[[Masks], Floats]  # -> (coalitions, outputs)

_COALITIONS_AT_ONCE = 4096
CHEAP_SECONDS = 1.0  # calls are cheap for as long as they have taken no more than this in all
_SHARE_TIED = 0.15  # fewer ties come of repeated or empty chunks


class Game(ABC):
    """A game scores coalitions of its players. Estimators know nothing else of a model."""

    players: int
    # What a call is reckoned to take, if that is known. It is never timed: a seed gives one result.
    seconds: float | None = None
    affordable = 0  # up to so many coalitions cost so little that all are scored by default
    is_smooth = False  # it has no rules of its own, and so is not searched for exceptions

    @abstractmethod
    def __call__(self, masks: Masks) -> Floats:
        """Return a row of scores for each coalition."""

    def costs(self, masks: Masks) -> Floats | None:
        """Return what each coalition would cost to score, in any one unit, if they differ."""
        return None

    def has_time_for(self, calls: int) -> bool:
        """Say whether so many more calls would be cheap, by the time that calls have taken."""
        return False

    def ends(self) -> Floats:
        """Return the scores of the empty and the full coalition."""
        return self(empty_and_full(self.players))


@dataclass(frozen=True)
class Goal:
    """An estimator stops at this budget, or once the output in focus is within the tolerance."""

    budget: int
    tolerance: float
    focus: int
    rng: np.random.Generator
    leaders: TopK | None = None  # or it stops as soon as these are known
    beyond_budget: int = 0  # further calls that the search for exceptions may make, if cheap

    def budget_for(self, game: "CachedGame") -> int:
        """Return the budget, less any of it that the search for exceptions has taken."""
        return self.budget - max(game.extra_calls - self.beyond_budget, 0)

    def is_settled_by(self, estimate: "Estimate") -> bool:
        values, covariance = estimate.values[:, self.focus], estimate.covariance
        return self.leaders is not None and self.leaders.are_known(values, covariance)


@dataclass(frozen=True)
class Estimate:
    values: Floats  # (players, outputs)
    variance: Floats  # (players, outputs)
    covariance: Floats  # (players, players), of the output in focus
    exact: bool = False
    is_doubtful: bool = False  # the game jumps, and there were too few calls to allow for it
    surrogate: Scorer | None = None  # the game up to a constant, at no cost: fitted or remembered
    is_settled: bool = False  # the estimator stopped because the leaders were known
    is_searched: bool = True  # or there were too few calls to look for a black box's exceptions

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
    # Values of nothing miss the whole of whatever the truth may be.
    return float(error / size if size > 1e-6 * error else error > 0)


def is_tied(scores: Floats) -> bool:
    """Say whether so many coalitions share a score that the game must move in steps."""
    return len(scores) - len(np.unique(scores)) >= max(_SHARE_TIED * len(scores), 3)


class CachedGame(Game):
    """This wraps a function as a game: its answers are checked, and it is asked nothing twice."""

    def __init__(self, game: GameFunction, players: int) -> None:
        self._game, self.players = game, players
        if isinstance(game, Game):
            self.seconds, self.affordable = game.seconds, game.affordable
            self.is_smooth = game.is_smooth
        self._scores: dict[bytes, Floats] = {}
        self._extra: dict[bytes, Floats] = {}
        self._seconds_taken = 0.0
        self.output_shape: tuple[int, ...] | None = None

    @property
    def calls(self) -> int:
        return len(self._scores)

    @property
    def extra_calls(self) -> int:
        """These were made through ``extra``, and are not among ``calls``."""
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
        """Return the coalitions that have been scored, in that order."""
        packed = np.frombuffer(b"".join(self._scores), np.uint8).reshape(self.calls, -1)
        return np.unpackbits(packed, axis=1, count=self.players).view(bool)

    def __call__(self, masks: Masks) -> Floats:
        keys = coalition_keys(masks)
        if self._extra:
            self._scores.update({key: self._extra.pop(key) for key in keys if key in self._extra})
        return self._asked(masks, keys, self._scores)

    def extra(self, masks: Masks) -> Floats:
        """Score unseen coalitions and leave them unseen, so that no estimate rests on them."""
        return self._asked(masks, coalition_keys(masks), self._extra)

    def _asked(self, masks: Masks, keys: list[bytes], known: dict[bytes, Floats]) -> Floats:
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
    return masks @ weights


def coalition_keys(masks: Masks) -> list[bytes]:
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    keys: list[bytes] = packed.view(f"V{packed.shape[1]}").ravel().tolist()
    return keys


def empty_and_full(players: int) -> Masks:
    return np.repeat([[False], [True]], players, axis=1)


def random_coalitions(sizes: Indices, players: int, rng: np.random.Generator) -> Masks:
    """Draw one coalition of each given size, uniformly."""
    return rng.permuted(np.arange(players) < sizes[:, None], axis=1)
