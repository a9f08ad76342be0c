"""What ``cw.score`` finds: a frozen record, which views only read."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

import numpy as np

from chunkwise.metrics.score import Explainability
from chunkwise.version import __version__

FORMAT_VERSION = 1
DECLINED, APPROVED_BAD = "share declined", "bad rate of the approved"  # measures at a cut-off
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
    per_chunk: dict[str, float]  # H, as a mean over the fits
    strongest: dict[str, int]  # in how many fits a chunk had the largest H, the commonest first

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
class Contribution:
    """This is one chunk's Shapley value, with its 95% interval."""

    chunk: str
    value: float
    low: float
    high: float
    cells: dict[str, str]


@dataclass(frozen=True)
class Breakdown:
    """The paper's Figure 1: one row's prediction, as a baseline and each chunk's contribution."""

    row: int  # counted from 1
    place: str  # where it is in the file
    truth: str | None
    setting: str
    learner: str
    label: str
    scale: str
    background: int  # rows, over which the base is the mean
    base: float
    score: float
    decision: str | None  # at the cut-off
    sign: int  # of a contribution towards what is adverse, or else towards the label
    contributions: tuple[Contribution, ...]  # the strongest first
    notes: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Scorecard:
    """A scorecard, made by ``cw.score``, sets explainability beside performance."""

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
    task: str | None = None
    classes: tuple[str, ...] = ()
    scale: str = "probability"  # on which I is measured
    cutoff: str | None = None  # in words
    domain_is_original: bool = False
    breakdown: Breakdown | None = None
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
            "breakdown": self.breakdown and asdict(self.breakdown),
        }
        return json.dumps(record, indent=indent, allow_nan=False)

    def to_html(self) -> str:
        """Return one self-contained page, which needs no network and no scripts."""
        from chunkwise.views.scorecard import page

        return page(self)

    def __repr__(self) -> str:
        scores = ", ".join(f"{each.setting} {each.score.value:.3f}" for each in self.summary)
        return f"<Scorecard of {self.rows:,} rows, E by setting: {scores}>"


def headline(measures: Iterable[str]) -> str:
    """Return the one measure by which settings and learners are compared."""
    return next(measure for measure in measures if measure.endswith(("ROC-AUC", "R²")))


def _as_dict(entry: Entry) -> dict[str, object]:
    return {
        "setting": entry.setting,
        "learner": entry.learner,
        "explainability": entry.score.to_dict(),
        "interaction_stderr": entry.interaction_stderr,
        "per_chunk": entry.per_chunk,
        "strongest": entry.strongest,
        "performance": entry.performance,
        "by_fold": entry.by_fold,
    }
