"""The scorecard: the record of what ``cw.score`` finds."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkwise import formats
from chunkwise.metrics.score import Explainability
from chunkwise.models.tabular.dataset import Dataset
from chunkwise.tables.options import CLASSIFICATION, REGRESSION, ScoreOptions
from chunkwise.tables.target import TargetColumn
from chunkwise.version import __version__
from chunkwise.views import render

FORMAT_VERSION = 1
DECLINED, APPROVED_BAD = "share declined", "bad rate of the approved"  # measures at a cut-off
ORIGINAL = "original"
MEAN = "mean of learners"
_NO_INTERACTION = 5e-4  # an H that is printed as 0.000, and may be float32's rounding


@dataclass(frozen=True)
class Entry:
    """The results of one learner in one setting."""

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
    """The original setting's performance less another's, with its 95% interval."""

    setting: str
    learner: str
    measure: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Contribution:
    """One chunk's Shapley value, with its 95% interval."""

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
class Scorecard(render.Drawn):
    """The explainability and the performance of a table's models, as ``cw.score`` finds them."""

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
    version: str = __version__

    def gain(self, entry: Entry) -> float | None:
        """Return the gain in E over the first setting, as a share of it."""
        first = self.summary[0]
        if entry is first or not first.score.value:
            return None
        return entry.score.value / first.score.value - 1

    def to_json(self, indent: int | None = None) -> str:
        record = {"format_version": FORMAT_VERSION, **formats.dump(self)}
        record["summary"] = [_as_dict(each) | {"gain": self.gain(each)} for each in self.summary]
        record["entries"] = list(map(_as_dict, self.entries))
        return json.dumps(record, indent=indent, allow_nan=False)

    def to_html(self) -> str:
        """Return one self-contained page, which needs no network and no scripts."""
        return render.to_html(self)

    def __repr__(self) -> str:
        scores = ", ".join(f"{each.setting} {each.score.value:.3f}" for each in self.summary)
        return f"<Scorecard of {self.rows:,} rows, E by setting: {scores}>"


def new_scorecard(
    dataset: Dataset,
    options: ScoreOptions,
    target: TargetColumn | None,
    *,
    model: str | None,
    notes: Sequence[str],
    **findings: Any,
) -> Scorecard:
    """Make a scorecard of ``findings``, and fill in the fields that describe the table."""
    groups = {name: list(map(str, columns)) for name, columns in dataset.groups.items()}
    grouped = {column for columns in groups.values() for column in columns}
    unrecorded = {"positive", "jobs"}  # the first is a field, and the second changes no result
    if model is not None:
        unrecorded |= {"folds", "most_rows"}
    settings = vars(options) | {"weights": options.term_weights}
    task = None
    if target is not None:
        task = CLASSIFICATION if target.classes else REGRESSION
    return Scorecard(
        data=dataset.name,
        rows=len(dataset.features),
        target=dataset.target_name,
        positive=target.positive if target else None,
        positive_rows=int(target.values.sum()) if target and target.positive else None,
        model=model,
        groups=groups,
        ungrouped=[column for column in dataset.features if column not in grouped],
        notes=tuple(dict.fromkeys([*dataset.notes, *notes])),
        settings={name: value for name, value in settings.items() if name not in unrecorded},
        task=task,
        classes=target.classes if target else (),
        **findings,
    )


def headline(measures: Iterable[str]) -> str:
    """Return the one measure by which settings and learners are compared."""
    return next(measure for measure in measures if measure.endswith(("ROC-AUC", "R²")))


def strongest(fits: Iterable[dict[str, float]]) -> dict[str, int]:
    """Count the fits in which each chunk has the largest H."""
    interacting = (each for each in fits if max(each.values()) >= _NO_INTERACTION)
    return dict(Counter(max(each, key=each.__getitem__) for each in interacting).most_common())


def _as_dict(entry: Entry) -> dict[str, object]:
    record: dict[str, object] = formats.dump(entry)
    del record["score"]
    return record | {"explainability": entry.score.to_dict(), "performance": entry.performance}
