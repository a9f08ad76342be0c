"""One row's reasons at once, from all that was worked out for the model and the background."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from threading import Lock

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats
from chunkwise.errors import ChunkwiseError, InputError, ModelError, brief, folded, listed
from chunkwise.explainers.rows.cell_notes import CHANGED_ANSWER, cell_notes
from chunkwise.explainers.rows.context import Fallback, Finding, RowContext
from chunkwise.explainers.rows.prepared import PreparedRows
from chunkwise.explainers.rows.reasons import Reasons
from chunkwise.explainers.rows.rounding import ROUNDED
from chunkwise.explanation.instance import OWN_RULE
from chunkwise.explanation.parts import Z_95, Reason, main_column, ranked_reasons
from chunkwise.models.identity import weights_digest
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.models.tabular.reader import ReadRows, shown
from chunkwise.models.watch import ModelWatch
from chunkwise.notes import Note, has_code

_ROWS_TRIED = 256  # of the background: with a cell of None, and on a model that may have changed


class LiveRows:
    """Rows that come one at a time. Each gets the reasons that it would get in a table alone.

    A closed form takes one call of the model and no tables of results. Any other model's calls
    take far longer than those tables do, so its row is explained as a block of one.
    """

    def __init__(self, prepared: PreparedRows, weights: str | None = None) -> None:
        """``weights`` is the digest of the model that any closed form was read from."""
        self._prepared, self._info = prepared, prepared.info
        self._context = context = prepared.context
        self._later: dict[Finding, LiveRows] = {}
        self._lock = Lock()
        self._keys = {str(column) for column in context.given_columns}
        self._names = list(self._info.groups)
        places = {column: at for at, column in enumerate(context.model.columns)}
        self._places = [[places[it] for it in members] for members in context.groups.values()]
        self._takes_none_as_nan: dict[Hashable, bool] = {}
        self._changes = _Changes(context, weights) if context.closed else None

    def warm_up(self) -> None:
        """Do what the first rows would otherwise wait for: tables, compiled code and gaps."""
        context = self._context
        if not context.closed:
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
        context = self._context
        read = context.reader.one(row, context.given_columns)
        answers = self._answers(read.frames[0])
        decided = context.model.decide(read.frames[0], answers)
        notes = self._notes_on_keys(row)
        if context.closed and (self._prepared.finds_columns_cheaply or not columns):
            return self._solved(read, answers, decided, count, notes)

        info, given = self._info, context.reader.as_table(row, context.given_columns)
        block = self._prepared.explain_block(given)
        facts = {name: fact for name, [fact] in block.facts_as_lists().items()}
        if facts["problem"]:
            raise ModelError(facts["problem"])
        [reasons] = self._prepared.reasons(given, block, count, columns)
        return Reasons(
            tuple(reasons),
            decision=info.rule.decision(answers, decided) if info.rule else None,
            values=dict(zip(self._names, block.values.iloc[0].tolist(), strict=True)),
            stderr=dict(zip(self._names, block.stderr.iloc[0].tolist(), strict=True)),
            notes=(*filter(None, [facts["notes"]]), *notes, *info.notes, *block.notes),
            label=info.label,
            scale=info.scale,
            base=facts["base"],
            score=facts["score"],
            probability=None if info.scale == "score" else self._probability(answers),
            predicted=self._predicted(answers, decided),
        )

    def _solved(
        self,
        read: ReadRows,
        answers: Outputs,
        decided: list[int] | None,
        count: int,
        notes: list[Note],
    ) -> Reasons:
        info, closed, label = self._info, self._context.closed, self._prepared.label_index
        assert closed is not None
        [frame] = read.frames
        solution = closed.solve(frame)
        if not solution.agrees(answers).all():
            raise Fallback("failed check")
        every = solution.values
        values, base = every[0, :, label] + 0.0, float(closed.base[label])  # no −0
        error, score = float(solution.rounding[0, label]) / Z_95, base + float(values.sum())
        [order], [is_uncertain] = ranked_reasons(
            values[None], np.array([[error]]), base, np.array([score]), info.sign
        )
        strongest = [group for group in order[:count].tolist() if group >= 0]
        by_column = None
        is_grouped = any(len(self._places[group]) > 1 for group in strongest)
        if is_grouped and self._prepared.finds_columns_cheaply:
            by_column = solution.column_values(strongest)[0, :, label]
        reasons = (
            self._reason(frame, group, float(values[group]), error, uncertain, by_column)
            for group, uncertain in zip(strongest, is_uncertain.tolist(), strict=False)
        )
        notes = [*self._notes_on_cells(read), *notes, *info.notes]
        if error:
            notes.append(ROUNDED)
        if decided not in (None, [answers.values.argmax()]):
            notes.append(OWN_RULE)
        return Reasons(
            tuple(reasons),
            decision=info.rule.decision(answers, decided) if info.rule else None,
            values=dict(zip(self._names, values.tolist(), strict=True)),
            stderr=dict.fromkeys(self._names, error),
            notes=tuple(notes),
            label=info.label,
            scale=info.scale,
            base=base,
            score=score,
            probability=None if info.scale == "score" else self._probability(answers),
            predicted=self._predicted(answers, decided),
        )

    def _reason(
        self,
        row: pd.DataFrame,
        group: int,
        value: float,
        error: float,
        uncertain: bool,
        by_column: Floats | None,
    ) -> Reason:
        name, places = self._names[group], self._places[group]
        wording = self._info.wording.get(name)
        if len(places) == 1:
            main, column_value = places[0], value
        elif by_column is None:
            return Reason(name, value, None, None, None, error, uncertain, wording)
        else:
            main = places[main_column(by_column[places], self._info.sign)]
            column_value = float(by_column[main])
        column = self._context.model.columns[main]
        cell = shown(row[column].array[0])
        return Reason(name, value, str(column), cell, column_value, error, uncertain, wording)

    def _probability(self, answers: Outputs) -> float:
        return float(answers.on("probability")[0, self._prepared.label_index])

    def _predicted(self, answers: Outputs, decided: list[int] | None) -> str:
        decided = decided or [int(answers.values.argmax())]
        return self._prepared.predicted_labels(answers, decided)[0]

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
        for at, (column, cell) in enumerate(row.items()):
            trial = usual.copy()
            trial.isetitem(at, cell)
            try:
                model.predict(trial)
            except ModelError:
                return column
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
    """Whether a model has been refitted or edited since its closed form was read.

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
            is_same = weights_digest(model) == self._weights and self._ask().close_to(self._answers)
        self.is_suspected, self._watch = not is_same, watch
        return not is_same

    def _ask(self) -> Outputs:
        return predict_rows(self._context.model, self._context.background.drawn.head(_ROWS_TRIED))
