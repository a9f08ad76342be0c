"""What ``chunkwise score`` finds: a frozen record, which views only read."""

import json
from dataclasses import dataclass, field

import numpy as np

from chunkwise.metrics.score import Explainability
from chunkwise.version import __version__

FORMAT_VERSION = 1
MEASURES = ("accuracy", "precision", "recall", "F1", "ROC-AUC")
ORIGINAL = "original"
MEAN = "mean of learners"


@dataclass(frozen=True)
class Entry:
    """An entry is one learner in one setting."""

    setting: str
    learner: str
    score: Explainability
    interaction_stderr: float
    by_fold: dict[str, list[float]]  # for each measure; empty without a target

    @property
    def performance(self) -> dict[str, float]:
        return {measure: float(np.mean(folds)) for measure, folds in self.by_fold.items()}


@dataclass(frozen=True)
class Difference:
    """This is the original setting's performance less another's, with its 95% interval."""

    setting: str
    learner: str
    measure: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Scorecard:
    data: str
    rows: int
    target: str | None
    positive: str | None
    positive_rows: int | None
    model: str | None  # the user's own, if that was scored
    groups: dict[str, list[str]]
    ungrouped: list[str]
    summary: tuple[Entry, ...]  # Table 1: one for each setting
    entries: tuple[Entry, ...]
    differences: tuple[Difference, ...]
    notes: tuple[str, ...]
    settings: dict[str, object]
    version: str = field(default=__version__)

    def gain(self, entry: Entry) -> float | None:
        """Return the gain in E over the first setting, as a share of it."""
        first = self.summary[0]
        if entry is first or not first.score.value:
            return None
        return entry.score.value / first.score.value - 1

    def to_json(self, indent: int | None = None) -> str:
        record = {
            "format_version": FORMAT_VERSION,
            **vars(self),
            "summary": [_as_dict(each) | {"gain": self.gain(each)} for each in self.summary],
            "entries": list(map(_as_dict, self.entries)),
            "differences": list(map(vars, self.differences)),
        }
        return json.dumps(record, indent=indent, allow_nan=False)


def _as_dict(entry: Entry) -> dict[str, object]:
    return {
        "setting": entry.setting,
        "learner": entry.learner,
        "explainability": entry.score.to_dict(),
        "interaction_stderr": entry.interaction_stderr,
        "performance": entry.performance,
        "by_fold": entry.by_fold,
    }
