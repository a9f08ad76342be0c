"""One row's reasons at once, from all that was worked out for the model and the background."""

from collections.abc import Hashable
from threading import Lock

import pandas as pd

from chunkwise.errors import InputError, ModelError, brief
from chunkwise.explainers.rows.context import Fallback, Finding
from chunkwise.explainers.rows.prepared import PreparedRows
from chunkwise.explainers.rows.reasons import Reasons
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.models.tabular.reader import shown


class LiveRows:
    """Rows that come one at a time. Each gets the reasons that it would get in a table alone."""

    def __init__(self, prepared: PreparedRows) -> None:
        self._prepared, self._context, self._info = prepared, prepared.context, prepared.info
        self._later: dict[Finding, LiveRows] = {}
        self._lock = Lock()

    def reasons(self, row: object, count: int, columns: bool) -> Reasons:
        """What a row reveals about the model holds for that row only."""
        try:
            return self._reasons(row, count, columns)
        except Fallback as fallback:
            later = self.after(fallback.finding)
        return later.reasons(row, count, columns)

    def after(self, finding: Finding) -> "LiveRows":
        with self._lock:
            if finding not in self._later:
                self._later[finding] = LiveRows(self._prepared.after(finding))
            return self._later[finding]

    def _reasons(self, row: object, count: int, columns: bool) -> Reasons:
        context, info = self._context, self._info
        [frame] = context.reader.one(row, context.given_columns).frames
        answers = self._answers(frame)
        given = context.reader.as_table(row, context.given_columns)
        block = self._prepared.explain_block(given)
        facts = {name: fact for name, [fact] in block.facts_as_lists().items()}
        if facts["problem"]:
            raise ModelError(facts["problem"])
        [reasons] = self._prepared.reasons(given, block, count, columns)
        rule = info.rule
        return Reasons(
            tuple(reasons),
            rule.decision(answers, context.model.decide(frame)) if rule else None,
            dict(zip(info.groups, block.values.iloc[0].tolist(), strict=True)),
            dict(zip(info.groups, block.stderr.iloc[0].tolist(), strict=True)),
            (*filter(None, [facts["notes"]]), *info.notes, *block.notes),
            info.label,
            info.scale,
            *(facts[name] for name in ("base", "score", "probability", "predicted")),
        )

    def _answers(self, row: pd.DataFrame) -> Outputs:
        """Ask the model about the row. If it fails, find the cell that is to blame."""
        model = self._context.model
        try:
            return model.predict(row)
        except ModelError as error:
            for column, why in model.refusals(row).values():
                raise InputError(why, column=column) from None
            column = self._refused_column(row)
            if column is None:
                raise
            cell = shown(row[column].iloc[0])
            cell = "missing" if row[column].hasnans else brief(cell)
            why = f"The row's {brief(column)} is {cell}, which the model does not take. {error}"
            raise InputError(why, column=column) from error

    def _refused_column(self, row: pd.DataFrame) -> Hashable | None:
        """Return the first column whose cell makes the model fail on a row of the background."""
        model = self._context.model
        usual = self._context.background.drawn.head(1).reset_index(drop=True)
        predict_rows(model, usual)  # if it fails here too, no cell is to blame
        for column, cell in row.items():
            trial = usual.copy()
            trial[column] = cell
            try:
                model.predict(trial)
            except ModelError:
                return column
        return None
