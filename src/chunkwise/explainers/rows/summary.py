"""What a reader should know of a whole portfolio, gathered a block at a time."""

from collections import Counter

import numpy as np

from chunkwise.attribution.estimators import USUAL_TOLERANCE
from chunkwise.errors import counted
from chunkwise.explainers.rows.block import About, RowBlock


class Tally:
    def __init__(self, about: About) -> None:
        self._about, self._notes = about, dict.fromkeys(about.notes)
        self.rows = self.failed = self._remarked = self._rough = 0
        self.decisions: Counter[str] = Counter()
        self.has_errors = False
        self._remark: str | None = None

    def add(self, block: RowBlock) -> None:
        facts, remarks = block.facts, block.facts["notes"].dropna()
        self.rows += len(facts)
        self.failed += int(facts["problem"].notna().sum())
        self.decisions.update(facts["decision"].dropna())
        self._remarked += len(remarks)
        self._remark = self._remark or next(iter(remarks), None)
        self._notes |= dict.fromkeys(block.notes)
        size, error = (np.linalg.norm(each, axis=1) for each in (block.values, block.stderr))
        self.has_errors |= bool((error > 0).any())
        self._rough += int((error > self._tolerance * size).sum())

    def notes(self) -> tuple[str, ...]:
        found = list(self._notes)
        if self._rough:
            found.append(
                f"The estimated error is over {self._tolerance:.0%} in "
                f"{counted(self._rough, 'row')} of {self.rows:,}, as their standard errors show."
            )
        if self._remarked:
            found.append(f"{counted(self._remarked, 'row')} with a note, such as: {self._remark}")
        return tuple(found)

    @property
    def _tolerance(self) -> float:
        return self._about.tolerance or USUAL_TOLERANCE
