"""A scorecard's breakdown of one row, as steps from the baseline to the prediction."""

from dataclasses import dataclass
from math import floor, log10

from rich.console import Console
from rich.text import Text

from chunkwise.errors import counted
from chunkwise.metrics.score import MOST_CHUNKS_IN_MIND
from chunkwise.tables.scorecard import Breakdown, Contribution, Scorecard
from chunkwise.text.printable import one_line
from chunkwise.views.tables import plain_table, print_notes
from chunkwise.views.templating import Axis

_MOST_CELLS = 6  # quoted for one chunk


@dataclass(frozen=True)
class Line:
    name: str
    aside: str
    figure: str
    start: float
    end: float
    interval: tuple[float, float]  # of the end, were the start exact
    margin: str = ""
    direction: str | None = None  # of a step; a level has none


class Figure:
    def __init__(self, card: Scorecard, found: Breakdown) -> None:
        self.notes = [note for note in found.notes if note not in card.notes]
        self._unit, self._sign = 100 if found.scale == "probability" else 1, found.sign
        sizes = [abs(self._unit * it.value) for it in found.contributions]
        self._decimals = min(max(2 - floor(log10(max(sizes) or 1)), 0), 6)
        self.title = f"Row {found.row:,}" + (f". {found.decision}" if found.decision else "")
        self.caption = _caption(card, found)

        level, rows = found.base, "training row" if card.model is None else "row"
        mean = f"the mean {found.scale} of {counted(found.background, rows)}"
        self.lines = [self._level("Baseline", mean, level)]
        for each in _shown(found.contributions):
            self.lines.append(self._step(each, level))
            level += each.value
        self.lines.append(self._level("Prediction", "for this row", found.score))
        self.axis = Axis(end for line in self.lines for end in line.interval)

    def draw(self, to: Console) -> None:
        table = plain_table(["Chunk", "Cells", "Effect", ""], texts=2)
        for line in self.lines:
            cells = (Text(one_line(it)) for it in (line.name, line.aside, line.figure, line.margin))
            table.add_row(*cells, style=None if line.direction else "bold")
        to.print("", Text(self.title, "bold"), Text(one_line(self.caption)), table, sep="\n")
        print_notes(self.notes, to)

    def _number(self, value: float, sign: str = "") -> str:
        return f"{self._unit * value:{sign}z,.{self._decimals}f}".replace("-", "−")

    def _level(self, name: str, aside: str, value: float) -> Line:
        figure = self._number(value) + "%" * (self._unit == 100)
        return Line(name, aside, figure, value, value, (value, value))

    def _step(self, of: Contribution, start: float) -> Line:
        cells = [
            cell if name == of.chunk else f"{name} = {cell}" for name, cell in of.cells.items()
        ]
        if len(cells) > _MOST_CELLS:
            cells[_MOST_CELLS - 1 :] = [f"{len(cells) - _MOST_CELLS + 1:,} more"]
        is_clear = of.low > 0 or of.high < 0
        return Line(
            of.chunk,
            "; ".join(cells),
            self._number(of.value, "+"),
            start,
            start + of.value,
            (start + of.low, start + of.high),
            f"± {self._number(of.high - of.value)}" if of.high > of.low else "",
            "unclear" if not is_clear else "against" if self._sign * of.value > 0 else "for",
        )


def _shown(contributions: tuple[Contribution, ...]) -> list[Contribution]:
    """The weakest are summed. So are their margins, which can only overstate the sum's."""
    if len(contributions) <= MOST_CHUNKS_IN_MIND:
        return list(contributions)
    kept, rest = contributions[: MOST_CHUNKS_IN_MIND - 1], contributions[MOST_CHUNKS_IN_MIND - 1 :]
    value, low, high = map(sum, zip(*((it.value, it.low, it.high) for it in rest), strict=True))
    return [*kept, Contribution(counted(len(rest), "other"), value, low, high, {})]


def _caption(card: Scorecard, found: Breakdown) -> str:
    what = f"the {found.scale} of {found.label}" if found.label != "score" else "the prediction"
    if found.label != "score" and card.target is not None:
        what = f"the {found.scale} that {card.target} is {found.label}"
    unit = ", in percentage points" if found.scale == "probability" else ""
    caption = f"Each chunk's effect on {what}{unit}"
    if card.model is None:
        caption += f", by the best learner of the {found.setting} setting ({found.learner}), "
        caption += "which was not trained on this row"
    chosen = "" if card.settings["row"] else ", drawn at random (see --row)"
    truth = "" if found.truth is None else f"; its {card.target} is {found.truth}"
    is_sampled = any(each.high > each.low for each in found.contributions)
    margins = " Margins are 95% intervals, since the effects are estimated." if is_sampled else ""
    return f"{caption}. It is {found.place} of the file{chosen}{truth}.{margins}"
