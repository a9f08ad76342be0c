"""The source of a Portfolio that ``explain_rows`` returns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from chunkwise.errors import ModelError
from chunkwise.explainers.rows.batch import RowBatch
from chunkwise.explainers.rows.block import RowBlock
from chunkwise.explainers.rows.portfolio_source import Origin, PortfolioBlock
from chunkwise.explainers.rows.prepared import PreparedRows
from chunkwise.explainers.rows.reason_lines import ReasonLines
from chunkwise.explainers.rows.warning_filters import warning_filters_kept
from chunkwise.explanation.record import Explanation
from chunkwise.models.identity import weights_digest

_CELLS_IN_A_BLOCK = 250_000
_CHANGED = (
    "The model has changed since these rows were explained, so it cannot say more about them. "
    "Explain them again, or ask for this before you refit it."
)


class RowsInMemory:
    """A portfolio's source that still has the model, and so can answer further questions."""

    def __init__(
        self, prepared: PreparedRows, table: pd.DataFrame, rows: pd.DataFrame, results: RowBlock
    ) -> None:
        self._prepared, self._table, self._rows, self._results = prepared, table, rows, results
        self.info = prepared.info
        self.prepared: PreparedRows | None = prepared
        self._costly_reasons: dict[tuple[int, int, bool], ReasonLines] = {}  # by block and request
        id_column = None if table.index.name is None else str(table.index.name)
        self.origin = Origin("the rows", list(map(str, rows)), id_column=id_column)

    def blocks(self) -> Iterator[PortfolioBlock]:
        count, columns = self._rows.shape
        size = max(_CELLS_IN_A_BLOCK // columns, 1)
        for start in range(0, count, size):
            yield self._block(slice(start, start + size))

    def table(self) -> pd.DataFrame:
        return self._table

    def explanation(self, position: int) -> Explanation:
        if self._model_has_changed():
            raise ModelError(_CHANGED)
        with warning_filters_kept:
            return self._prepared.explain_row(self._rows.iloc[[position]])

    def background_hashes(self) -> dict[str, int]:
        return self._prepared.context.background_hashes()

    def _block(self, places: slice) -> PortfolioBlock:
        rows, whole = self._rows.iloc[places], self._results
        results = replace(whole.at(rows.index), notes=whole.notes, reasons=whole.reasons)
        return PortfolioBlock(
            results=results,
            ids=self._table.index[places],
            numbers=range(len(self._rows))[places],
            segments=None,
            cells=(own.astype(object).where(own.notna(), None).tolist() for _, own in rows.items()),
            typed_cells=lambda: rows,
            reasons=partial(self._reasons, rows, results),
        )

    def _reasons(
        self, rows: pd.DataFrame, results: RowBlock, count: int, columns: bool
    ) -> ReasonLines:
        if (found := self._costly_reasons.get(key := (rows.index[0], count, columns))) is None:
            model = self._prepared.context.model
            asked = model.rows_predicted
            with warning_filters_kept:
                found = self._prepared.reasons(rows, results, count, columns)
                # Reasons that came of the stored values and the old terms alone are still right.
                if self._model_has_changed() and (
                    model.rows_predicted != asked or not self._is_solved_alike(rows, results)
                ):
                    raise ModelError(_CHANGED)
            if not self._prepared.finds_columns_cheaply:
                self._costly_reasons[key] = found
        return found

    def _model_has_changed(self) -> bool:
        """A function may have loaded a further model since, which is no change to the others."""
        now = weights_digest(self._prepared.context.given_model) or ""
        return not set(self.info.recipe.digests.get("weights", "").split()) <= set(now.split())

    def _is_solved_alike(self, rows: pd.DataFrame, results: RowBlock) -> bool:
        """A closed form keeps its own trees or terms, but runs the pipeline's steps as they are."""
        context, label = self._prepared.context, self._prepared.label_index
        if context.closed is None:
            return True
        return all(
            np.allclose(
                RowBatch(context, it).solved().values[..., label], results.values.loc[it.index]
            )
            for it in context.reader.read(rows.drop(results.failed_rows)).frames
        )
