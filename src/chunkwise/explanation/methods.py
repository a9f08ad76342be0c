"""The attribution methods, each on the players of one window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.attribution import integration
from chunkwise.attribution.game import Floats, Masks, Scorer
from chunkwise.attribution.shapley import MOST_PLAYERS, fewest_calls, plan_calls, solve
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
    # Where players will be summed: unit rows whose products are their errors' correlations.
    loadings: Floats | None
    base: Floats
    exact: bool
    # Integrated Gradients only: the completeness gap, and whether the integral converged.
    gap: float = 0.0
    settled: bool = True
    stand_in: Scorer | None = None  # Shapley values only: the players' game, at no cost

    def summed(self, group_of: Sequence[int], groups: int) -> tuple[Floats, Floats]:
        """The values and variances of groups of players; a player of group -1 is left out."""
        group = np.array(group_of, dtype=np.intp)

        def total(rows: Floats) -> Floats:
            sums = np.zeros((groups + 1, rows.shape[1]))
            np.add.at(sums, group, rows)
            return sums[:-1]

        if self.loadings is None:
            return total(self.values), total(self.stderr**2)
        errors = (total(stderr[:, None] * self.loadings) for stderr in self.stderr.T)
        return total(self.values), np.column_stack([(each**2).sum(axis=1) for each in errors])


def need_of(window: Window, settings: Settings) -> Need:
    players = len(window.players)
    if players > MOST_PLAYERS and settings.method != "ig":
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
    result, stand_in = solve(
        game_of(window, target),
        len(window.players),
        calls,
        settings.tolerance,
        seed,
        settings.estimator,
        target.focus,
        window.reading.model.is_cheap,
    )
    loadings = None
    if settings.method == "shap-indirect" and not result.exact:
        variances, directions = np.linalg.eigh(result.covariance)
        loadings = _unit_rows(directions * np.sqrt(np.maximum(variances, 0)))
    return Shares(
        result.values, result.stderr, loadings, result.base, result.exact, stand_in=stand_in
    )


def game_of(window: Window, target: Target) -> Scorer:
    game = window.reading.game(window.players, target.removal)

    def score(masks: Masks) -> Floats:
        return game(masks).on(target.scale)

    return score


def _integrated_gradients(window: Window, target: Target, settings: Settings, calls: int) -> Shares:
    path = window.reading.path(window.players, target.removal, target.scale, target.focus)
    bases = []

    def slopes(points: Floats) -> tuple[Floats, Floats]:
        outputs, gradients = path(points)
        scores = outputs.on(target.scale)
        bases.extend(scores[points == 0])
        return scores[:, target.focus], gradients

    groups = np.unique(window.chunk_of, return_index=True)[1]
    tolerance = min(settings.tolerance, IG_TOLERANCE)
    if settings.steps:
        [base], _ = slopes(np.zeros(1))
        total = window.reading.whole().on(target.scale)[0, target.focus] - base
        integral = integration.gauss_legendre(slopes, settings.steps, total)
    else:
        integral = integration.adaptive_integral(slopes, groups, calls - 1, tolerance)
    # The other of two exclusive labels is this one's mirror image.
    signs = np.where(np.equal(target.explained, target.focus), 1, -1)
    return Shares(
        np.outer(integral.values, signs),
        np.outer(np.linalg.norm(integral.errors, axis=0), abs(signs)),
        _unit_rows(integral.errors.T),
        bases[0],
        exact=False,
        gap=integral.gap,
        settled=integral.settled(groups, tolerance),
    )


def _unit_rows(matrix: Floats) -> Floats:
    result: Floats = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-150)
    return result
