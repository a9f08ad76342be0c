"""``cw.explain_rows``: a model and many rows in, their values by group out."""

import warnings
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import ChunkwiseWarning, InputError, Stopped, counted, find_name
from chunkwise.explainers.rows.batch import NOISY, BlockExplainer
from chunkwise.explainers.rows.block import RowBlock
from chunkwise.explainers.rows.explainer import USUAL_SAMPLE, RowExplainer
from chunkwise.explainers.rows.fallback import Fallback
from chunkwise.explainers.rows.portfolio import Portfolio
from chunkwise.explainers.rows.summary import Tally
from chunkwise.explainers.rows.warning_filters import filters_kept
from chunkwise.explanation.cache import Cache
from chunkwise.explanation.progress import Listener, Progress
from chunkwise.explanation.settings import Settings
from chunkwise.files.groups import GivenGroups
from chunkwise.models.tabular.imputation import as_frame, is_sparse
from chunkwise.options import documenting, gathered
from chunkwise.progress import progress_bar

_STOPPED = "The work was stopped before this row."


@documenting(Settings)
def explain_rows(
    model: object,
    X: object,
    background: object,
    groups: GivenGroups = None,
    *,
    cutoff: float | None = None,
    adverse: str | int | None = None,
    text: Iterable[Hashable] | str | None = None,
    language: str = "en",
    refine: int | None = None,
    scale: str | None = None,
    label: str | int | None = None,
    estimator: str = "auto",
    tolerance: float = 0.1,
    budget: int | None = None,
    sample: int = USUAL_SAMPLE,
    seed: int = 0,
    progress: bool | Listener | None = None,
    cache: Cache | None = None,
) -> Portfolio:
    """Share a model's score for each of many rows among groups of their columns.

    A row that cannot be explained is recorded with a warning, and the rest go on. The arguments
    that are not listed here are those of ``cw.explain_row``, and a budget is for each row.

    Args:
        X: The rows: a table of any kind that the background may be.
        label: The one label that all values are about. By default the adverse one, or 1 of 0
            and 1, or an outlier detector's -1, or else the least likely over the background.
        progress: Whether to show a bar in a terminal; or a function, which is told of the rows
            done after each block of them, and may stop the work.
    """
    settings = gathered(Settings, locals() | {"refine": 0})
    own: dict[str, Any] = {"sample": sample, "cutoff": cutoff, "adverse": adverse, "text": text}
    with filters_kept:
        explainer = RowExplainer(model, background, groups, settings, refine=refine, **own)
        table, rows = _given_and_read(X, explainer)
        while True:
            blocks = BlockExplainer(explainer, label, cache)
            try:
                found = RowBlock.joined(list(_each_block(blocks, rows, progress)))
                break
            except Fallback as fallback:
                explainer = blocks.explainer.after(fallback.finding)

    problems, cautions = found.facts["problem"].dropna(), [found.caution()]
    if len(problems) == len(rows):
        raise InputError(f"No row could be explained. The first: {problems.iloc[0]}")
    if failed := len(problems := problems[problems != _STOPPED]):
        cautions.append(
            f"Not explained: {counted(failed, 'row')} of {len(rows):,}, whose values are NaN (see "
            f".problems). The first, at position {problems.index[0]:,}: {problems.iloc[0]}"
        )
    for caution in filter(None, [*cautions, NOISY if blocks.is_noisy else None]):
        warnings.warn(caution, ChunkwiseWarning, stacklevel=2)
    (tally := Tally(blocks.about)).add(found)
    return Portfolio(blocks, table, rows, found, (*filter(None, cautions), *tally.notes()))


def _given_and_read(X: object, explainer: RowExplainer) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a copy of the rows as they were given, and the model's columns of it by position."""
    table, columns = as_frame(X, "X").copy(), explainer.every_column
    if isinstance(X, np.ndarray) or is_sparse(X):
        if table.shape[1] != len(columns):
            raise InputError(
                f"X has {table.shape[1]:,} columns without names, and the background has "
                f"{len(columns):,}; give exactly those, in the same order."
            )
        table.columns = columns
    names, read = {str(column): column for column in table}, explainer.modelled.model.columns
    try:
        rows = table[[names[find_name("column", each, names)] for each in read]]
    except InputError as error:
        raise InputError(f"X lacks one of the background's columns. {error}") from None
    index = X.index if isinstance(X, pd.DataFrame) else table.index
    return table.set_axis(index), rows.set_axis(read, axis=1)


def _each_block(
    blocks: BlockExplainer, rows: pd.DataFrame, progress: bool | Listener | None
) -> Iterator[RowBlock]:
    stops: list[None] = []
    with progress_bar("Explaining", progress in (True, None)) as advance:
        for start in range(0, len(rows), blocks.size):
            if callable(progress):
                progress(Progress(start, len(rows), lambda: stops.append(None), lambda: None))
            if stops and not start:
                raise Stopped("Stopped before any row was explained.")
            if stops:
                yield RowBlock.failed(
                    dict.fromkeys(rows.index[start:], _STOPPED), blocks.about.groups
                )
                return
            advance(start, len(rows), f"{start:,} of {len(rows):,} rows")
            yield blocks.explain(rows[start : start + blocks.size])
