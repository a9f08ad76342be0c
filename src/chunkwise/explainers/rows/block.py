"""What is found for a block of rows, and what holds for every row of a portfolio."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import counted
from chunkwise.explainers.rows.cell_notes import RowNote
from chunkwise.explainers.rows.decisions import Rule
from chunkwise.explanation.parts import Reason

# Besides its values, a row has these. A decision is Declined, Approved, or missing with no rule.
FACTS = {
    **{"predicted": object, "decision": object, "probability": float, "score": float},
    **{"base": float, "is_closed": object, "problem": object, "notes": object},
}


@dataclass(frozen=True)
class About:
    model: str
    label: str
    scale: str
    groups: dict[str, list[str]]  # with their columns; each text column is one of its own
    wording: dict[str, str]
    rule: Rule | None
    has_text: bool
    background: int  # the rows used
    is_closed: bool
    is_exact: bool
    tolerance: float
    notes: tuple[str, ...]

    @property
    def sign(self) -> int:
        """This is the sign of a value that is a reason."""
        return self.rule.sign if self.rule else 1


@dataclass(frozen=True)
class RowBlock:
    """Its frames are indexed by position. A row with a problem has no numbers."""

    facts: pd.DataFrame
    values: pd.DataFrame
    stderr: pd.DataFrame
    notes: tuple[str, ...] = ()
    # Of rows with text, whose reasons may be sentences and so are not among the values.
    reasons: Mapping[int, list[Reason]] = field(default_factory=dict)
    # The notes of rows for which the model answers otherwise as they were given.
    cautions: Mapping[int, str] = field(default_factory=dict)

    def noting(self, notes: Mapping[int, RowNote]) -> "RowBlock":
        """Put notes on rows' cells before any that the rows have."""
        own = self.facts["notes"].dropna()
        texts = own.to_dict() | {
            row: f"{note.text} {own.get(row, '')}".strip() for row, note in notes.items()
        }
        column = pd.Series([texts.get(row) for row in self.facts.index], self.facts.index, object)
        cautions = {row: note.text for row, note in notes.items() if note.is_caution}
        return replace(self, facts=self.facts.assign(notes=column), cautions=cautions)

    def caution(self) -> str | None:
        if not self.cautions:
            return None
        first = min(self.cautions)
        return (
            f"Reading the cells changed the model's answer in {counted(len(self.cautions), 'row')} "
            f"(see .scores.notes). The first, at position {first:,}: {self.cautions[first]}"
        )

    @classmethod
    def of(
        cls, rows: Sequence[int], groups: Iterable[str], values: Any, stderr: Any, **facts: Any
    ) -> "RowBlock":
        """Each of ``facts`` is one value for all rows, or one for each."""
        index, names = pd.Index(rows, dtype=np.int64), list(groups)
        known = {name: pd.Series(facts.get(name), index, kind) for name, kind in FACTS.items()}
        frames = (pd.DataFrame(each, index, names, np.float64) for each in (values, stderr))
        return cls(pd.DataFrame(known), *frames)

    @classmethod
    def failed(cls, problems: Mapping[int, str], groups: Iterable[str]) -> "RowBlock":
        return cls.of(list(problems), groups, np.nan, np.nan, problem=list(problems.values()))

    @classmethod
    def joined(cls, blocks: Sequence["RowBlock"]) -> "RowBlock":
        facts, values, stderr = (
            pd.concat([getattr(block, name) for block in blocks]).sort_index()
            for name in ("facts", "values", "stderr")
        )
        notes = tuple(dict.fromkeys(note for block in blocks for note in block.notes))
        reasons = {row: own for block in blocks for row, own in block.reasons.items()}
        cautions = {row: own for block in blocks for row, own in block.cautions.items()}
        return cls(facts, values, stderr, notes, reasons, cautions)
