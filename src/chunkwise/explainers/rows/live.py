"""One row's reasons at once, from all that was worked out for the model and the background."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import compress
from threading import Lock
from typing import NamedTuple

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats
from chunkwise.errors import ChunkwiseError, InputError, ModelError, brief, folded, listed
from chunkwise.explainers.rows.batch import RowBatch
from chunkwise.explainers.rows.cell_notes import CHANGED_ANSWER, cell_notes
from chunkwise.explainers.rows.closed_form import Solution
from chunkwise.explainers.rows.context import RowContext
from chunkwise.explainers.rows.marks import against, reasons_and_trifles, why_no_reason
from chunkwise.explainers.rows.prepared import PreparedRows
from chunkwise.explainers.rows.reasons import Reasons
from chunkwise.explainers.rows.rounding import ROUNDED
from chunkwise.explainers.rows.wording import (
    Trial,
    asked_with_trials,
    directions,
    directions_on_numbers,
    has_gap,
    trials_of,
)
from chunkwise.explanation.instance import OWN_RULE
from chunkwise.explanation.parts import Z_95, Reason, main_column, ranked_reasons, rounding_floor
from chunkwise.explanation.phrases import Phrase, chosen_phrase
from chunkwise.models.identity import state_digest
from chunkwise.models.outputs import HIT_FLOOR, Outputs
from chunkwise.models.tabular.findings import Fallback, Finding
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.models.tabular.reader import ReadRows, shown
from chunkwise.models.watch import ModelWatch
from chunkwise.notes import Note, has_code

_ROWS_TRIED = 256  # of the background: with a cell of None, and on a model that may have changed


class _Asked(NamedTuple):
    """A row as the model was given it, and what the model said."""

    read: ReadRows | Floats
    answers: Outputs
    decided: list[int] | None  # unless it is the label of the top score
    cell: Callable[[Hashable], object]
    directions: Mapping[Hashable, Floats] | None = None  # of its trials, if they were asked too


class _Found(NamedTuple):
    reasons: list[Reason]
    values: list[float]
    stderr: list[float]
    base: float
    score: float
    on_cells: Sequence[str]  # notes
    on_method: Sequence[str]
    protected: dict[str, float]
    trifles: int


class LiveRows:
    """Rows that come one at a time. Each gets the reasons that it would get in a table alone.

    Exact values are found without the tables that hold a block's results. An estimate takes far
    longer than those tables do, so such a row is explained as a block of one.
    """

    def __init__(self, prepared: PreparedRows, weights: str | None = None) -> None:
        """``weights`` is the digest of the model that any closed form or terms were read from."""
        self._prepared, self._info = prepared, prepared.info
        self._context = context = prepared.context
        self._later: dict[Finding, LiveRows] = {}
        self._lock = Lock()
        self._keys = {str(column) for column in context.given_columns}
        self._names = list(self._info.groups)
        places = {column: at for at, column in enumerate(context.model.columns)}
        self._members = list(context.groups.values())
        # A closed form gives a group's columns in the model's order.
        self._places = [np.argsort([places[it] for it in own]).argsort() for own in self._members]
        self._solved_groups = [prepared.solved_groups(columns) for columns in (False, True)]
        self._general = [
            Phrase(context.wording.get(it), context.codes.get(it)) for it in self._names
        ]
        # Each protected column's group, and its place in that.
        self._protected = {
            column: (self._names.index(name), self._info.groups[name].index(column))
            for column, name in context.protected.items()
        }
        self._is_exact = (context.closed or prepared.shares_calls) and not (
            prepared.protected_takes_calls
        )
        self._takes_none_as_nan: dict[Hashable, bool] = {}
        self._changes = _Changes(context, weights) if context.rests_on_weights else None
        self._on_numbers = None
        if context.closed:
            context.closed.prepare()  # so that a row's last digits never depend on earlier rows
            self._on_numbers = context.model.on_numbers(context.background.drawn.head(_ROWS_TRIED))
        # A bare booster reads None as NaN, and only a column of floats holds either as it is.
        facts, dtypes = context.reader.facts, context.background.drawn.dtypes
        self._gaps = {it for it in facts if facts[it].has_missing and dtypes[it].kind == "f"}

    def warm_up(self) -> None:
        """Do what the first rows would otherwise wait for: compiled code, and checks of gaps."""
        context = self._context
        if not context.reads_model:
            return
        for name, facts in context.reader.facts.items():
            if facts.has_missing:
                self._is_none_harmless(name)
        with suppress(InputError):  # a row of the background may be one that cannot be read
            self.reasons(context.background.drawn.head(1), len(self._names), columns=False)

    def reasons(self, row: object, count: int, columns: bool) -> Reasons:
        """What a row reveals about the model holds for that row only."""
        try:
            if self._changes and self._changes.are_seen():
                self._context.check_refit()
                raise Fallback("failed check")
            return self._reasons(row, count, columns)
        except Fallback as fallback:
            finding = fallback.finding
        self.suspect_model()
        with self._lock:
            if finding not in self._later:
                self._later[finding] = LiveRows(self._prepared.after(finding))
        return self._later[finding].reasons(row, count, columns)

    def suspect_model(self) -> None:
        """Have the next row look closely at whether the model has changed."""
        if self._changes:
            self._changes.is_suspected = True

    def _reasons(self, row: object, count: int, columns: bool) -> Reasons:
        info, prepared = self._info, self._prepared
        asked = self._ask_about_numbers(row) or self._ask(row)
        answers, solved = asked.answers, self._solved_groups[bool(columns)]
        decided = asked.decided or [int(answers.values.argmax())]
        decision, found = info.rule.decision(answers, decided) if info.rule else None, None
        if self._is_exact and (not columns or len(solved) == len(self._names)):
            found = self._at_once(asked, count, solved, bool(decision and decision.declined))
        found = found or self._as_a_block(row, count, columns)
        notes = [*found.on_cells, *self._notes_on_keys(row), *info.notes, *found.on_method]
        if decided != [answers.values.argmax()] and OWN_RULE not in notes:
            notes.append(OWN_RULE)
        probability = None
        if info.scale != "score":
            probability = float(answers.on("probability")[0, prepared.label_index])
        return Reasons(
            tuple(found.reasons),
            decision=decision,
            values=dict(zip(self._names, found.values, strict=True)),
            stderr=dict(zip(self._names, found.stderr, strict=True)),
            notes=tuple(notes),
            label=info.label,
            scale=info.scale,
            base=found.base,
            score=found.score,
            probability=probability,
            predicted=prepared.predicted_labels(answers, decided)[0],
            protected=found.protected,
            trifles=found.trifles,
            reference=info.reference,
        )

    def _ask(self, row: object) -> _Asked:
        context = self._context
        read = context.reader.one(row, context.given_columns)
        [frame] = read.frames
        answers, by_column = None, None
        # Trials share the row's own call where that is safe, since a second would take as long.
        may_share = context.when and context.closed and context.closed.is_row_by_row
        if may_share and (trials := trials_of(context.when, frame)):
            with suppress(ModelError):  # asking apart shows whether the row or a trial is to blame
                every, signs = asked_with_trials(context.model, frame, trials)
                answers = every.row(0)
                by_column = {trial.column: own for trial, own in zip(trials, signs, strict=True)}
        answers = answers or self._answers(frame)
        decided = context.model.decide(frame, answers)
        return _Asked(read, answers, decided, lambda column: frame[column].array[0], by_column)

    def _ask_about_numbers(self, row: object) -> _Asked | None:
        """Spare a bare booster's row any DataFrame, if it is a dict with nothing unusual in it."""
        model = self._context.model
        if self._on_numbers is None or type(row) is not dict:
            return None
        if (cells := self._context.reader.numbers(row, self._gaps)) is None:
            return None
        array = np.array([cells], np.float64)
        answers = self._on_numbers(array)
        if not model.picks_top_score(answers):
            return None
        return _Asked(array, answers, None, dict(zip(model.columns, cells, strict=True)).get)

    def _as_a_block(self, row: object, count: int, columns: bool) -> _Found:
        given = self._context.reader.as_table(row, self._context.given_columns)
        block, [reasons] = self._prepared.explain_with_reasons(
            given, count, columns, recourse=False
        )
        facts = {name: fact for name, [fact] in block.facts_as_lists().items()}
        if facts["problem"]:
            raise ModelError(facts["problem"])
        numbers = block.values.iloc[0].tolist(), block.stderr.iloc[0].tolist()
        on_cells = [facts["notes"]] if facts["notes"] else []
        effects = {column: float(own.iloc[0]) for column, own in block.protected.items()}
        marks = against(effects, self._info.sign), facts["trifles"]
        ends = facts["base"], facts["score"]
        return _Found(reasons, *numbers, *ends, on_cells, block.notes, *marks)

    def _at_once(
        self, asked: _Asked, count: int, solved: list[int], is_declined: bool
    ) -> _Found | None:
        """``solved`` are the groups whose main column is to be found.

        None means that some wording depends on a column that takes model calls to find.
        """
        context, info, label = self._context, self._info, self._prepared.label_index
        read, answers, solution, hit_floor = asked.read, asked.answers, None, False
        frame = read.frames[0] if isinstance(read, ReadRows) else read
        if context.closed:
            solution = context.closed.solve(frame)
            if not solution.agrees(answers).all():
                raise Fallback("failed check")
            values, rounding = solution.values[0, :, label], solution.rounding[0, label]
            base, stderr = context.closed.base[label], np.zeros(len(values))
            score = base + values.sum()
        else:
            context.check_closed_form(frame, answers)
            found = RowBatch(context, frame).enumerated(answers, info.scale, label)
            values, rounding, hit_floor = (
                found.values[0, :, 0],
                found.rounding[0, 0],
                found.hit_floor,
            )
            base, stderr = found.base[0, 0], np.sqrt(found.variance[0, :, 0])
            score = answers.on(info.scale)[0, label]
        values, stderr = values + 0.0, stderr + rounding / Z_95  # adding zero turns −0 into 0
        scores = np.array([score])
        [order], [is_uncertain] = ranked_reasons(
            values[None], stderr[None], base, scores, info.sign, info.min_value
        )
        within = cache(partial(self._within, solution, values))
        marks = {}
        if self._protected:
            floor = rounding_floor(values[None], base, scores).item()
            effects = {
                name: float(within(group)[at]) for name, (group, at) in self._protected.items()
            }
            marks = against(
                {name: it for name, it in effects.items() if abs(it) > floor}, info.sign
            )
        marked = {self._protected[column][0] for column in marks}

        groups, mains = [it for it in order[:count].tolist() if it >= 0], {}
        for group in groups:
            is_worded = group not in solved and context.wording_needs_column(
                self._names[group], self._has_gap(asked, group)
            )
            if group in solved or (is_worded and group in self._solved_groups[True]):
                mains[group] = main_column(within(group), info.sign)
            elif is_worded and context.options.refine != 0:
                return None
        fitting = self._fitting(asked, [self._members[it][main] for it, main in mains.items()])
        reasons = []
        for group, uncertain in zip(groups, is_uncertain.tolist(), strict=False):
            column = cell = column_value = None
            if (main := mains.get(group)) is not None:
                column, column_value = str(self._members[group][main]), float(within(group)[main])
                cell = shown(asked.cell(self._members[group][main]))
            is_incomplete = main is None and self._has_gap(asked, group)
            said = chosen_phrase(
                self._general[group], column, cell, fitting.get(column), is_incomplete
            )
            sizes = (
                float(values[group]),
                column,
                cell,
                column_value,
                float(stderr[group]),
                uncertain,
            )
            words = said.wording, said.code, said.condition
            reasons.append(Reason(self._names[group], *sizes, *words, group in marked))

        on_method = [
            note for note, applies in [(HIT_FLOOR, hit_floor), (ROUNDED, rounding)] if applies
        ]
        numbers = values.tolist(), stderr.tolist(), float(base), float(score)
        on_cells, trifles = self._notes_on_cells(read) if isinstance(read, ReadRows) else [], 0
        if info.min_value:
            _, [trifles] = reasons_and_trifles(
                values[None], base, scores, info.sign, info.min_value
            )
        if is_declined and order[0] < 0:
            on_cells.append(why_no_reason(trifles))
        return _Found(reasons, *numbers, on_cells, on_method, marks, int(trifles))

    def _within(self, solution: Solution | None, values: Floats, group: int) -> Floats:
        """Return the values of a group's columns, if it has just one or they have a closed form."""
        if solution is None or len(self._members[group]) == 1:
            return values[group : group + 1]
        within = solution.values_within(group)
        return np.asarray(within[0, self._places[group], self._prepared.label_index])

    def _has_gap(self, asked: _Asked, group: int) -> bool:
        return any(has_gap(asked.cell(column)) for column in self._members[group])

    def _fitting(self, asked: _Asked, columns: list[Hashable]) -> dict[str | None, Phrase]:
        """Return the phrases that are true of these main columns' cells."""
        context, fitting, trials = self._context, dict[str | None, Phrase](), []
        for column in columns:
            if wording := context.when.get(str(column)):
                phrase, usual = wording.met_by(asked.cell(column))
                if phrase:
                    fitting[str(column)] = phrase
                if usual is not None:
                    trials.append(Trial(0, column, usual))
        if not trials:
            return fitting
        if asked.directions:
            signs = np.array([asked.directions[trial.column] for trial in trials])
        elif isinstance(asked.read, ReadRows):
            signs = directions(context.model, asked.read.frames[0], trials)
        else:
            assert self._on_numbers is not None
            signs = directions_on_numbers(
                self._on_numbers, context.model.columns, asked.read, trials
            )
        for trial in compress(trials, signs[:, self._prepared.label_index] != self._info.sign):
            del fitting[str(trial.column)]
        return fitting

    def _answers(self, row: pd.DataFrame) -> Outputs:
        """Ask the model about the row. If it fails, find the cell that is to blame."""
        model = self._context.model
        try:
            return model.predict(row)
        except ModelError as error:
            for column, why in model.refusals(row).values():
                raise InputError(why, column=column) from None
            if (column := self._refused_column(row)) is None:
                raise
            cell = "missing" if row[column].hasnans else brief(row[column].tolist()[0])
            why = f"The row's {brief(column)} is {cell}, which the model does not take. {error}"
            raise InputError(why, column=column) from error

    def _refused_column(self, row: pd.DataFrame) -> Hashable | None:
        """Return the first column whose cell makes the model fail on a row of the background."""
        model = self._context.model
        usual = self._context.background.drawn.head(1).reset_index(drop=True)
        model.predict(usual)  # if it fails here too, no cell is to blame
        for at, (_, cell) in enumerate(row.items()):
            trial = usual.copy()
            trial.isetitem(at, cell)
            try:
                model.predict(trial)
            except ModelError:
                return self._context.model.columns[at]
        return None

    def _notes_on_keys(self, row: object) -> list[Note]:
        """Name the keys that the background lacks, since one may be meant for a column's cell."""
        if not isinstance(row, Mapping) or self._keys.issuperset(row):
            return []
        keys = set(map(str, row))
        respelt = {folded(column) for column in self._keys - keys}
        unread = [key for key in map(str, row) if key not in self._keys]
        if unread := [key for key in unread if folded(key) not in respelt]:
            text = f"Left out, since the background has no such column: {listed(unread)}."
            return [Note("keys-not-read", text)]
        return []

    def _notes_on_cells(self, read: ReadRows) -> list[Note]:
        """JSON has None for every gap, which must not cost each row two more calls of the model."""
        for name, changed in read.changed.items():
            if changed and read.given[name].array[0] is None and self._is_none_harmless(name):
                changed.clear()
        if not (read.sentences or read.differs):
            return []
        return list(cell_notes(self._context, read).values())

    def _is_none_harmless(self, name: Hashable) -> bool:
        """Say whether no row of the background gets another answer for None than for NaN here."""
        if name not in self._takes_none_as_nan:
            context = self._context
            rows = context.background.drawn.head(_ROWS_TRIED).reset_index(drop=True)
            rows[name] = pd.Series([None] * len(rows), dtype=object)
            notes = cell_notes(context, context.reader.read(rows)).values()
            self._takes_none_as_nan[name] = not has_code(notes, CHANGED_ANSWER)
        return self._takes_none_as_nan[name]


class _Changes:
    """Whether a model has been refitted or edited since its trees or terms were read.

    A digest of the weights takes longer than a row may, so it is made only on suspicion. It leaves
    out what is not a number, such as an encoder's categories, so answers are compared too.
    """

    def __init__(self, context: RowContext, weights: str | None) -> None:
        self._context, self._weights = context, weights
        self._watch, self._answers = ModelWatch(context.given_model), self._ask()
        self.is_suspected = False

    def are_seen(self) -> bool:
        if not self.is_suspected and self._watch.is_unchanged():
            return False
        model, is_same = self._context.given_model, False
        watch = ModelWatch(model)  # first, so that it sees an edit made during the digest
        with suppress(ChunkwiseError):
            is_same = state_digest(model) == self._weights and self._ask().close_to(self._answers)
        self.is_suspected, self._watch = not is_same, watch
        return not is_same

    def _ask(self) -> Outputs:
        return predict_rows(self._context.model, self._context.background.drawn.head(_ROWS_TRIED))
