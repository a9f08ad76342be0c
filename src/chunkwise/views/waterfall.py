"""A row's explanation as steps that lead from the baseline to the score, and its passages."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log

from chunkwise.explainers.rows.decisions import written_cutoff
from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.text.printable import printable
from chunkwise.views.naming import Names
from chunkwise.views.ranking import Ranked
from chunkwise.views.templating import Axis


@dataclass(frozen=True)
class Step:
    ranked: Ranked
    start: float
    end: float
    interval: tuple[float, float]  # of the end, were the start exact
    columns: list[Chunk]  # the strongest first
    about: str  # a group's cells, or the column that holds a sentence


class Waterfall:
    def __init__(self, explanation: Explanation, rows: Sequence[Ranked]) -> None:
        self.steps: list[Step] = []
        self.cells, about = dict(explanation.row), _about(explanation)
        level = explanation.base
        for row in rows:
            chunk = row.chunk
            low, high = (level + end for end in chunk.interval)
            columns = sorted(chunk.children, key=lambda column: -abs(column.value))
            step = Step(row, level, level + chunk.value, (low, high), columns, about[chunk.start])
            self.steps.append(step)
            level += chunk.value
        self.cutoff = _cutoff(explanation)  # on the scale, and as it was given
        ends = [end for step in self.steps for end in step.interval]
        self.axis = Axis([explanation.base, *ends, *([self.cutoff[0]] if self.cutoff else [])])


def passages(e: Explanation) -> list[tuple[str, list[tuple[str, Chunk | None]]]]:
    """Return each text column's name, and its cell as sentences and what lies between them."""
    found, names = [], Names(e)
    for column, (position, end) in e.passages:
        pieces: list[tuple[str, Chunk | None]] = []
        for chunk in (chunk for chunk in e.chunks if e.column_of(chunk) == column):
            pieces += [(e.text[position : chunk.start], None), (chunk.text, chunk)]
            position = chunk.end
        pieces.append((e.text[position:end].rstrip(), None))
        shown = [(printable(names.shown(text)), chunk) for text, chunk in pieces if text]
        found.append((column, shown))
    return found


def _about(e: Explanation) -> dict[int, str]:
    """Map each chunk's start to its column, or to the rest of its line in the row's listing."""
    groups = [chunk for chunk in e.chunks if e.column_of(chunk) is None]
    ends = [*(chunk.start for chunk in groups[1:]), e.parts[0].end]
    lines = {
        it.start: e.text[it.end + 2 : end].strip() for it, end in zip(groups, ends, strict=False)
    }
    return {chunk.start: e.column_of(chunk) or "" for chunk in e.chunks} | lines


def _cutoff(e: Explanation) -> tuple[float, str] | None:
    """One label's logit, or a contrast, has no place that matches a probability."""
    it = e.decision
    if it is None or it.cutoff is None or it.label != e.label or e.scale == "logit" or e.contrast:
        return None
    place = log(it.cutoff / (1 - it.cutoff)) if e.scale == "log-odds" else it.cutoff
    return place, written_cutoff(it.cutoff, it.is_probability)
