"""``cw.Portfolio``: the values and reasons of many rows, held in memory or read from a store."""

import os
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, repeat
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, brief, check_whole, counted, find_name, folded
from chunkwise.explainers.rows.block import (
    MISSING_SEGMENT,
    Importance,
    PortfolioInfo,
    PortfolioSummary,
    RowBlock,
)
from chunkwise.explainers.rows.reason_lines import ReasonLines
from chunkwise.explanation.parts import Reason
from chunkwise.explanation.record import Explanation
from chunkwise.files.cells import spelling_key
from chunkwise.files.output import OutputFile, Work
from chunkwise.views import render

EXPORT_FORMATS = ("xlsx", "csv", "parquet", "html")
USUAL_REASONS = 4
_REASON_COLUMNS = {
    "group": object,
    "code": object,
    "wording": object,
    "condition": object,
    "value": float,
    "stderr": float,
    "uncertain": bool,
    "column": object,
    "cell": object,
    "column_value": float,
    "protected": bool,
}


@dataclass(frozen=True)
class Origin:
    """Where a portfolio's rows came from, as a report names it."""

    name: str
    columns: list[str]  # that the model reads
    unit: str = "position"  # what a row's number counts, such as a file's lines
    id_column: str | None = None
    by: str | None = None  # the column of segments
    top: int = USUAL_REASONS  # the most reasons that a report gives for a row
    notes: tuple[str, ...] = ()
    background: str | None = None  # the name of its file


@dataclass(frozen=True)
class PortfolioBlock:
    """Consecutive rows with their results. Whatever is costly is worked out only when asked for."""

    results: RowBlock
    ids: Iterable[Hashable]
    numbers: Sequence[int]
    segments: Sequence[str] | None
    cells: Iterable[Sequence[Any]]  # for each of the model's columns, as they were given
    typed_cells: Callable[[], pd.DataFrame]
    # Given the most reasons, and whether main columns are worth model calls: the rows' reasons.
    reasons: Callable[[int, bool], ReasonLines]


class PortfolioSource(Protocol):
    """The place where a portfolio's rows are kept: memory, or a run's folder."""

    info: PortfolioInfo
    origin: Origin

    def blocks(self) -> Iterator[PortfolioBlock]:
        """Yield every row once, in order."""

    def table(self) -> pd.DataFrame:
        """Return the rows as they were given, indexed by their ids."""

    def explanation(self, position: int) -> Explanation:
        """Explain one row in full."""

    def background_hashes(self) -> dict[str, int]:
        """Return the background's ``column_hashes``."""


class RowRecord(NamedTuple):
    """One row with all its results, as a report lists it. What it lacks is None."""

    id: str
    number: int  # where it stands in its file
    segment: str | None
    cells: tuple[Any, ...]  # of the model's columns, as they were given
    values: list[float]
    stderr: list[float]
    reasons: list[Reason]
    # The rest are the block's facts, in their order.
    predicted: str | None
    decision: str | None
    probability: float | None
    score: float | None
    base: float | None
    is_closed: bool | None
    problem: str | None
    notes: str | None
    protected: str | None
    protected_value: float | None
    trifles: int | None


class Portfolio:
    """The values, decisions and reasons of many rows.

    Every frame keeps the index of the rows that were given. ``portfolio[i]`` goes by position.

    Attributes:
        label: The one label that all values are about.
        scale: The scale that they are on.
    """

    def __init__(self, source: PortfolioSource, cautions: Sequence[str] = ()) -> None:
        self.source, self.origin, self._cautions = source, source.origin, tuple(cautions)
        self.label, self.scale = source.info.label, source.info.scale
        self._summary: PortfolioSummary | None = None

    @cached_property
    def values(self) -> pd.DataFrame:
        """Rows by groups. A row's values add up to its score less its base."""
        return self._results.values.set_axis(self._table.index)

    @cached_property
    def stderr(self) -> pd.DataFrame:
        """The values' standard errors."""
        return self._results.stderr.set_axis(self._table.index)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each row's predicted label, decision, probability, score, base and notes."""
        facts = self._results.facts.set_axis(self._table.index)
        return facts.drop(columns=["is_closed", "problem"])

    @cached_property
    def problems(self) -> pd.Series:
        """Why each row that has no values could not be explained."""
        return self._results.facts["problem"].set_axis(self._table.index).dropna()

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know before trusting the numbers."""
        summary = self.summary
        of_reading = summary.reading_notes.values()
        return (*self._cautions, *summary.notes(), *self.origin.notes, *of_reading)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, position: int) -> Explanation:
        """Work out one row's whole Explanation, with its columns and its checked statement."""
        if not isinstance(position, int | np.integer):
            raise InputError(f"A row is found by its position, from 0, not by {brief(position)}.")
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no position {position:,} in {counted(len(self), 'row')}.")
        if pd.notna(problem := self._results.facts["problem"].iloc[position]):
            raise InputError(f"The row at position {position:,} was not explained. {problem}")
        return self.source.explanation(position)

    def __iter__(self) -> Iterator[Explanation]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        failed = f"; {len(self.problems):,} not explained" if len(self.problems) else ""
        shape = f"{counted(len(self), 'row')} by {counted(self.values.shape[1], 'group')}"
        return f"<Portfolio of {shape}, about {self.label!r} on the {self.scale} scale{failed}>"

    def reasons(self, k: int = USUAL_REASONS, *, columns: bool = False) -> pd.DataFrame:
        """Return a line for each of every row's ``k`` strongest reasons, as in its Explanation.

        With no closed form, finding a group's main column takes some 20 times the model calls
        that the values did, and is done only if you ask for ``columns``.
        """
        count, start, frames = check_whole("k", k, 0), 0, []
        for block in self.source.blocks():
            frames.append(_frame_of_reasons(block.reasons(count, columns), start))
            start += len(block.numbers)
        table = pd.concat(frames, ignore_index=True)
        table.insert(0, "row", self._table.index.to_flat_index().take(table["position"]))
        return table

    def importance(self, by: Any = None) -> pd.DataFrame:
        """Return each group's mean absolute value with its 95% interval, the largest first.

        Args:
            by: The name of a column of the rows, or a segment for each row. The result is then
                indexed by segment and group.
        """
        if by is None:
            return self.summary.importance.overall()
        importance = Importance()
        importance.add(self._results, self._segments(by))
        return importance.by_segment()

    def to_html(self, k: int = USUAL_REASONS) -> str:
        """Return one offline page, with importance, and each row's waterfall and ``k`` reasons."""
        return render.to_html(self._listing(k))

    def export(
        self, to: str | os.PathLike[str], k: int = USUAL_REASONS, *, overwrite: bool = False
    ) -> tuple[str, ...]:
        """Write a line for each row, with ``k`` reasons, or the page. Return notes on anything cut.

        The name ends in .xlsx, .csv, .parquet or .html. A file that is not an earlier output of
        the same kind is replaced only with ``overwrite``.
        """
        path, listing = Path(os.path.expanduser(to)), self._listing(k)
        format = export_format(path)
        with OutputFile(path, Work.REASONS, format, overwrite=overwrite).open() as stream:
            return tuple(render.export_reasons(listing, stream, format))

    # Reports read the members below, which hold only one block of a stored portfolio at a time.

    @property
    def summary(self) -> PortfolioSummary:
        if self._summary is None:
            deque(self.blocks(), maxlen=0)
        assert self._summary is not None
        return self._summary

    def blocks(self) -> Iterator[PortfolioBlock]:
        """Yield the source's blocks. The first whole pass also makes the summary."""
        if self._summary is not None:
            yield from self.source.blocks()
            return
        summary = PortfolioSummary(self.source.info)
        for block in self.source.blocks():
            summary.add(block.results, block.segments)
            yield block
        self._summary = summary

    @cached_property
    def info(self) -> PortfolioInfo:
        # A model's coarse rounding gives errors even to a closed form, and shows only in the rows.
        is_exact = self.source.info.is_exact and not self.summary.has_errors
        return replace(self.source.info, is_exact=is_exact)

    def importance_by_segment(self) -> pd.DataFrame | None:
        """Return importance within the segments that the rows came with, if they have any."""
        if self.origin.by is None or not self.summary.explained:
            return None
        return self.summary.importance.by_segment()

    def records(self) -> Iterator[RowRecord]:
        for block in self.source.blocks():
            results = block.results
            yield from map(
                RowRecord,
                map(str, block.ids),
                block.numbers,
                repeat(None) if block.segments is None else block.segments,
                zip(*block.cells, strict=True),
                results.values.to_numpy().tolist(),
                results.stderr.to_numpy().tolist(),
                block.reasons(self.origin.top, False),
                *results.facts_as_lists().values(),
            )

    def first_problems(self, most: int) -> list[RowRecord]:
        failed = (record for record in self.records() if record.problem)
        return list(islice(failed, min(self.summary.failed, most)))

    @cached_property
    def _table(self) -> pd.DataFrame:
        return self.source.table()

    @cached_property
    def _results(self) -> RowBlock:
        return RowBlock.joined([block.results for block in self.source.blocks()])

    def _listing(self, k: int) -> "Portfolio":
        """Return a copy whose reports give ``k`` reasons for a row."""
        listing = copy(self)
        listing.origin = replace(self.origin, top=check_whole("k", k, 1))
        return listing

    def _segments(self, by: Any) -> pd.Series:
        table = self._table
        if np.ndim(by) == 0:
            names = {str(column): column for column in table}
            by = table[names[find_name("column", by, names)]]
        elif isinstance(by, pd.Series) and not by.index.equals(table.index):
            if not (by.index.is_unique and table.index.isin(by.index).all()):
                raise InputError(
                    "`by=` is a Series whose index is not that of the rows; to match them by "
                    "position, give by.to_numpy()."
                )
            by = by.loc[table.index]
        if np.ndim(by) != 1 or len(by) != len(self):
            raise InputError(
                f"`by=` must name a column, or give each of the {len(self):,} rows one segment, "
                f"not {brief(by)}."
            )
        segments = pd.Series(by).reset_index(drop=True)
        return segments.astype(object).fillna(MISSING_SEGMENT) if segments.hasnans else segments


def export_format(path: Path) -> str:
    format = path.suffix.lower().removeprefix(".")
    if format not in EXPORT_FORMATS:
        raise InputError(
            f"{path} does not say its format; end it in .xlsx, .csv, .parquet or .html."
        )
    return format


def _frame_of_reasons(reasons: ReasonLines, first_position: int) -> pd.DataFrame:
    columns = {"position": first_position + reasons.rows, "rank": reasons.ranks + 1}
    for name, kind in _REASON_COLUMNS.items():
        columns[name] = pd.Series(reasons.field(name).astype(kind), dtype=kind)
    return pd.DataFrame(columns)


def column_key(name: Hashable) -> str:
    return folded(str(name))


def cell_hashes(table: pd.DataFrame) -> pd.DataFrame:
    """Hash each cell, so that a comparison can tell whether two portfolios hold the same row.

    Two models may want one cell as 1 or 1.0, in single precision, or in another case, so such
    spellings get the same hash. Columns are named by ``column_key``.
    """
    hashes = {}
    for name, column in table.items():
        places, distinct = pd.factorize(column)  # a missing cell's place is -1
        cells = pd.Series(np.asarray(distinct))
        numbers = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(np.float64)
        with np.errstate(over="ignore"):
            # Adding zero turns −0 into 0.
            found = pd.util.hash_array(numbers.astype(np.float32) + np.float32(0))
        words = [spelling_key(ascii(str(cell))) for cell in cells[np.isnan(numbers)]]
        found[np.isnan(numbers)] = pd.util.hash_array(np.array(words, object))
        hashes[column_key(name)] = np.append(found, np.uint64(0))[places]
    return pd.DataFrame(hashes)


def column_hashes(table: pd.DataFrame) -> dict[str, int]:
    """Hash each column, whatever the order of the rows."""
    return {str(name): int(own.to_numpy().sum()) for name, own in cell_hashes(table).items()}
