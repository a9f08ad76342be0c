"""Where in its input a chunk stands, and how much each field matters over a run."""

from collections import defaultdict
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

from chunkwise.explanation.record import Explanation
from chunkwise.metrics.intervals import Interval
from chunkwise.runs.themes.means import Mean


class Where(NamedTuple):
    """A field, and in a chat a role. Texts and pairs have neither."""

    field: str | None = None
    role: str | None = None

    @property
    def name(self) -> str | None:
        return self.field if self.role in (None, self.field) else f"{self.field} ({self.role})"


@dataclass(frozen=True, kw_only=True, repr=False)
class InField:
    """A record about the chunks of one field."""

    field: str | None = None  # in a chat by itself, the role
    role: str | None = None

    @property
    def where(self) -> str | None:
        """Return the field and the role as they are shown, or None for a text or a pair."""
        return Where(self.field, self.role).name


def places_of(e: Explanation) -> list[Where]:
    """A pair's sides do not count, since runs of earlier releases did not record them."""
    return [Where(chunk.field, chunk.role) if e.form else Where() for chunk in e.chunks]


class FieldImportance:
    """The mean, over documents, of the size of each field's total value for the explained label."""

    def __init__(self) -> None:
        self._means: dict[str, Mean] = defaultdict(Mean)
        self._documents = 0

    def add(self, e: Explanation) -> None:
        if e.form is None:
            return
        self._documents += 1
        totals: dict[str, float] = defaultdict(float)
        for place, chunk in zip(places_of(e), e.chunks, strict=True):
            totals[str(place.name)] += chunk.value
        for name, total in totals.items():
            self._means[name].add(abs(total))

    def summary(self) -> dict[str, Interval]:
        """Return the largest first. A field counts as 0 in a document that has no text there."""
        found = {}
        for name, mean in self._means.items():
            whole = copy(mean)
            whole.add_zeros(self._documents - mean.count)
            size = whole.summary()
            low = None if size.low is None else max(size.low, 0.0)
            found[name] = Interval(size.value, low, size.high, size.count)
        return dict(sorted(found.items(), key=lambda pair: -pair[1].value))
