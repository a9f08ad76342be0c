"""The results for a block of rows, and what holds for a whole portfolio or is summed over it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from chunkwise.attribution.estimators import USUAL_TOLERANCE
from chunkwise.errors import brief, counted
from chunkwise.explainers.rows.decisions import Rule, outcome_word
from chunkwise.explainers.rows.marks import ProtectedEffect, two_figures
from chunkwise.explainers.rows.recipe import Recipe
from chunkwise.explainers.rows.wording import ColumnWording
from chunkwise.explanation.parts import Z_95, Reason
from chunkwise.notes import Note, has_code

# What a row has besides its values, each with its dtype. Stored runs use these names.
FACTS = {
    "predicted": object,
    "decision": object,  # Declined or Approved, or missing if there is no rule
    "probability": float,
    "score": float,
    "base": float,
    "is_closed": object,
    "problem": object,
    "notes": object,
    "protected": object,  # the protected columns that count against the row, with their effects
    "protected_value": float,  # the sum of those effects
    "trifles": object,  # how many of its reasons are left out as too small
    # Of a declined row, if the groups say what may vary.
    "recourse": object,  # the changes in words, or that none was found
    "recourse_changes": object,  # as JSON
    "recourse_level": float,  # the model's probability or score with them
    "recourse_certain": object,
}


@dataclass(frozen=True)
class PortfolioInfo:
    """What the values of many rows are about, and how they were found."""

    model: str
    label: str
    scale: str
    groups: dict[str, list[str]]  # with their columns; each text column is a group of its own
    wording: dict[str, str]  # of the groups in general; a reason has the one that fits its row
    rule: Rule | None
    has_text: bool
    background: int  # the number of rows used
    is_closed: bool
    is_exact: bool
    tolerance: float
    notes: tuple[str, ...]
    is_by_terms: bool = False  # mixed rows were scored from the model's trees or terms
    recipe: Recipe = field(default_factory=Recipe, compare=False)
    codes: dict[str, str] = field(default_factory=dict)  # by group
    when: dict[str, ColumnWording] = field(default_factory=dict)  # by column
    vary: dict[str, str] = field(default_factory=dict)  # by column: its rule, as Python has it
    reference: str | None = None
    min_value: float | None = None
    protected: tuple[str, ...] = ()  # those that the model reads

    @property
    def sign(self) -> int:
        """The sign of a value that counts as a reason."""
        return self.rule.sign if self.rule else 1

    @property
    def is_noisy(self) -> bool:
        return has_code(self.notes, "not-deterministic")


@dataclass(frozen=True)
class RowBlock:
    """The results for some rows, indexed by position. A row with a problem has NaN for numbers."""

    facts: pd.DataFrame
    values: pd.DataFrame
    stderr: pd.DataFrame
    notes: tuple[str, ...] = ()
    # Only rows with text have these: a reason may be a sentence, which has no column in `values`.
    reasons: Mapping[int, list[Reason]] = field(default_factory=dict)
    reading_notes: Mapping[str, str] = field(default_factory=dict)  # on a file's cells, by kind
    # Each protected column's own effect, whichever way it goes.
    protected: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def of(
        cls, rows: Sequence[int], groups: Iterable[str], values: Any, stderr: Any, **facts: Any
    ) -> "RowBlock":
        """Build a block. Each of ``facts`` is one value for all rows, or one for each."""
        index, names = pd.Index(rows, dtype=np.int64), list(groups)
        # Stored blocks hold None for these, where pandas would fill in NaN.
        optional = "protected", "trifles", "recourse", "recourse_changes", "recourse_certain"
        facts = dict.fromkeys(optional, [None] * len(index)) | facts
        columns = {name: pd.Series(facts.get(name), index, kind) for name, kind in FACTS.items()}
        return cls(
            pd.DataFrame(columns),
            pd.DataFrame(values, index, names, np.float64),
            pd.DataFrame(stderr, index, names, np.float64),
        )

    @classmethod
    def failed(cls, problems: Mapping[int, str], groups: Iterable[str]) -> "RowBlock":
        return cls.of(list(problems), groups, np.nan, np.nan, problem=list(problems.values()))

    @classmethod
    def joined(cls, blocks: Sequence["RowBlock"]) -> "RowBlock":
        if len(blocks) == 1 and blocks[0].facts.index.is_monotonic_increasing:
            return blocks[0]
        facts = pd.concat([block.facts for block in blocks]).sort_index()
        return cls(
            facts=facts,
            values=pd.concat([block.values for block in blocks]).sort_index(),
            stderr=pd.concat([block.stderr for block in blocks]).sort_index(),
            notes=tuple(dict.fromkeys(note for block in blocks for note in block.notes)),
            reasons={row: own for block in blocks for row, own in block.reasons.items()},
            protected=pd.concat([block.protected for block in blocks]).reindex(facts.index),
        )

    @property
    def failed_rows(self) -> list[int]:
        return list(self.facts.index[self.facts["problem"].notna().to_numpy()])

    def at(self, rows: pd.Index) -> "RowBlock":
        """Return the numbers and facts of some rows."""
        if rows.equals(self.facts.index):
            return RowBlock(self.facts, self.values, self.stderr, protected=self.protected)
        numbers = self.facts.loc[rows], self.values.loc[rows], self.stderr.loc[rows]
        return RowBlock(*numbers, protected=self.protected.reindex(rows))

    def with_notes(self, notes: Mapping[int, Note]) -> "RowBlock":
        """Put these before the rows' own notes. A row has one note, with its first part's code."""
        index, cells = self.facts.index, with_none(self.facts["notes"].to_numpy())
        for at, note in zip(index.get_indexer(list(notes)).tolist(), notes.values(), strict=True):
            cells[at] = Note(note.code, f"{note} {cells[at]}") if cells[at] else note
        return replace(self, facts=self.facts.assign(notes=pd.Series(cells, index, object)))

    def facts_as_lists(self) -> dict[str, list[Any]]:
        """Return each fact for every row, with None where it is missing."""
        return {name: with_none(self.facts[name].to_numpy()).tolist() for name in FACTS}


def with_none(cells: NDArray[Any]) -> NDArray[np.object_]:
    """Return cells as objects, with None for every kind of missing one."""
    found = cells.astype(object)
    found[pd.isna(cells)] = None
    return found


MISSING_SEGMENT = "(missing)"


class PortfolioSummary:
    """Running counts over a portfolio's rows, and the notes that follow from them."""

    def __init__(self, info: PortfolioInfo) -> None:
        self.rows = self.failed = 0
        self.decisions: Counter[str] = Counter()
        self.has_errors = False  # whether any standard error is above zero
        self.importance = Importance()
        self.reading_notes: dict[str, str] = {}  # the first of each kind
        self.trifles = 0  # reasons that are left out, in all
        self.marked = self.marked_declined = 0  # rows that any protected column counts against
        self.protected = dict.fromkeys(info.protected, ProtectedEffect())
        self._info = info
        self._tolerance = info.tolerance or USUAL_TOLERANCE
        self._notes = dict.fromkeys(info.notes)
        self._rows_over_tolerance = self._rows_with_notes = 0
        self._first_row_note: str | None = None

    @property
    def explained(self) -> int:
        return self.rows - self.failed

    def add(self, block: RowBlock, segments: object = None) -> None:
        facts = block.facts
        self.rows += len(facts)
        self.failed += int(facts["problem"].notna().sum())
        self.decisions.update(facts["decision"].dropna().tolist())
        self.importance.add(block, segments)
        self._notes |= dict.fromkeys(block.notes)
        for kind, note in block.reading_notes.items():
            self.reading_notes.setdefault(kind, note)

        self.trifles += int(facts["trifles"].dropna().sum())
        is_marked = facts["protected"].notna().to_numpy()
        is_declined = (facts["decision"] == outcome_word(True)).to_numpy()
        self.marked += int(is_marked.sum())
        self.marked_declined += int((is_marked & is_declined).sum())
        for column, effects in block.protected.items():
            sizes = self._info.sign * effects.to_numpy()
            declined = int(is_declined[sizes > 0].sum())
            self.protected[column] = self.protected[column].with_rows(sizes[sizes > 0], declined)

        row_notes = facts["notes"].dropna()
        self._rows_with_notes += len(row_notes)
        if self._first_row_note is None and len(row_notes):
            self._first_row_note = row_notes.iloc[0]

        sizes, errors = np.linalg.norm(block.values, axis=1), np.linalg.norm(block.stderr, axis=1)
        self.has_errors |= bool((errors > 0).any())
        self._rows_over_tolerance += int((errors > self._tolerance * sizes).sum())

    def notes(self) -> list[str]:
        notes = [*(self._note_on(column) for column in self.protected), *self._notes]
        if least := self._info.min_value:
            size = f"{least:g} on the {self._info.scale} scale"
            text = f"Left out for being smaller than {size}: {counted(self.trifles, 'reason')}."
            notes.append(Note("trifles", text))
        if self._rows_over_tolerance:
            text = (
                f"The estimated error is over {self._tolerance:.0%} in "
                f"{counted(self._rows_over_tolerance, 'row')} of {self.rows:,}, as their standard "
                "errors show."
            )
            notes.append(Note("rows-over-tolerance", text))
        if self._rows_with_notes:
            rows = counted(self._rows_with_notes, "row")
            text = f"{rows} with a note, such as: {self._first_row_note}"
            notes.append(Note("rows-with-notes", text))
        return notes

    def _note_on(self, column: str) -> Note:
        effect, rows = self.protected[column], counted(self.explained, "row")
        text = f"The protected column {brief(column)} counts against {effect.rows:,} of {rows}"
        if effect.rows and self.decisions:
            text += f" ({effect.declined:,} declined)"
        if effect.rows:
            sizes = f"{two_figures(effect.mean)} on average and {two_figures(effect.largest)}"
            text += f", by {sizes} at most on the {self._info.scale} scale"
        return Note("protected", f"{text}.")


class Importance:
    """Each group's mean absolute value, kept as running sums for each segment of the rows."""

    def __init__(self) -> None:
        self._sums: pd.DataFrame | None = None  # (segments, statistics × groups)

    def add(self, block: RowBlock, segments: object = None) -> None:
        """Add a block's rows. Those that were not explained have NaN values, and do not count."""
        values = block.values
        terms = {
            "rows": values.notna(),
            "size": values.abs(),
            "square": values**2,
            "value": values,
            "stderr": block.stderr,
        }
        keys = pd.Series(0 if segments is None else segments, index=values.index)
        sums = pd.concat(terms, axis=1).groupby(keys, observed=True).sum()
        self._sums = sums if self._sums is None else self._sums.add(sums, fill_value=0)

    def overall(self) -> pd.DataFrame:
        assert self._sums is not None
        return _importance_from(self._sums.sum())

    def by_segment(self) -> pd.DataFrame:
        assert self._sums is not None
        sums = self._sums[self._sums["rows"].iloc[:, 0] > 0]
        tables = {segment: _importance_from(own) for segment, own in sums.iterrows()}
        return pd.concat(tables, names=["segment"])


def _importance_from(sums: pd.Series) -> pd.DataFrame:
    """Return each group's mean size with Student's interval, widened by the values' own errors.

    Rows share one background, so their errors do not average out: they count at their mean size.
    """
    from scipy.special import stdtrit

    rows = int(sums["rows"].iloc[0])
    size, square, value, stderr = (
        sums[name] / (rows or np.nan) for name in ("size", "square", "value", "stderr")
    )
    error_of_mean = np.sqrt((square - size**2).clip(lower=0) / max(rows - 1, 1))
    margin = np.hypot(stdtrit(rows - 1, 0.975) * error_of_mean, Z_95 * stderr)  # NaN for one row
    columns = {
        "importance": size,
        "low": (size - margin).clip(lower=0),
        "high": size + margin,
        "mean": value,
        "rows": rows,
    }
    table = pd.DataFrame(columns).rename_axis("group")
    return table.sort_values("importance", ascending=False, kind="stable")
