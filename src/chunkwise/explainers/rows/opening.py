"""Opening a black box's groups into their columns only when those are needed.

Opening takes most of a row's calls, and most programs read few of the columns or none. Each group
is opened once, with the random numbers that it would get if all were opened in turn, so the order
of asking changes nothing.
"""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from threading import RLock

import numpy as np
import pandas as pd

from chunkwise.errors import ChunkwiseError, warn_user
from chunkwise.explainers.rows.context import RowContext
from chunkwise.explainers.rows.game import RowGame
from chunkwise.explainers.rows.warning_filters import warning_filters_kept
from chunkwise.explanation.on_demand import UnopenedChunk
from chunkwise.explanation.parts import MOST_CHUNKS_CUT, NOT_OPENED, ROUNDING, Chunk
from chunkwise.explanation.plan import StepCalls
from chunkwise.explanation.refinement import Children, Refinement
from chunkwise.explanation.result import PartialResult
from chunkwise.models.identity import weights_digest
from chunkwise.models.outputs import USUAL_PRECISION, Outputs
from chunkwise.models.tabular.findings import Fallback
from chunkwise.models.tabular.imputation import gathered_rows, predict_rows
from chunkwise.notes import Note

_MIXTURES_CHECKED = 256
_FALSE_ALARMS = 1e-4  # the chance that a noisy model is taken for another
_NOT_OPENED = "Some groups were not opened into their columns, since"
_MODEL_CHANGED = Note(
    NOT_OPENED,
    f"{_NOT_OPENED} the model has changed since the row was explained. To open groups at once, "
    "give `refine=`.",
)
_CERTAIN = Note(
    NOT_OPENED,
    f"{_NOT_OPENED} the model gives some mixtures of those a probability of 0 or 1, which has no "
    'log-odds. Give `scale="probability"`.',
)


def groups_to_open_later(context: RowContext) -> list[int]:
    """Return the groups whose columns have no closed form, unless the user said which to open."""
    if context.options.refine is not None:
        return []
    closed, groups = context.closed, enumerate(context.groups.values())
    return [at for at, own in groups if len(own) > 1 and not (closed and closed.opens(at))]


def without_unused_rows(context: RowContext) -> RowContext:
    """Return a copy for a row that has been read, so that its result holds only the sample."""
    lean = copy(context)
    lean.background = replace(context.background, full=context.background.rows)
    del lean.reader, lean.given_rows
    return lean


@dataclass(frozen=True)
class OpeningOnDemand:
    """The step that stands in for a ``refinement`` of every group, and leaves it until later."""

    refinement: Refinement
    game: RowGame
    groups: list[int]  # that are left; the others cost nothing, and are opened now
    rng: np.random.Generator

    def calls(self, is_enumerated: bool) -> StepCalls:
        """A budget covers later calls too. Without one, only those to be made now are foretold."""
        if self.refinement.instance.settings.budget is None:
            return StepCalls(reserve=2)  # to record the model's answers, and their noise
        return self.refinement.calls(is_enumerated)

    def apply(self, result: PartialResult, shares: Sequence[int]) -> PartialResult:
        refinement, has_budget = self.refinement, bool(shares)
        shares = shares or [each.usual for each in refinement.calls(False).requests]
        rng, generators, later_calls = deepcopy(self.rng), {}, 0
        for group in self.groups:
            generators[group] = deepcopy(rng)
            later_calls += 1 + refinement.rehearse(group, shares[group], rng, self.game.is_known)
        if has_budget and result.calls_left() < later_calls + 2 + MOST_CHUNKS_CUT:
            return refinement.apply(result, shares)  # no calls are left to check the model with

        opener = _Opener(refinement, self.game, result, shares, generators)
        outcomes = {}
        free = (at for at in range(self.game.players) if at not in generators)
        for column, outcome in refinement.opened(result, shares, free).items():
            chunks = list(outcome.chunks)
            for group in generators:
                chunks[group] = UnopenedChunk.of(chunks[group], partial(opener.open, group, column))
            outcomes[column] = replace(outcome, chunks=tuple(chunks))
        return replace(result, outcomes=outcomes, opener=opener)


class _Opener:
    """Opens one row's groups, each for all its labels at once. Any thread may ask."""

    def __init__(
        self,
        refinement: Refinement,
        game: RowGame,
        result: PartialResult,
        shares: Sequence[int],
        generators: dict[int, np.random.Generator],
    ) -> None:
        self._refinement, self._game, self._result = refinement, game, result
        self._shares, self._generators = shares, generators
        self._model = _ModelAsItWas(game, is_noisy=bool(result.noise))
        self._opened: dict[int, tuple[Children, list[Note]]] = {}
        self._lock = RLock()

    @property
    def calls(self) -> int:
        return self._game.counter.calls

    @property
    def notes(self) -> tuple[Note, ...]:
        opened = dict(self._opened)  # as it is now, whatever other threads add
        return tuple(dict.fromkeys(note for group in sorted(opened) for note in opened[group][1]))

    def open(self, group: int, column: int) -> tuple[Chunk, ...]:
        """Return a group's children for one label, or none if they cannot be had."""
        with self._lock:
            earlier = self.notes
            if group not in self._opened:
                with warning_filters_kept:
                    self._opened[group] = self._work_out(group)
            children, notes = self._opened[group]
        for note in notes:
            if note.code == NOT_OPENED and note not in earlier:
                warn_user(note)
        return children.get(column, ())

    def _work_out(self, group: int) -> tuple[Children, list[Note]]:
        game, result, instance = self._game, self._result, self._result.instance
        notes_now = partial(instance.recorder.notes, result.query.scale)
        # A game remembers its widest rounding and the like, which must not pass to another group.
        state, earlier = dict(vars(game)), notes_now()
        try:
            if not self._model.is_unchanged():
                return {}, [_MODEL_CHANGED]
            if instance.evaluator.recall:  # another model may have used the cache meanwhile
                instance.evaluator.recall.check_again()
            rng = deepcopy(self._generators[group])
            children = self._refinement.children_of(group, result, self._shares, rng)
            return children, [note for note in notes_now() if note not in earlier]
        except Fallback as fallback:  # it is too late to change the scale or the route
            return {}, [_CERTAIN if fallback.finding == "certain" else _MODEL_CHANGED]
        except ChunkwiseError as error:
            return {}, [Note(NOT_OPENED, f"{_NOT_OPENED} the model could not be asked: {error}")]
        finally:
            for name in vars(game).keys() - state.keys():
                delattr(game, name)
            vars(game).update(state)

    def __deepcopy__(self, memo: object) -> "_Opener":
        return self


class _ModelAsItWas:
    """A model's weights, and its answers for a row and some of its mixtures.

    An edit may show in few answers, and a function may have no weights to see, so both are kept.
    """

    def __init__(self, game: RowGame, is_noisy: bool) -> None:
        self._game, self._context = game, game.batch.context
        self._answers = self._ask()
        self._noise = self._gap(self._ask()) if is_noisy else 0.0
        self._weights = weights_digest(self._context.given_model)

    def is_unchanged(self) -> bool:
        if weights_digest(self._context.given_model) != self._weights:
            return False
        now = self._ask()
        if now.labels != self._answers.labels:
            return False
        if not self._noise:
            # Scores may be large and close together, so a change is measured by their spread.
            then = self._answers.values
            most = USUAL_PRECISION * np.ptp(then) + ROUNDING * abs(then).max()
            return now.close_to(self._answers) and abs(now.values - then).max() <= most
        from scipy.special import fdtri

        rows = len(now.values)  # Fisher's test of two variances
        return bool(self._gap(now) <= self._noise * fdtri(rows, rows, 1 - _FALSE_ALARMS))

    def _gap(self, other: Outputs) -> float:
        return float(np.mean((other.comparable_scores() - self._answers.comparable_scores()) ** 2))

    def _ask(self) -> Outputs:
        counter = self._game.counter
        counter.before_batch()
        answers = predict_rows(self._context.model, self._mixtures())
        counter.count(1)
        return answers

    def _mixtures(self) -> pd.DataFrame:
        """Return the row, and then rows of the background that have some of its groups."""
        batch, own = self._game.batch, len(self._context.background.rows)
        count = min(own, _MIXTURES_CHECKED)
        kept = np.random.default_rng(0).random((batch.players, count)) < 0.5
        kept[:, 0] = True
        sources = dict.fromkeys(batch.table, np.full(count, own))  # text is always the row's
        for column, player in zip(batch.columns, batch.player_of, strict=False):
            sources[column] = np.where(kept[player], own, np.arange(count))
        return gathered_rows(batch.table, sources)
