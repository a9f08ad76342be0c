"""The attribution methods, each on the players of one window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.attribution import integration
from chunkwise.attribution.game import Floats, Masks
from chunkwise.attribution.shapley import MOST_PLAYERS, fewest_calls, plan_calls, shapley
from chunkwise.errors import InputError
from chunkwise.explanation.budget import Need
from chunkwise.explanation.layout import Window
from chunkwise.explanation.settings import Settings

# Quadrature converges so fast that Integrated Gradients is always held to at least this.
IG_TOLERANCE = 0.01
_MOST_IG_STEPS = 300


@dataclass(frozen=True)
class Target:
    """The score being explained."""

    scale: str
    removal: str
    focus: int  # the label asked about
    explained: list[int]  # the labels that the method's calls serve


@dataclass(frozen=True)
class Shares:
    """One window's result. Columns are the labels explained, but base covers every label."""

    values: Floats  # (players, labels)
    stderr: Floats
    correlation: Floats | None  # (players, players), where players will be summed
    base: Floats
    exact: bool
    # Integrated Gradients only: the completeness gap, and whether the integral converged.
    gap: float = 0.0
    settled: bool = True

    def summed(self, group_of: Sequence[int], groups: int) -> tuple[Floats, Floats]:
        """The values and variances of groups of players; a player of group -1 is left out."""
        values, variance = np.zeros((2, groups + 1, self.values.shape[1]))
        group = np.array(group_of, dtype=np.intp)
        np.add.at(values, group, self.values)
        shared = self.stderr
        if self.correlation is not None:
            shared = (self.correlation * (group[:, None] == group)) @ self.stderr
        np.add.at(variance, group, self.stderr * shared)
        return values[:-1], np.maximum(variance[:-1], 0)


def need_of(window: Window, settings: Settings) -> Need:
    players = len(window.players)
    if players > MOST_PLAYERS:
        raise InputError(
            f"The model reads {players:,} chunks at once and the limit is {MOST_PLAYERS:,}; use "
            "larger chunks, or explain in windows of a smaller size."
        )
    if not players:
        return Need(1, 1)
    if settings.method != "ig":
        usual = plan_calls(players, None, settings.tolerance, settings.estimator).calls
        return Need(fewest_calls(players, settings.estimator), usual)
    # One call for the whole text, and for the fixed rule one for the baseline.
    if settings.steps:
        return Need(settings.steps + 2, settings.steps + 2)
    return Need(integration.FEWEST_STEPS + 1, _MOST_IG_STEPS + 1)


def attribute(window: Window, target: Target, settings: Settings, calls: int, seed: int) -> Shares:
    if not window.players:
        nothing = np.zeros((0, len(target.explained)))
        return Shares(nothing, nothing, None, window.reading.whole().on(target.scale)[0], True)
    if settings.method == "ig":
        return _integrated_gradients(window, target, settings, calls)
    game = window.reading.game(window.players, target.removal)

    def score(masks: Masks) -> Floats:
        return game(masks).on(target.scale)

    result = shapley(
        score,
        len(window.players),
        calls,
        settings.tolerance,
        seed,
        estimator=settings.estimator,
        focus=target.focus,
    )
    correlation = None if settings.method == "shap" else _correlation(result.covariance)
    return Shares(result.values, result.stderr, correlation, result.base, result.exact)


def _integrated_gradients(window: Window, target: Target, settings: Settings, calls: int) -> Shares:
    path = window.reading.path(window.players, target.removal, target.scale, target.focus)
    bases = []

    def slopes(points: Floats) -> tuple[Floats, Floats]:
        outputs, gradients = path(points)
        scores = outputs.on(target.scale)
        bases.extend(scores[points == 0])
        return scores[:, target.focus], gradients

    groups = np.equal.outer(window.chunk_of, np.unique(window.chunk_of)).astype(np.float64)
    tolerance = min(settings.tolerance, IG_TOLERANCE)
    if settings.steps:
        [base], _ = slopes(np.zeros(1))
        total = window.reading.whole().on(target.scale)[0, target.focus] - base
        integral = integration.gauss_legendre(slopes, settings.steps, total)
    else:
        integral = integration.adaptive_integral(slopes, groups, calls - 1, tolerance)
    covariance = integral.errors.T @ integral.errors
    # The other of two exclusive labels is this one's mirror image.
    signs = np.where(np.equal(target.explained, target.focus), 1, -1)
    return Shares(
        np.outer(integral.values, signs),
        np.outer(np.sqrt(np.diag(covariance)), abs(signs)),
        _correlation(covariance),
        bases[0],
        exact=False,
        gap=integral.gap,
        settled=integral.settled(groups, tolerance),
    )


def _correlation(covariance: Floats) -> Floats:
    deviation = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    result: Floats = np.clip(covariance / deviation / deviation[:, None], -1, 1)
    np.fill_diagonal(result, 1)
    return result
