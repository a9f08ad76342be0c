"""``cw.Portfolio``: many rows' values, their reasons, and each row's Explanation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, brief, check_whole, counted, find_name
from chunkwise.explainers.rows.batch import BlockExplainer
from chunkwise.explainers.rows.block import RowBlock
from chunkwise.explainers.rows.importance import MISSING, Importance
from chunkwise.explainers.rows.reasons import reasons_of
from chunkwise.explainers.rows.solved import Solved
from chunkwise.explanation.record import Explanation

_OF_A_REASON = {
    **{"group": object, "wording": object, "value": float, "stderr": float, "uncertain": bool},
    **{"column": object, "cell": object, "column_value": float},
}


class Portfolio:
    """Every frame keeps the index of the rows that were given. ``result[i]`` goes by position.

    Attributes:
        label: The one label that all values are about.
        scale: The scale that they are on.
        values: Rows by groups. A row's values add up to its score less its base.
        stderr: Their standard errors.
        scores: Each row's predicted label, decision, probability, score, base and own notes.
        problems: Why each row that has no values could not be explained.
        notes: What a reader should know before trusting the numbers.
    """

    def __init__(
        self,
        blocks: BlockExplainer,
        table: pd.DataFrame,
        rows: pd.DataFrame,
        found: RowBlock,
        notes: tuple[str, ...],
    ) -> None:
        """``table`` is as it was given, and ``rows`` has the model's columns by position."""
        self._blocks, self._table, self._rows, self._found = blocks, table, rows, found
        self.label, self.scale, self.notes = blocks.about.label, blocks.about.scale, notes
        self.values: pd.DataFrame = found.values.set_axis(table.index)
        self.stderr: pd.DataFrame = found.stderr.set_axis(table.index)
        facts = found.facts.set_axis(table.index)
        self.scores: pd.DataFrame = facts.drop(columns=["is_closed", "problem"])
        self.problems: pd.Series = facts["problem"].dropna()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, position: int) -> Explanation:
        """Work out one row's whole Explanation, with its columns and its checked statement."""
        if not isinstance(position, int | np.integer):
            raise InputError(f"A row is found by its position, from 0, not by {brief(position)}.")
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no position {position:,} in {counted(len(self), 'row')}.")
        if pd.notna(problem := self._found.facts["problem"].iloc[position]):
            raise InputError(f"The row at position {position:,} was not explained. {problem}")
        return self._blocks.one(self._rows.iloc[[position]])

    def __iter__(self) -> Iterator[Explanation]:
        return map(self.__getitem__, range(len(self)))

    def reasons(self, k: int = 4, *, columns: bool = False) -> pd.DataFrame:
        """Return a line for each of every row's ``k`` strongest reasons, as its Explanation has.

        With no closed form, finding a group's main column takes some 20 times the model calls
        that the values did, and is done only if you ask for ``columns``.
        """
        k, size, parts = check_whole("k", k, 0), self._blocks.most_rows, []
        for start in range(0, len(self), size):
            found = reasons_of(self._blocks, self._rows[start:][:size], self._found, k, columns)
            lines = [
                {"position": row, "rank": rank, **vars(reason)}
                for row, reasons in found.items()
                for rank, reason in enumerate(reasons, 1)
            ]
            kinds = {"position": int, "rank": int, **_OF_A_REASON}
            parts.append(pd.DataFrame(lines, columns=list(kinds), dtype=object).astype(kinds))
        tidy = pd.concat(parts, ignore_index=True)
        tidy.insert(0, "row", self._table.index.to_flat_index().take(tidy["position"]))
        return tidy

    def importance(self, by: Any = None) -> pd.DataFrame:
        """Return each group's mean absolute value with its 95% interval, the largest first.

        Args:
            by: The name of a column of the rows, or a segment for each row. The result is then
                indexed by segment and group.
        """
        sums = Importance()
        sums.add(self._found.values, self._found.stderr, 0 if by is None else self._segments(by))
        return sums.overall() if by is None else sums.by_segment()

    def __repr__(self) -> str:
        failed = f"; {len(self.problems):,} not explained" if len(self.problems) else ""
        shape = f"{counted(len(self), 'row')} by {counted(self.values.shape[1], 'group')}"
        return f"<Portfolio of {shape}, about {self.label!r} on the {self.scale} scale{failed}>"

    def _solved(self) -> Solved:
        about, background = self._blocks.about, self._blocks.explainer.modelled.table
        return Solved.of(about, self._table.index, self._rows, background, self._found)

    def _segments(self, by: Any) -> pd.Series:
        table = self._table
        if np.ndim(by) == 0:
            names = {str(column): column for column in table}
            by = table[names[find_name("column", by, names)]]
        elif isinstance(by, pd.Series) and not by.index.equals(table.index):
            if not (by.index.is_unique and table.index.isin(by.index).all()):
                raise InputError(
                    "by is a Series whose index is not that of the rows; to match them by "
                    "position, give by.to_numpy()."
                )
            by = by.loc[table.index]
        if np.ndim(by) != 1 or len(by) != len(self):
            raise InputError(
                f"by must name a column, or give each of the {len(self):,} rows one segment, not "
                f"{brief(by)}."
            )
        segments = pd.Series(by).reset_index(drop=True)
        return segments.astype(object).fillna(MISSING) if segments.hasnans else segments
