"""What is said of a row besides its reasons: protected columns, trifles, and having no reason."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from chunkwise.arrays import Floats, Indices
from chunkwise.explanation.parts import rounding_floor
from chunkwise.notes import Note

NO_ADVERSE_GROUP = Note(
    "no-adverse-group",
    "The row is declined with no reason: nothing in it scores worse than the background does on "
    "average. That happens when the background's average would be declined too. To compare with "
    'rows that pass, give `reference="approved"`.',
)
ONLY_TRIFLES = Note(
    "only-trifles",
    "The row is declined with no reason: each effect against it is smaller than `min_value=`. "
    "Lower that to see them.",
)


@dataclass(frozen=True)
class ProtectedEffect:
    """The rows that one protected column counts against, and the size of its effect on them."""

    rows: int = 0
    declined: int = 0  # of those rows
    mean: float = 0.0
    largest: float = 0.0

    def with_rows(self, sizes: Floats, declined: int) -> "ProtectedEffect":
        rows = self.rows + len(sizes)
        mean = (self.mean * self.rows + float(sizes.sum())) / max(rows, 1)
        largest = float(sizes.max(initial=self.largest))
        return ProtectedEffect(rows, self.declined + declined, mean, largest)


def reasons_and_trifles(
    values: Floats, base: Floats | float, scores: Floats, sign: int, least: float | None
) -> tuple[Indices, Indices]:
    """Count each row's reasons, and the adverse values that are left out as under ``least``."""
    floor, strength = rounding_floor(values, base, scores), sign * values
    reasons = (strength > np.maximum(floor, (least or 0) - floor)).sum(axis=1)
    return reasons, (strength > floor).sum(axis=1) - reasons


def why_no_reason(trifles: int) -> Note:
    """Return the note for a row that is declined and has no reason."""
    return ONLY_TRIFLES if trifles else NO_ADVERSE_GROUP


def against(effects: Mapping[str, float], sign: int) -> dict[str, float]:
    """Keep the protected columns whose own effect counts against a row."""
    return {column: value for column, value in effects.items() if sign * value > 0}


def written_marks(marks: Mapping[str, float]) -> str | None:
    written = (f"{column} ({two_figures(value, signed=True)})" for column, value in marks.items())
    return "; ".join(written) or None


def two_figures(value: float, signed: bool = False) -> str:
    """Write an effect so that no small one passes for 0."""
    return np.format_float_positional(value, 2, fractional=False, trim="-", sign=signed)
