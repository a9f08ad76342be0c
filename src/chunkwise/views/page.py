"""An explanation as HTML: a page of its own, or a fragment for a notebook. It has no scripts."""

from contextlib import suppress

from chunkwise.errors import InputError
from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.views.ranking import direction_of, largest_effect, rank
from chunkwise.views.row_wording import wording_of
from chunkwise.views.segments import segments
from chunkwise.views.templating import Axis, templates
from chunkwise.views.waterfall import Waterfall, passages

# Every label repeats the text, so a page holds only so many labels, and so many copies.
_MOST_LABELS = 30
_MOST_CHARACTERS = 2_000_000
_ROWS_SHOWN_OPEN = 12


def render(explanation: Explanation, whole_page: bool) -> str:
    return _render(explanation, "page.html" if whole_page else "explanation.html", styled=True)


def render_bare(explanation: Explanation) -> str:
    """Render for a page that already has the style sheets."""
    return _render(explanation, "explanation.html", styled=False)


def _render(e: Explanation, template: str, styled: bool) -> str:
    room = min(_MOST_LABELS, max(2, _MOST_CHARACTERS // len(e.text)))
    by_score = sorted(e.outcomes, key=lambda outcome: (outcome.label != e.label, -outcome.score))
    shown = sorted(by_score[:room], key=lambda outcome: -outcome.score)
    settings = {name: value for name, value in vars(e.settings).items() if value is not None}
    return (
        templates()
        .get_template(template)
        .render(
            e=e,
            styled=styled,
            words=wording_of(e),
            panels=[_LabelView(e.for_label(outcome.label)) for outcome in shown],
            settings={**dict(e.model.details), **settings},
            rows_shown_open=_ROWS_SHOWN_OPEN,
        )
    )


class _LabelView:
    """This is what the page shows for one label."""

    def __init__(self, explanation: Explanation) -> None:
        self.e = explanation
        self.words = wording_of(explanation)
        self.segments = [] if explanation.row else segments(explanation)
        self.largest = largest_effect(explanation)
        self.rows = rank(explanation.chunks, self.largest)
        drawn = [each for chunk in explanation.chunks for each in (chunk, *chunk.children)]
        self.axis = Axis([0.0, *(end for chunk in drawn for end in chunk.interval)])
        self.waterfall = Waterfall(explanation, self.rows) if explanation.row else None
        self.passages = passages(explanation)
        self.reasons = None  # a text has none, nor has a row that was stopped early
        with suppress(InputError):
            self.reasons = explanation.reasons(len(explanation.chunks))

    def direction(self, chunk: Chunk) -> str:
        return direction_of(chunk, self.largest)
