"""A row's explanation as steps that lead from the baseline to the score."""

from collections.abc import Sequence
from dataclasses import dataclass

from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.views.ranking import Ranked
from chunkwise.views.templating import Axis


@dataclass(frozen=True)
class Step:
    ranked: Ranked
    start: float
    end: float
    interval: tuple[float, float]  # of the end, were the start exact
    columns: list[Chunk]  # the strongest first


class Waterfall:
    def __init__(self, explanation: Explanation, rows: Sequence[Ranked]) -> None:
        self.steps: list[Step] = []
        self.cells = dict(explanation.row)
        level = explanation.base
        for row in rows:
            low, high = (level + end for end in row.chunk.interval)
            columns = sorted(row.chunk.children, key=lambda column: -abs(column.value))
            self.steps.append(Step(row, level, level + row.chunk.value, (low, high), columns))
            level += row.chunk.value
        self.axis = Axis([explanation.base, *(end for step in self.steps for end in step.interval)])
