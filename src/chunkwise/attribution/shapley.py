"""``cw.shapley``: checks the request, picks the estimator and reports how it went."""

from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np

from chunkwise.attribution import exact
from chunkwise.attribution.game import Estimate, Floats, Game, Ledger, Scorer, empty_and_full
from chunkwise.attribution.regression import (
    kernel_shap,
    least_budget,
    paired_estimates,
    rising_budgets,
)
from chunkwise.errors import InputError, brief, check_choice, check_whole

ESTIMATORS = ("auto", "exact", "kernel")
MOST_PLAYERS = 2048
MOST_CALLS = 2_000_000
_MOST_MASK_CELLS = 500_000_000  # calls × players
_CALLS_PER_PLAYER = 16
_SMALLEST_DEFAULT_BUDGET = 64
# The process's arithmetic is cubic in the number of calls, and so in the number of players.
_MOST_PLAYERS_ADAPTIVE = 100


@dataclass(frozen=True, eq=False)
class ShapleyValues:
    """One value for each player; a row of them if the game returns rows."""

    values: Floats
    stderr: Floats
    base: Floats  # the empty coalition's score: base + values.sum(axis=0) == score
    score: Floats
    calls: int
    exact: bool
    error: float  # the expected ‖values − truth‖ / ‖values‖ of the output in focus
    converged: bool  # error <= tolerance
    advice: str | None  # how to go further, if the budget ran out first
    covariance: Floats = field(repr=False)  # (players, players), of the output in focus


def shapley(
    game: Game,
    n: int,
    budget: int | None = None,
    tolerance: float = 0,
    seed: int = 0,
    *,
    estimator: str = "auto",
    focus: int = 0,
) -> ShapleyValues:
    """The Shapley values of a game of ``n`` players, with standard errors.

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
    """
    return solve(game, n, budget, tolerance, seed, estimator, focus)[0]


def solve(
    game: Game,
    n: int,
    budget: int | None,
    tolerance: float,
    seed: int,
    estimator: str,
    focus: int,
    is_cheap: bool = False,
) -> tuple[ShapleyValues, Scorer | None]:
    """With the values, the game up to a constant at no further calls: remembered, or fitted."""
    if not callable(game):
        raise InputError(f"The game must be a function of a boolean matrix, not {brief(game)}.")
    n = check_whole("The number of players", n, 1, MOST_PLAYERS)
    rng = np.random.default_rng(check_whole("seed", seed, 0))
    check_tolerance(tolerance)
    plan = replace(plan_calls(n, budget, tolerance, estimator), few_rounds=is_cheap)

    ledger = Ledger(game)
    base, score = ledger(empty_and_full(n))
    focus = check_whole("focus", focus, 0, len(base) - 1)
    estimate, stand_in = _estimate(ledger, n, plan, tolerance, focus, rng)

    error = estimate.relative_error(focus)
    short = 0 < tolerance < error
    shape = (n, *(ledger.output_shape or ()))
    result = ShapleyValues(
        values=estimate.values.reshape(shape),
        stderr=np.sqrt(estimate.variance).reshape(shape),
        base=base.reshape(shape[1:])[()],
        score=score.reshape(shape[1:])[()],
        calls=ledger.calls,
        exact=plan.method != "kernel" and ledger.calls == 2**n,
        error=error,
        converged=error <= tolerance,
        advice=budget_advice(plan.calls, error, tolerance) if short else None,
        covariance=estimate.covariance,
    )
    return result, ledger if ledger.calls == 2**n else stand_in


@dataclass(frozen=True)
class Plan:
    method: str  # "exact", "kernel", "adaptive" or "paired"
    calls: int  # at most
    few_rounds: bool = False


def plan_calls(players: int, budget: int | None, tolerance: float, estimator: str) -> Plan:
    """Which method will run and the most calls it may make, or why none can."""
    check_choice("estimator", estimator, ESTIMATORS)
    usual = max(_CALLS_PER_PLAYER * players, _SMALLEST_DEFAULT_BUDGET)
    if estimator == "exact" and players > exact.MOST_PLAYERS:
        raise InputError(
            f"The exact estimator takes at most {exact.MOST_PLAYERS} chunks, not {players}; "
            "use the auto estimator, or larger chunks."
        )
    if budget is None:
        budget = {"auto": usual, "exact": 2**players, "kernel": 2 * players + 2048}[estimator]
        budget = max(budget, fewest_calls(players, estimator))
    budget = check_whole("budget", budget, 1, min(MOST_CALLS, _MOST_MASK_CELLS // players))
    if budget < (least := fewest_calls(players, estimator)):
        raise InputError(
            f"A budget of {budget:,} is too small for {players:,} chunks with the {estimator} "
            f"estimator; give at least {least:,}."
        )
    if estimator == "kernel" and players > 1:
        return Plan("kernel", budget)
    # Near the full count the last calls buy certainty, so a tight tolerance enumerates too.
    worth_it = estimator == "exact" or 2**players <= usual or tolerance < 0.005
    if 2**players <= budget and worth_it and players <= exact.MOST_PLAYERS:
        return Plan("exact", 2**players)
    method = "adaptive" if players <= _MOST_PLAYERS_ADAPTIVE else "paired"
    return Plan(method, min(budget, 2**players))


def leaves_a_stand_in(players: int, estimator: str) -> bool:
    """Whether the result will come with a stand-in for the game, whatever the budget."""
    return players == 1 or (estimator != "kernel" and players <= _MOST_PLAYERS_ADAPTIVE)


def fewest_calls(players: int, estimator: str) -> int:
    if estimator == "exact" or players == 1:
        return int(2**players)
    if estimator == "kernel" or players > _MOST_PLAYERS_ADAPTIVE:
        return least_budget(players)
    return players + 2


def check_tolerance(tolerance: object) -> None:
    if isinstance(tolerance, bool) or not (
        isinstance(tolerance, Real) and 0 <= float(tolerance) <= 1
    ):
        raise InputError(
            f"tolerance is a relative error from 0 to 1 (0.1 is 10%), not {brief(tolerance)}."
        )


def budget_advice(budget: int, error: float, tolerance: float) -> str:
    # The error falls a little more slowly than 1 / calls; ask for no more than ten times.
    further = budget * min(max(1.5, (error / tolerance) ** 1.5), 10)
    return (
        f"The budget of {budget:,} calls ran out at an estimated error of {error:.1%}, above the "
        f"tolerance of {tolerance * 100:g}%. To go further, raise the budget to about "
        f"{float(f'{further:.2g}'):.0f}."
    )


def _estimate(
    ledger: Ledger, players: int, plan: Plan, tolerance: float, focus: int, rng: np.random.Generator
) -> tuple[Estimate, Scorer | None]:
    if plan.method == "exact":
        return exact.enumerate_values(ledger, players), None
    if plan.method == "adaptive":
        # SciPy takes a third of a second to import, and the other methods do without it.
        from chunkwise.attribution.adaptive import adaptive_estimate

        estimate, fitted = adaptive_estimate(
            ledger, players, plan.calls, tolerance, focus, rng, plan.few_rounds
        )
        saw_all = ledger.calls == 2**players
        return exact.enumerate_values(ledger, players) if saw_all else estimate, fitted
    if plan.method == "kernel":
        return kernel_shap(ledger, players, plan.calls, focus, rng), None
    budgets = rising_budgets(players, plan.calls, tolerance)
    for estimate in paired_estimates(ledger, players, budgets, focus, rng):
        if estimate.relative_error(focus) <= tolerance:
            break
    return estimate, None
