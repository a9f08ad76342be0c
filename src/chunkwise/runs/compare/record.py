"""What a comparison finds: frozen records, which views only read."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from chunkwise.formats import dump
from chunkwise.runs.gate import above, check_share
from chunkwise.runs.themes.places import InField
from chunkwise.version import __version__
from chunkwise.views import render

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Shift(InField):
    """A change in a chunk's or a group's value that is beyond its error bars."""

    text: str  # of a chunk; a group's name
    before: float
    after: float
    low: float  # the interval of ``value``, which allows for how many were compared
    high: float
    start: int | None = None  # of a chunk, in its document
    end: int | None = None
    item: int | None = None  # as a chunk has

    @property
    def value(self) -> float:
        return self.after - self.before


@dataclass(frozen=True)
class Change:
    """A document or a row whose decision, score or values differ between two runs.

    Each pair is (before, after). The score's change is that of the base, plus ``shifts``, plus
    ``rest``.
    """

    id: str
    decisions: tuple[str, str] | None  # None for a model that gives only a score
    flipped: bool  # the decision changed
    truth: str | None  # the corpus's own label, spelt as the decisions are
    label: str | None  # that the numbers are about; None if the runs explain none in common
    scores: tuple[float, float] | None
    bases: tuple[float, float] | None
    probabilities: tuple[float, float] | None
    shifts: tuple[Shift, ...]  # the largest first; if flipped, those that go the score's way

    @property
    def rest(self) -> float | None:
        """Return what the other chunks add, of which none changed beyond its error bars."""
        if self.scores is None or self.bases is None:
            return None
        moved = self.scores[1] - self.scores[0] - (self.bases[1] - self.bases[0])
        return moved - sum(shift.value for shift in self.shifts)


@dataclass(frozen=True)
class Trend(InField):
    """A theme's mean value, or a group's mean absolute value, in each of two runs."""

    name: str
    label: str
    before: float
    after: float
    low: float | None  # the interval of ``value``, which allows for how many were compared
    high: float | None  # None for a sample of one, or a theme too rare to measure apart
    verdict: str  # "stronger", "weaker", "gone", "reversed" or "unclear"
    count: int  # the different documents that hold the theme, or the rows
    examples: tuple[str, ...] = ()  # of a theme: the chunks that moved most
    # Of a theme that a run checked: the decisions that changed without it, and out of how many.
    decided_before: tuple[int, int] | None = None
    decided_after: tuple[int, int] | None = None

    @property
    def value(self) -> float:
        return self.after - self.before


@dataclass(frozen=True, repr=False)
class Comparison(render.Drawn):
    """The result of ``cw.compare``: what changed from one run to another."""

    unit: str  # "document" or "row"
    by: str  # what a chunk is: "sentence", "group" and so on
    scale: str
    models: tuple[str, str]
    compared: int
    decisions: dict[tuple[str, str], int]  # how many went from one decision to another, or stayed
    changes: Sequence[Change]  # changed decisions first; then by how far their values moved
    themes: tuple[Trend, ...]  # clear ones first, by their change over all documents
    groups: tuple[Trend, ...]
    corrected: int | None  # changed decisions that are now the true label; None without truths
    broken: int | None  # and those that no longer are
    notes: tuple[str, ...]
    version: str = field(default=__version__)
    data: str | None = None  # the name of the later run's corpus
    rivals: tuple[str, str] | None = None  # if there are two labels, whose values mirror each other
    missing: int = 0  # given to the first run, but not explained in both
    within_noise: int = 0  # decided otherwise, but by no more than the model's noise

    @property
    def flipped(self) -> int:
        """The number of decisions that changed. They come first in ``changes``."""
        return sum(count for (old, new), count in self.decisions.items() if old != new)

    def objections(self, fail_above: float) -> list[str]:
        """Return why this does not pass a gate on the share of changed decisions, if it does not.

        What either run did not explain, and what noise may have changed, count against it.
        """
        check_share(fail_above)
        if not (self.decisions or self.within_noise):
            return ["the models give scores, and no decisions to count"]
        changed, why = self.flipped + self.within_noise, "are not explained in both runs"
        return list(above(fail_above, changed, self.compared, self.missing, why))

    def to_json(self, indent: int | None = None) -> str:
        decisions = self.decisions.items()
        record = {
            "format_version": FORMAT_VERSION,
            **vars(self),
            "flipped": self.flipped,
            "decisions": [{"before": a, "after": b, "count": n} for (a, b), n in decisions],
            "changes": [dump(change) | {"rest": change.rest} for change in self.changes],
            "themes": dump(self.themes),
            "groups": dump(self.groups),
        }
        return json.dumps(record, indent=indent, allow_nan=False)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a line for each shift, and one for each change that has none."""
        import pandas

        of_shift = ["text", "before", "after", "value", "low", "high", "field", "item", "role"]
        lines = [
            [
                *(each.id, each.flipped, *(each.decisions or (None, None)), each.label),
                *(getattr(shift, name, None) for name in of_shift),
            ]
            for each in self.changes
            for shift in each.shifts or [None]
        ]
        columns = ["id", "flipped", "decision_before", "decision_after", "label", *of_shift]
        return pandas.DataFrame(lines, columns=columns)

    def to_html(self) -> str:
        """Return one self-contained page, which needs no network."""
        return render.to_html(self)

    def __str__(self) -> str:
        return render.to_text(self)

    def __repr__(self) -> str:
        return (
            f"<Comparison of {self.compared:,} {self.unit}s: {len(self.changes):,} changed, "
            f"{self.flipped:,} of them in their decision>"
        )
