"""The table of Shapley estimators: what each costs, and which serves a given game."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from chunkwise.attribution import exact, regression
from chunkwise.attribution.exceptions import allowing_for_exceptions, is_searched
from chunkwise.attribution.game import CachedGame, Estimate, Game, Goal
from chunkwise.attribution.top_k import TopK
from chunkwise.errors import InputError, check_choice, check_whole

MOST_PLAYERS = 2048
MOST_CALLS = 2_000_000
USUAL_TOLERANCE = 0.1
_MOST_MASK_CELLS = 500_000_000  # calls × players
# Near the full count the last calls buy certainty, so a tolerance under this enumerates.
_TIGHT_TOLERANCE = 0.005


@dataclass(frozen=True)
class Estimator:
    rounds: Callable[[CachedGame, Goal], Iterator[Estimate]]  # each better than the one before
    least_calls: Callable[[int], int]  # for so many players
    usual_calls: Callable[[int], int]
    most_players: int = MOST_PLAYERS
    leaves_surrogate: bool = False  # whatever the budget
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


_EXACT = Estimator(_enumerated, lambda n: 2**n, lambda n: 2**n, exact.MOST_PLAYERS, True)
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
# A name stands for the first of its estimators that takes so many players.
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
    """Return the estimator that will run and the most calls that it may make, with no call."""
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
    is_worth_it = every <= usual or tolerance < _TIGHT_TOLERANCE
    may_enumerate = estimator.gives_way_to_exact and players <= _EXACT.most_players
    if may_enumerate and every <= budget and is_worth_it:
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
    leaders: TopK | None = None,
    beyond_budget: int = 0,
) -> Iterator[Estimate]:
    """Yield ever better estimates of a game's Shapley values. The last is the result."""
    estimator, calls = choose(game, name, budget, tolerance)
    base, _ = game.ends()
    focus = check_whole("focus", focus, 0, len(base) - 1)
    goal = Goal(calls, tolerance, focus, np.random.default_rng(seed), leaders, beyond_budget)
    for estimate in estimator.rounds(game, goal):
        if game.is_complete:
            yield replace(estimate, surrogate=game)
        else:
            estimate = allowing_for_exceptions(estimate, game, focus)
            yield replace(estimate, is_searched=is_searched(game))


def is_within(error: float, tolerance: float) -> bool:
    """A tolerance of 0 asks for the whole budget and not for no error, so the usual one judges."""
    return error <= (tolerance or USUAL_TOLERANCE)


def unsearched_advice(budget: int) -> str:
    return (
        f"The budget of {budget:,} calls left too few to look for exceptions, such as a rule that "
        "applies only when some chunks are present and others absent. Raise the budget."
    )


def budget_advice(budget: int, error: float, tolerance: float) -> str | None:
    """Say how to reach a tolerance that was missed. One of 0 asks for the budget to run out."""
    if not 0 < tolerance < error:
        return None
    # The error falls a little more slowly than 1 / calls; ask for no more than ten times.
    further = budget * min(max(1.5, (error / tolerance) ** 1.5), 10)
    return (
        f"The budget of {budget:,} calls ran out at an estimated error of {error:.1%}, above the "
        f"tolerance of {tolerance * 100:g}%. To go further, raise the budget to about "
        f"{float(f'{further:.2g}'):.0f}."
    )
