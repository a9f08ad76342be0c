"""The results for a block of rows, and the facts that hold for every row of a portfolio."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.explainers.rows.decisions import Rule
from chunkwise.explanation.parts import Reason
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
}


@dataclass(frozen=True)
class PortfolioInfo:
    """What the values of many rows are about, and how they were found."""

    model: str
    label: str
    scale: str
    groups: dict[str, list[str]]  # with their columns; each text column is a group of its own
    wording: dict[str, str]
    rule: Rule | None
    has_text: bool
    background: int  # the number of rows used
    is_closed: bool
    is_exact: bool
    tolerance: float
    notes: tuple[str, ...]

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

    @classmethod
    def of(
        cls, rows: Sequence[int], groups: Iterable[str], values: Any, stderr: Any, **facts: Any
    ) -> "RowBlock":
        """Build a block. Each of ``facts`` is one value for all rows, or one for each."""
        index, names = pd.Index(rows, dtype=np.int64), list(groups)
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
        return cls(
            facts=pd.concat([block.facts for block in blocks]).sort_index(),
            values=pd.concat([block.values for block in blocks]).sort_index(),
            stderr=pd.concat([block.stderr for block in blocks]).sort_index(),
            notes=tuple(dict.fromkeys(note for block in blocks for note in block.notes)),
            reasons={row: own for block in blocks for row, own in block.reasons.items()},
        )

    def at(self, rows: pd.Index) -> "RowBlock":
        """Return the numbers and facts of some rows."""
        return RowBlock(self.facts.loc[rows], self.values.loc[rows], self.stderr.loc[rows])

    def with_cell_notes(self, notes: Mapping[int, Note]) -> "RowBlock":
        index = self.facts.index
        column = pd.Series([notes.get(row) for row in index], index, object)
        return replace(self, facts=self.facts.assign(notes=column))

    def facts_as_lists(self) -> dict[str, list[Any]]:
        """Return each fact for every row, with None where it is missing."""
        facts = self.facts.astype(object).where(self.facts.notna(), None)
        return {name: facts[name].tolist() for name in FACTS}
