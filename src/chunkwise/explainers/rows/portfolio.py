"""``cw.Portfolio``: the values and reasons of many rows, held in memory or read from a store."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, reduce
from hashlib import blake2b
from itertools import islice, repeat
from operator import add
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, brief, check_whole, counted, find_name, folded, needing
from chunkwise.explainers.rows.block import (
    MISSING_SEGMENT,
    Importance,
    PortfolioInfo,
    PortfolioSummary,
    RowBlock,
)
from chunkwise.explainers.rows.dependence import Dependence
from chunkwise.explainers.rows.portfolio_source import (
    USUAL_REASONS,
    PortfolioBlock,
    PortfolioSource,
)
from chunkwise.explainers.rows.reason_lines import ReasonLines
from chunkwise.explainers.rows.segment_order import in_order
from chunkwise.explainers.rows.tally import Cases, Tally, differences
from chunkwise.explanation.parts import Reason
from chunkwise.explanation.record import Explanation
from chunkwise.files.output import OutputFile, Work
from chunkwise.text.printable import one_line
from chunkwise.version import __version__
from chunkwise.views import render

if TYPE_CHECKING:
    pass

EXPORT_FORMATS = ("xlsx", "csv", "parquet", "html")
MOST_SEGMENTS = 200  # in a report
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
    recourse: str | None
    recourse_changes: str | None
    recourse_level: float | None
    recourse_certain: bool | None


class Portfolio(render.Drawn):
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
        self._tallies: dict[Any, Tally] = {}  # by segment; made with the summary
        self._by: list[str] | None = None  # each row's segment, in place of the source's own

    @cached_property
    def values(self) -> pd.DataFrame:
        """Rows by groups. A row's values add up to its score less its base."""
        return self._results.values.set_axis(self._table.index)

    @cached_property
    def stderr(self) -> pd.DataFrame:
        """The values' standard errors."""
        return self._results.stderr.set_axis(self._table.index)

    @cached_property
    def protected(self) -> pd.DataFrame:
        """Rows by protected columns: each one's own effect, whichever way it goes."""
        return self._results.protected.set_axis(self._table.index)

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
        importance, segments = Importance(), self._segments(by)
        importance.add(self._results, segments)
        return _reordered(importance.by_segment(), _order_of(segments))

    def reason_rates(self, by: Any = None, k: int = USUAL_REASONS) -> pd.DataFrame:
        """Return how often each group is among a declined row's ``k`` reasons, the commonest first.

        ``rate`` has a 95% interval, ``first`` is how often it is the strongest reason, and ``rows``
        counts the declined rows. With no rule that declines, all explained rows count. ``by`` is as
        for ``importance``.
        """
        groups, tallies = list(self.source.info.groups), self._tallied(by, check_whole("k", k, 1))
        tables = {segment: tally.rates(groups) for segment, tally in tallies.items()}
        return tables[None] if by is None else pd.concat(tables, names=["segment"])

    def differences(self, by: Any, against: Any = None) -> pd.DataFrame:
        """Split the gap in mean score between segments among the groups, with 95% intervals.

        Each segment's first line is the whole gap, and its groups' lines add up to that.

        Args:
            by: As for ``importance``.
            against: The segment to compare the others with. By default each is compared with all
                the other rows.
        """
        tallies = self._tallied(by, self.origin.top)
        if len(tallies) < 2:
            raise InputError(
                "`by=` gives the explained rows only one segment; a difference needs two."
            )
        if against is not None and against not in tallies:
            names = {str(segment): segment for segment in tallies}
            against = names[find_name("segment", against, names)]
        return differences(tallies, list(self.source.info.groups), against)

    def dependence(self, group: str) -> Dependence:
        """Return how a group's value goes with its columns' cells. Its ``plot()`` draws that."""
        groups = self.source.info.groups
        name = find_name("group", group, groups)
        is_explained = self.values[name].notna().to_numpy()
        cells = self._typed_cells(groups[name])[is_explained]
        return Dependence.of(self.label, self.scale, cells, self.values[name][is_explained])

    def to_shap(self) -> Any:
        """Return a ``shap.Explanation`` of the explained rows, with a feature for each group.

        Its ``data``, by which shap colours dots, is the number in a group's only column. A group
        of several columns, or of categories, has no one number, and is NaN there.
        """
        with needing("to_shap()", "shap"):
            import shap
        groups, cells = self.source.info.groups, self._typed_cells(self.origin.columns)
        is_explained = self.scores["score"].notna().to_numpy()
        data, shown = np.full(self.values.shape, np.nan), np.empty(self.values.shape, object)
        for at, columns in enumerate(groups.values()):
            own = cells[columns].astype(object).where(cells[columns].notna(), "missing")
            joined = ("; ".join(map(str, row)) for row in own.itertuples(index=False))
            shown[:, at] = list(map(_for_matplotlib, joined))
            if len(columns) == 1 and pd.api.types.is_numeric_dtype(cells[columns[0]]):
                data[:, at] = cells[columns[0]].to_numpy(float, na_value=np.nan)
        return shap.Explanation(
            values=self.values.to_numpy()[is_explained],
            base_values=self.scores["base"].to_numpy()[is_explained],
            data=data[is_explained],
            display_data=shown[is_explained],
            feature_names=list(map(_for_matplotlib, groups)),
        )

    def to_html(self, k: int = USUAL_REASONS, *, by: Any = None) -> str:
        """Return one offline page, with each row's ``k`` reasons, and any segments of ``by``."""
        return render.to_html(self._listing(k, by))

    def export(
        self,
        to: str | os.PathLike[str],
        k: int = USUAL_REASONS,
        *,
        by: Any = None,
        overwrite: bool = False,
    ) -> tuple[str, ...]:
        """Write a line for each row, with ``k`` reasons, or the page. Return notes on anything cut.

        The name ends in .xlsx, .csv, .parquet or .html. A file that is not an earlier output of
        the same kind is replaced only with ``overwrite``.
        """
        path, listing = Path(os.path.expanduser(to)), self._listing(k, by)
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
            yield from self._blocks()
            return
        info = self.source.info
        summary, tallies = PortfolioSummary(info), dict[Any, Tally]()
        for block in self._blocks():
            summary.add(block.results, block.segments)
            _add(tallies, block, block.cases(info, self.origin.top), block.segments)
            yield block
        self._summary, self._tallies = summary, {it: tallies[it] for it in in_order(tallies)}

    @property
    def tally(self) -> Tally:
        """The totals of all explained rows."""
        return reduce(add, self.tallies.values())

    @property
    def tallies(self) -> dict[Any, Tally]:
        """The totals of each segment that the rows came with, in order; or one, under None."""
        _ = self.summary
        return self._tallies

    def made_with(self) -> dict[str, str]:
        """Say what it takes to repeat these values, by topic."""
        info, recipe = self.source.info, self.source.info.recipe
        digests = ", ".join(f"{kind} {digest}" for kind, digest in recipe.digests.items())
        hashes = ascii(sorted(self.source.background_hashes().items())).encode()
        digest = blake2b(hashes, digest_size=8).hexdigest()
        rows = f"{counted(info.background, 'row')} used, digest {digest}"
        by = recipe.version or "an earlier release"
        earlier = "" if by == __version__ else f", from values by {by}"
        options = {"label": repr(info.label), "scale": repr(info.scale)}
        return {
            "Model": info.model,
            "Model's digest": digests or "none was found",
            "Background": ": ".join(filter(None, [self.origin.background, rows])),
            "Settings": ", ".join(
                f"{name}={it}" for name, it in (recipe.options | options).items()
            ),
            "Made with": f"chunkwise {__version__}{earlier}",
        }

    @cached_property
    def info(self) -> PortfolioInfo:
        # A model's coarse rounding gives errors even to a closed form, and shows only in the rows.
        is_exact = self.source.info.is_exact and not self.summary.has_errors
        return replace(self.source.info, is_exact=is_exact)

    def importance_by_segment(self) -> pd.DataFrame | None:
        """Return importance within the segments that the rows came with, if they have any."""
        if self.origin.by is None or not self.summary.explained:
            return None
        return _reordered(self.summary.importance.by_segment(), list(self.tallies))

    def records(self) -> Iterator[RowRecord]:
        for block in self._blocks():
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

    def _blocks(self) -> Iterator[PortfolioBlock]:
        start = 0
        for block in self.source.blocks():
            stop = start + len(block.numbers)
            yield block if self._by is None else replace(block, segments=self._by[start:stop])
            start = stop

    def _typed_cells(self, columns: list[str]) -> pd.DataFrame:
        """Return some of the model's columns, with numbers as numbers even if a file gave them."""
        frames = (block.typed_cells().rename(columns=str)[columns] for block in self._blocks())
        cells = pd.concat(frames).set_axis(self._table.index)
        for name, column in cells.items():
            kind = pd.api.types.infer_dtype(column[self.scores["score"].notna().to_numpy()])
            if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
                cells[name] = pd.to_numeric(column, errors="coerce")
        return cells

    def _listing(self, k: int, by: Any = None) -> "Portfolio":
        """Return a copy whose reports give ``k`` reasons for a row, and these segments."""
        listing = copy(self)
        listing.origin = replace(self.origin, top=check_whole("k", k, 1))
        if by is not None:
            listing._by = list(map(str, self._segments(by)))
            if len(set(listing._by)) > MOST_SEGMENTS:
                raise InputError(
                    f"`by=` gives over {MOST_SEGMENTS} segments, too many for a report; give bands."
                )
            name = by if np.ndim(by) == 0 else getattr(by, "name", None)
            listing.origin = replace(listing.origin, by="segment" if name is None else str(name))
        if by is not None or k != self.origin.top:
            listing._summary = None
        return listing

    def _tallied(self, by: Any, k: int) -> dict[Any, Tally]:
        """Return the totals of each segment that has an explained row; or one, under None."""
        segments, tallies, start = None if by is None else self._segments(by), dict[Any, Tally](), 0
        for block in self.source.blocks():
            own = None if segments is None else segments.iloc[start : start + len(block.numbers)]
            _add(tallies, block, block.cases(self.source.info, k), own)
            start += len(block.numbers)
        if segments is None:
            return tallies
        return {it: tallies[it] for it in _order_of(segments) if it in tallies}

    def _segments(self, by: Any) -> pd.Series:
        table, own = self._table, self.source.origin.by
        if isinstance(by, str) and own and folded(by) == folded(own):  # a file's column of segments
            by = [it for block in self.source.blocks() for it in block.segments or ()]
        elif np.ndim(by) == 0:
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


def _add(tallies: dict[Any, Tally], block: PortfolioBlock, cases: Cases, segments: Any) -> None:
    """Add a block's explained rows to the totals of their segments."""
    parts: dict[Any, Cases] = {None: cases}
    if segments is not None and len(cases.score):
        keys = pd.Series(segments)[block.is_explained]
        places = keys.groupby(keys.array, observed=True, sort=False).indices
        parts = {segment: cases.at(own) for segment, own in places.items()}
    for segment, part in parts.items():
        new = Tally.of(part)
        tallies[segment] = tallies[segment] + new if segment in tallies else new
    if len(tallies) > 1:  # None stood in for segments only while no row was explained
        tallies.pop(None, None)


def _order_of(segments: pd.Series) -> list[Any]:
    distinct = segments.drop_duplicates()
    is_text = not isinstance(distinct.dtype, pd.CategoricalDtype) and distinct.dtype.kind == "O"
    return in_order(distinct) if is_text else list(distinct.sort_values())


def _reordered(table: pd.DataFrame, segments: list[Any]) -> pd.DataFrame:
    place = {segment: at for at, segment in enumerate(segments)}
    places = [place[segment] for segment in table.index.get_level_values(0)]
    return table.iloc[np.argsort(places, kind="stable")]


def _for_matplotlib(text: str) -> str:
    """Two dollar signs would otherwise make a formula."""
    return one_line(text, 80).replace("$", r"\$")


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
