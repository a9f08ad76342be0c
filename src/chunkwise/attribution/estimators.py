"""Chooses and runs a Shapley estimator. ``cw.shapley`` does so for a bare function.

exact     scores every coalition (``exact``)
kernel    sampled KernelSHAP (``regression``)
auto      up to 100 players, a Gaussian process that chooses its calls (``gp.adaptive``);
          beyond, paired regression with a control variate (``gp.control_variate``)
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution import exact, regression
from chunkwise.attribution.exception_search import allowing_for_exceptions, is_searched
from chunkwise.attribution.game import CachedGame, Estimate, Game, GameFunction, Goal, TopK
from chunkwise.errors import InputError, brief, check_choice, check_whole

MOST_PLAYERS = 2048
MOST_CALLS = 2_000_000
USUAL_TOLERANCE = 0.1
_MOST_MASK_CELLS = 500_000_000  # calls × players
# A tolerance under this needs nearly every coalition, so enumerate if the budget allows it.
_TIGHT_TOLERANCE = 0.005


@dataclass(frozen=True)
class Estimator:
    """One way to estimate Shapley values, and the number of calls that it needs."""

    rounds: Callable[[CachedGame, Goal], Iterator[Estimate]]  # yields ever better estimates
    least_calls: Callable[[int], int]  # given the number of players
    usual_calls: Callable[[int], int]
    most_players: int = MOST_PLAYERS
    leaves_surrogate: bool = False  # its last estimate has a surrogate, whatever the budget
    gives_way_to_exact: bool = False  # where enumerating is about as cheap
    has_fixed_draws: bool = False  # a seed asks every game about the same coalitions


def _enumerated(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    yield exact.enumerate_values(game, game.players)


def _adaptive(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    # SciPy takes a third of a second to import, and enumeration does without it.
    from chunkwise.attribution.gp.adaptive import adaptive_estimates

    for estimate in adaptive_estimates(game, goal):
        yield exact.enumerate_values(game, game.players) if game.is_complete else estimate


def _paired(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    from chunkwise.attribution.gp.control_variate import controlled_estimates

    return controlled_estimates(game, goal)


_EXACT = Estimator(
    _enumerated, lambda n: 2**n, lambda n: 2**n, exact.MOST_PLAYERS, leaves_surrogate=True
)
_PAIRED = Estimator(_paired, regression.least_budget, lambda n: max(16 * n, 64))
_ADAPTIVE = Estimator(
    _adaptive,
    lambda n: n + 2,
    _PAIRED.usual_calls,
    most_players=100,  # its arithmetic is cubic in the calls, and so in the players
    leaves_surrogate=True,
    gives_way_to_exact=True,
)
_KERNEL = Estimator(
    regression.kernel_shap, regression.least_budget, lambda n: 2 * n + 2048, has_fixed_draws=True
)
# Each name stands for the first of its estimators that can take the game's number of players.
ESTIMATORS = {"auto": (_ADAPTIVE, _PAIRED), "exact": (_EXACT,), "kernel": (_KERNEL,)}


def estimator_for(name: str, players: int) -> Estimator:
    check_choice("estimator", name, ESTIMATORS)
    for estimator in ESTIMATORS[name]:
        if players <= estimator.most_players:
            return _EXACT if players == 1 else estimator
    raise InputError(
        f"The {name} estimator takes at most {estimator.most_players:,} chunks, not {players:,}; "
        "use the auto estimator, or larger chunks."
    )


def choose(game: Game, name: str, budget: int | None, tolerance: float) -> tuple[Estimator, int]:
    """Return the estimator that will run, and the most calls that it may make. No call is made."""
    players, every = game.players, 1 << game.players
    estimator = estimator_for(name, players)
    least = estimator.least_calls(players)
    usual = max(estimator.usual_calls(players), least)
    if estimator.gives_way_to_exact and every <= game.affordable:
        usual = every
    most = min(MOST_CALLS, _MOST_MASK_CELLS // players)
    budget = check_whole("budget", usual if budget is None else budget, 1, most)
    if budget < least:
        raise InputError(
            f"A budget of {budget:,} is too small for {players:,} chunks with the {name} "
            f"estimator; give at least {least:,}."
        )
    is_worth_enumerating = every <= usual or tolerance < _TIGHT_TOLERANCE
    may_enumerate = estimator.gives_way_to_exact and players <= _EXACT.most_players
    if may_enumerate and every <= budget and is_worth_enumerating:
        return _EXACT, every
    return estimator, budget if estimator.has_fixed_draws else min(budget, every)


def enumerates(game: Game, name: str, budget: int, tolerance: float) -> bool:
    return choose(game, name, budget, tolerance)[0] is _EXACT


def estimates(
    game: CachedGame,
    name: str,
    budget: int | None,
    tolerance: float,
    seed: int,
    focus: int,
    top_k: TopK | None = None,
    beyond_budget: int = 0,
) -> Iterator[Estimate]:
    """Yield ever better estimates of a game's Shapley values. The last is the result."""
    estimator, calls = choose(game, name, budget, tolerance)
    base, _ = game.ends()
    focus = check_whole("focus", focus, 0, len(base) - 1)
    history = game.history
    if history.seed is None:
        history.seed = seed
    rng = np.random.default_rng(history.seed if estimator.has_fixed_draws else seed)
    made, estimate = history.results.get(focus, (0, None))
    if estimate and game.is_resumed and made == game.calls:
        is_trusted = estimate.is_searched and not estimate.is_unreliable
        if made >= calls or (is_trusted and estimate.relative_error(focus) <= tolerance):
            yield estimate
            return
    for estimate in estimator.rounds(
        game, Goal(calls, tolerance, focus, rng, top_k, beyond_budget)
    ):
        if game.is_complete:
            yield replace(estimate, surrogate=game)
        else:
            estimate = allowing_for_exceptions(estimate, game, focus)
            yield (estimate := replace(estimate, is_searched=is_searched(game)))
    if estimate and not game.is_complete:
        history.results[focus] = game.calls, estimate


def is_within(error: float, tolerance: float) -> bool:
    """Say whether an error is acceptable.

    A tolerance of 0 means "spend the whole budget" and not "no error", so the usual one applies.
    """
    return error <= (tolerance or USUAL_TOLERANCE)


def unsearched_advice(budget: int) -> str:
    return (
        f"The budget of {budget:,} calls left too few to look for exceptions, such as a rule that "
        "applies only when some chunks are present and others absent. Raise the budget."
    )


def budget_advice(budget: int, error: float, tolerance: float) -> str | None:
    """Say what budget would reach a tolerance that was missed, or return None if it was not."""
    if tolerance == 0 or error <= tolerance:
        return None
    # The error falls a little more slowly than 1 / calls; ask for no more than ten times.
    further = budget * min(max(1.5, (error / tolerance) ** 1.5), 10)
    return (
        f"The budget of {budget:,} calls ran out at an estimated error of {error:.1%}, above the "
        f"tolerance of {tolerance * 100:g}%. To go further, raise the budget to about "
        f"{float(f'{further:.2g}'):.0f}."
    )


@dataclass(frozen=True, eq=False)
class ShapleyValues:
    """What ``cw.shapley`` returns: a value for each player, or a row if the game returns rows."""

    values: Floats
    stderr: Floats
    base: Floats  # the empty coalition's score: base + values.sum(axis=0) == score
    score: Floats
    calls: int
    exact: bool
    error: float  # the expected ‖values − truth‖ / ‖values‖ of the output in focus
    converged: bool  # the error is within the tolerance (or within 0.1, if that is 0)
    advice: str | None  # how to go further, if the budget ran out first
    covariance: Floats = field(repr=False)  # (players, players), of the output in focus


def shapley(
    game: GameFunction,
    n: int,
    budget: int | None = None,
    tolerance: float = 0,
    seed: int = 0,
    *,
    estimator: str = "auto",
    focus: int = 0,
    smooth: bool = False,
) -> ShapleyValues:
    """Estimate the Shapley values of a game of ``n`` players, with standard errors.

    Args:
        game: Takes a boolean matrix (a row for each coalition, true = kept) and returns one
            score, or one row of scores, for each. It never sees a coalition twice.
        n: The number of players.
        budget: The most coalitions to evaluate, the empty and the full one included. By
            default 16 a player (at least 64), or 2n + 2048 draws for ``"kernel"``.
        tolerance: Stop at this estimated relative error; 0 spends the whole budget.
        seed: The same seed gives the same result.
        estimator: ``"auto"`` chooses coalitions adaptively, and enumerates when that is about
            as cheap; ``"exact"`` enumerates; ``"kernel"`` is sampled KernelSHAP.
        focus: Which of several outputs steers the search and is held to the tolerance.
        smooth: Whether the game is free of hand-written rules, as a neural network is. If so it
            is not searched for exceptions, which saves calls.
    """
    if not callable(game):
        raise InputError(f"The game must be a function of a boolean matrix, not {brief(game)}.")
    cached = CachedGame(game, check_whole("The number of players", n, 1, MOST_PLAYERS))
    seed, tolerance = check_whole("seed", seed, 0), check_tolerance("tolerance", tolerance)
    cached.is_smooth = smooth
    [estimate] = deque(estimates(cached, estimator, budget, tolerance, seed, focus), maxlen=1)
    error, (base, score) = estimate.relative_error(focus), cached.ends()
    shape = (cached.players, *(cached.output_shape or ()))
    _, calls = choose(cached, estimator, budget, tolerance)
    advice = budget_advice(calls, error, tolerance)
    if advice is None and not estimate.is_searched:
        advice = unsearched_advice(calls)
    is_trusted = estimate.is_searched and not estimate.is_unreliable
    return ShapleyValues(
        values=estimate.values.reshape(shape),
        stderr=np.sqrt(estimate.variance).reshape(shape),
        base=base.reshape(shape[1:])[()],
        score=score.reshape(shape[1:])[()],
        calls=cached.calls + cached.extra_calls,
        exact=estimate.exact,
        error=error,
        converged=is_trusted and is_within(error, tolerance),
        advice=advice,
        covariance=estimate.covariance,
    )


def check_tolerance(name: str, value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1:
        return float(value)
    raise InputError(f"`{name}=` is a relative error from 0 to 1 (0.1 is 10%), not {brief(value)}.")
