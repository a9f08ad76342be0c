"""The search for a change by asking the model itself, within a budget of rows."""

from collections.abc import Sequence
from math import inf

import numpy as np
import pandas as pd
from scipy.special import logit

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.errors import DeviceError, ModelError
from chunkwise.explainers.rows.decisions import Rule
from chunkwise.explainers.rows.recourse.space import (
    KEPT,
    SAME_SIZE,
    Axis,
    ChangedRows,
    along_each,
    best_trades,
    points_below,
    sizes_at,
    thinned,
)
from chunkwise.explanation.parts import Decision
from chunkwise.models.outputs import PROBABILITY_FLOOR, Outputs
from chunkwise.models.tabular.model import TableModel
from chunkwise.notes import Note
from chunkwise.scheduler import pause

_FIRST_BATCH = 256  # of a list in order of size, which ends at the first point that is approved
_MOST_CONFIRMED = 3  # of one batch's approved rows, if the model changes its mind about them
_MOST_FAILED_CALLS = 64  # spent on finding the rows that the model refuses
_ROUNDS = 8  # each of which may take this share of the budget for a scan, and as much for samples
_PAIRS_FOR_A_GUESS, _GUESSES = 20_000, 200
_UNSTEADY = Note(
    "not-deterministic",
    "The model is not deterministic, or its answer depends on the rest of the batch. Any change "
    "was approved when it was asked about alone, and nothing is proved about others.",
)


class Trials:
    """The model's answers for one row's changes, with the smallest that it has approved.

    Attributes:
        best: That change, as positions among the allowed values, or None.
        decision: The answer for it when it was asked about alone; until then, the row's own.
        left: How many more rows the budget allows.
        doubts: By code, the notes on what would spoil a proof.
    """

    def __init__(
        self, model: TableModel, rule: Rule, rows: ChangedRows, own: Outputs, decision: Decision
    ) -> None:
        self._model, self._rule, self._rows, self._own = model, rule, rows, own
        self.best: Indices | None = None
        self.size, self.decision, self.left = inf, decision, 0
        self.doubts: dict[str, Note] = {}
        self._failed_calls = 0

    def confirm(self, axes: Sequence[Axis], point: Indices) -> bool:
        """Ask about one point alone, as the lender would, and keep it if it is the best so far."""
        [values], [size] = self._rows.values_at(axes, point[None]), sizes_at(axes, point[None])
        frame = self._rows.frame(values[None])
        try:
            answers = self._model.predict(frame)
        except ModelError as error:
            self._note_failure(error)
            return False
        decision = self._rule.decision(answers, self._decided(frame, answers))
        if not decision.declined and size < self.size:
            self.best, self.size, self.decision = values, float(size), decision
        return not decision.declined

    def ask(self, axes: Sequence[Axis], points: Indices) -> tuple[Floats, Masks]:
        """Return each point's merit, which is −∞ with no answer, and whether it is approved."""
        merits, approved = np.full(len(points), -inf), np.zeros(len(points), bool)
        values, step = self._rows.values_at(axes, points), max(self._model.batch_size - 1, 1)
        waiting = np.split(np.arange(len(points)), range(step, len(points), step))
        while waiting:
            some = waiting.pop()
            if not 0 < len(some) <= self.left:
                continue
            pause()  # so that a server's other clients need not wait for the whole search
            try:
                merits[some], approved[some] = self._answers(values[some])
                self.left -= len(some)
            except ModelError as error:
                self._note_failure(error)
                if len(some) > 1 and self._failed_calls < _MOST_FAILED_CALLS:
                    waiting += np.array_split(some, 2)
        sizes = sizes_at(axes, points)
        better = np.flatnonzero(approved & (sizes < self.size - SAME_SIZE))
        for at in better[np.argsort(sizes[better], kind="stable")[:_MOST_CONFIRMED]]:
            if self.confirm(axes, points[at]):
                break
            approved[at], self.doubts[_UNSTEADY.code] = False, _UNSTEADY
        return merits, approved

    def _answers(self, values: Indices) -> tuple[Floats, Masks]:
        """The row itself joins each batch, to show whether the model answers steadily."""
        count = len(values)
        if count < self._model.batch_size:
            values = np.vstack([values, np.full_like(values[:1], KEPT)])
        frame = self._rows.frame(values)
        answers = self._model.predict(frame)
        if count < len(values) and not answers.row(count).close_to(self._own):
            self.doubts[_UNSTEADY.code] = _UNSTEADY
        declined = self._rule.declined(answers, self._decided(frame, answers))
        assert declined is not None
        levels = self._rule.levels(answers)
        if self._rule.is_probability:  # effects come nearer to adding up in log-odds
            levels = logit(levels.clip(PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR))
        return -self._rule.sign * levels[:count], ~declined[:count]

    def _decided(self, frame: pd.DataFrame, answers: Outputs) -> list[int] | None:
        return self._model.decide(frame, answers) if self._rule.cutoff is None else None

    def _note_failure(self, error: ModelError) -> None:
        if isinstance(error, DeviceError):
            raise error
        self._failed_calls += 1
        text = (
            "The model gave no answer for some changed rows, so nothing is proved; narrow what may "
            f"vary. {error}"
        )
        self.doubts.setdefault("changes-refused", Note("changes-refused", text))


def search_by_model(trials: Trials, axes: Sequence[Axis], seed: int) -> bool:
    """Look for a smaller change than the best. Say whether every smaller one was asked about."""
    points = points_below(axes, trials.size, trials.left)
    if points is None:
        _improve(trials, list(axes), np.random.default_rng(seed))
        points = points_below(axes, trials.size, trials.left)
    if points is None:
        return False
    start, step, size = 1, _FIRST_BATCH, trials.size  # the first point is the row itself
    while start < len(points) and trials.size == size:
        trials.ask(axes, points[start : start + step])
        start, step = start + step, 4 * step
    return True


def _improve(trials: Trials, axes: list[Axis], rng: np.random.Generator) -> None:
    """Scan each axis from a centre, and try the points that would be best if the effects added up.

    The centre then moves to the best point so far. Where it stays put, the effects do not add up
    or there is nothing better, so random points are tried.
    """
    share = max(trials.left // _ROUNDS, 2 * len(axes))
    centre, standing = np.zeros(len(axes), np.intp), (False, -inf)

    def ask(points: Indices) -> Floats:
        nonlocal centre, standing
        merits, approved = trials.ask(axes, points)
        # Any approved point is better than a declined one, and then the smaller is the better.
        worth = np.where(approved, -sizes_at(axes, points), -inf) if approved.any() else merits
        if len(points) and (found := (bool(approved.any()), float(worth.max()))) > standing:
            centre, standing = points[worth.argmax()], found
        return merits

    for turn in range(_ROUNDS):
        before = centre
        below = [int(axis.sizes.searchsorted(trials.size)) for axis in axes]
        options = [_spaced(count, share // len(axes), rng) for count in below]
        options = [np.union1d(own, at) for own, at in zip(options, centre, strict=True)]
        scans = np.split(ask(along_each(centre, options)), np.cumsum(list(map(len, options)))[:-1])
        if all(np.isfinite(scan[0]) for scan in scans):
            scanned = [axis.only(own) for axis, own in zip(axes, options, strict=True)]
            gains = [scan - scan[0] for scan in scans]
            front = best_trades(scanned, gains, _PAIRS_FOR_A_GUESS, trials.size).points
            front = front[thinned(np.arange(len(front)), min(_GUESSES, share))]
            ask(np.column_stack([own[at] for own, at in zip(options, front.T, strict=True)]))
        if turn and points_below(axes, trials.size, trials.left) is not None:
            return
        if centre is before:
            ask(_random_points(axes, centre, trials.size, share, rng))


def _spaced(count: int, most: int, rng: np.random.Generator) -> Indices:
    """Pick the first and last options, and others at random, so that each scan sees new ones."""
    if count <= most:
        return np.arange(count)
    return np.union1d([0, count - 1], rng.choice(count, max(most - 3, 0), replace=False))


def _random_points(
    axes: Sequence[Axis], centre: Indices, below: float, count: int, rng: np.random.Generator
) -> Indices:
    """Draw points under a size, each of which shares that size among a few axes."""
    shape = count, len(axes)
    is_changed = rng.random(shape) < rng.uniform(1.5 / len(axes), 1.5, (count, 1))
    points = np.zeros(shape, np.intp)
    if below == inf:
        ends = np.tile([len(axis) for axis in axes], (count, 1))
    else:
        # Half of the points keep some of the centre, and share out only what that leaves.
        is_kept = (rng.random(shape) < 0.5) & (rng.random((count, 1)) < 0.5)
        points, is_changed = np.where(is_kept, centre, 0), is_changed & ~is_kept
        weights = rng.exponential(size=shape) * is_changed + 1e-12
        shares = (below - sizes_at(axes, points))[:, None] * weights / weights.sum(1, keepdims=True)
        ends = np.column_stack(
            [it.sizes.searchsorted(own) for it, own in zip(axes, shares.T, strict=True)]
        )
    options = (ends * rng.random(shape) ** rng.choice([1, 0.1], (count, 1))).astype(np.intp)
    points = np.where(is_changed, np.minimum(options, (ends - 1).clip(0)), points)
    return np.unique(points, axis=0)
