"""An explanation as HTML: a page of its own, or a fragment for a notebook. It has no scripts."""

from contextlib import suppress

from chunkwise.errors import InputError
from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.views.pairs import MEANINGS, MOST_CALLS_REFITTED, NamedPair, can_answer
from chunkwise.views.ranking import direction_of, largest_effect, rank
from chunkwise.views.row_wording import wording_of
from chunkwise.views.segments import segments
from chunkwise.views.templating import Axis, templates
from chunkwise.views.waterfall import Waterfall, passages

# Every label repeats the text, so a page holds only so many labels, and so many copies.
_MOST_LABELS = 30
_MOST_CHARACTERS = 2_000_000
_ROWS_SHOWN_OPEN = 12
_MOST_RIVALS = 4


def render(explanation: Explanation, whole_page: bool) -> str:
    return _render(explanation, "page.html" if whole_page else "explanation.html", styled=True)


def render_bare(explanation: Explanation) -> str:
    """Render as one of many in a page that has the style sheets, with nothing worked out anew."""
    return _render(explanation, "explanation.html", styled=False)


def _render(e: Explanation, template: str, styled: bool) -> str:
    room = min(_MOST_LABELS, max(2, _MOST_CHARACTERS // len(e.text)))
    by_score = sorted(e.outcomes, key=lambda outcome: (outcome.label != e.label, -outcome.score))
    shown = sorted(by_score[:room], key=lambda outcome: -outcome.score)
    panels = [_LabelView(e.for_label(outcome.label)) for outcome in shown]
    rivals = min(_MOST_RIVALS, _MOST_CHARACTERS // len(e.text) - len(shown)) if styled else 0
    panels += map(_LabelView, _contrasts(e, rivals))
    [first] = (it for it in panels if (it.e.label, it.e.rival) == (e.label, e.rival))
    first.pairs = first.words.pairs(MOST_CALLS_REFITTED if styled else 0)
    settings = {name: value for name, value in vars(e.settings).items() if value is not None}
    return (
        templates()
        .get_template(template)
        .render(
            e=e,
            styled=styled,
            words=wording_of(e),
            panels=panels,
            first=first,
            meanings=MEANINGS,
            settings={**dict(e.model.details), **settings},
            rows_shown_open=_ROWS_SHOWN_OPEN,
        )
    )


def _contrasts(e: Explanation, count: int) -> list[Explanation]:
    """Return the label against its strongest rivals, as far as the explanation can tell."""
    found = {e.rival: e} if e.contrast else {}
    if len(e.labels) > 2 and can_answer(e, MOST_CALLS_REFITTED):
        others = sorted((it for it in e.outcomes if it.label != e.label), key=lambda it: -it.score)
        with suppress(InputError):
            found |= {it.label: e.versus(it.label) for it in others[: max(count, 0)]}
    return list(found.values())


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
        self.pairs: list[NamedPair] = []  # only the first that is shown has them
        self.reasons = None  # a text has none, nor has a row that was stopped early
        with suppress(InputError):
            self.reasons = explanation.reasons(len(explanation.chunks))

    def direction(self, chunk: Chunk) -> str:
        return direction_of(chunk, self.largest)
