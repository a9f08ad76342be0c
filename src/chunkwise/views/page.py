"""An explanation as HTML: a page of its own, or a fragment for a notebook. It has no scripts."""

from dataclasses import asdict, dataclass
from functools import cache

import jinja2

from chunkwise.explanation.record import Chunk, Explanation
from chunkwise.views.printable import one_line, printable
from chunkwise.views.ranking import direction_of, largest_effect, rank
from chunkwise.views.segments import segments
from chunkwise.views.wording import Wording, percent

# Every label repeats the text, so a page holds only so many labels, and so many copies.
_MOST_LABELS = 30
_MOST_CHARACTERS = 2_000_000
_ROWS_SHOWN_OPEN = 12


def render(explanation: Explanation, whole_page: bool) -> str:
    e = explanation
    room = min(_MOST_LABELS, max(2, _MOST_CHARACTERS // len(e.text)))
    by_score = sorted(e.outcomes, key=lambda outcome: (outcome.label != e.label, -outcome.score))
    shown = sorted(by_score[:room], key=lambda outcome: -outcome.score)
    settings = {name: value for name, value in asdict(e.settings).items() if value is not None}
    return (
        _templates()
        .get_template("page.html" if whole_page else "explanation.html")
        .render(
            e=e,
            words=Wording(e),
            panels=[_Panel(e.for_label(outcome.label)) for outcome in shown],
            settings={**dict(e.model.details), **settings},
            rows_shown_open=_ROWS_SHOWN_OPEN,
        )
    )


@dataclass(frozen=True)
class _Bar:
    """Left edges and widths, in per cent of the chart."""

    left: float
    width: float
    interval_left: float
    interval_width: float


class _Panel:
    """What the page shows for one label."""

    def __init__(self, explanation: Explanation) -> None:
        self.e = explanation
        self.words = Wording(explanation)
        self.segments = segments(explanation)
        self.largest = largest_effect(explanation)
        self.rows = rank(explanation.chunks, self.largest)
        drawn = [each for chunk in explanation.chunks for each in (chunk, *chunk.children)]
        ends = [0.0, *(end for chunk in drawn for end in chunk.interval)]
        self._low, self._range = min(ends), (max(ends) - min(ends)) or 1.0
        self.zero = self._at(0)

    def direction(self, chunk: Chunk) -> str:
        return direction_of(chunk, self.largest)

    def bar(self, chunk: Chunk) -> _Bar:
        tip, (low, high) = self._at(chunk.value), map(self._at, chunk.interval)
        return _Bar(min(tip, self.zero), abs(tip - self.zero), low, high - low)

    def _at(self, value: float) -> float:
        return 100 * (value - self._low) / self._range


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chunkwise.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(one_line=one_line, printable=printable, percent=percent)
    return environment
