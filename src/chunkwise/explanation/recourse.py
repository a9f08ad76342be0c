"""``cw.Recourse``: the change to a declined row that would have it approved."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from chunkwise.explanation.parts import Decision
from chunkwise.formats import dump, load
from chunkwise.notes import code_of, restored_notes


@dataclass(frozen=True)
class Recourse:
    """The smallest change that was found to get a row approved, within what may vary.

    Attributes:
        found: Whether the row is approved with ``changes``. One that is approved as it stands
            needs none.
        changes: Each changed column's new value. It is empty if nothing was found.
        decision: The model's own answer for the row with ``changes``, under the cut-off.
        is_certain: Whether it is proved that no smaller change would do; or, if nothing was found,
            that no allowed change would.
        size: The sum, over the changed columns, of 0.1 and the move in interquartile ranges.
        before: What the row holds in each changed column, as it is shown.
        allowed: What each column was allowed to do, in words.
        notes: What a reader should know before trusting the answer.
    """

    found: bool
    changes: dict[Any, Any] = field(hash=False)
    decision: Decision
    is_certain: bool
    size: float
    before: dict[Any, str] = field(hash=False)
    allowed: dict[Any, str] = field(hash=False)
    notes: tuple[str, ...] = ()

    def moves(self) -> list[tuple[str, str, str]]:
        """Return each changed column with its cell before and after, as text."""
        return [(str(it), self.before[it], in_full(new)) for it, new in self.changes.items()]

    def __str__(self) -> str:
        if not self.found:
            return "None exists" if self.is_certain else "None found"
        moves = (f"{column}: {before} → {after}" for column, before, after in self.moves())
        return "; ".join(moves) or "None needed"

    def to_dict(self) -> dict[str, Any]:
        return {**dump(self), "note_codes": list(map(code_of, self.notes))}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "Recourse":
        notes = restored_notes(record["notes"], record["note_codes"])
        return replace(load(record, cls), notes=notes)


def in_full(value: object) -> str:
    """Write a value with all its digits, since a rounded one might not be approved."""
    return np.format_float_positional(value, trim="-") if isinstance(value, float) else str(value)
