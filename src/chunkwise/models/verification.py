"""What has been verified about the present model, in one question and in a whole job.

A server or a function can change under the same name, so cached answers are checked before use.

- A *series* is a group of cached answers that all came from one model. It has a random id.
- A series is *trusted* once enough of its inputs have been asked again and given the same answers
  (see ``probes``). Its other answers are then used with no further check.
- A series that differs is *rejected*. It is not used, but stays in the file in case its model
  comes back. Neither verdict is stored.
- A job also *records* a few probes, with their answers, beside each document's result. Asking them
  again later shows whether the model has changed (see ``runs.rechecks``).
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from chunkwise.arrays import Masks
from chunkwise.models.cache_file import new_series
from chunkwise.models.outputs import Outputs
from chunkwise.models.probes import Probes, are_only_labels, most_telling

MOST_RECORDED_PROBES = 5  # for one document: its whole text, and up to four coalitions
_COALITIONS_IF_SCORED = 2  # a score reveals more than a label


@dataclass
class JobVerification:
    """A job's verdicts on series. Its documents share them, so checks do not grow with a corpus."""

    series: bytes = field(default_factory=new_series)  # the job's own
    # For each earlier series, the share that it has passed of the probes needed to trust it.
    evidence: defaultdict[bytes, float] = field(default_factory=lambda: defaultdict(float))
    rejected: set[bytes] = field(default_factory=set)
    # What has been stored since the last recheck, as (scope, input's key, series).
    unchecked: list[tuple[bytes, bytes, bytes]] = field(default_factory=list)

    def home(self) -> bytes:
        """Return the series for answers that a recheck has passed: a trusted one, or its own."""
        proven = (it for it, evidence in self.evidence.items() if evidence >= 1)
        return next((it for it in proven if it not in self.rejected), self.series)


@dataclass
class Verification:
    """The verdicts on series, and the recorded probes, of one question or one document."""

    probes: Probes
    job: JobVerification | None = None
    series: bytes = field(default_factory=new_series)  # where its new answers go
    trusted: set[bytes] = field(default_factory=set)
    rejected: set[bytes] = field(default_factory=set)
    passed: Counter[bytes] = field(default_factory=Counter)  # coalitions confirmed, by series
    probes_recorded: list[tuple[Any, Outputs]] | None = None  # None where none are wanted

    def trusts(self, series: bytes) -> bool:
        if self.has_rejected(series):
            return False
        if self.job and (series == self.job.series or self.job.evidence.get(series, 0) >= 1):
            return True
        return series == self.series or series in self.trusted

    def has_rejected(self, series: bytes) -> bool:
        return series in (self.job or self).rejected

    def trust(self, series: bytes) -> None:
        if not (self.job or self.trusted):
            self.series = series  # so that a later question has one series to check, and not two
        self.trusted.add(series)

    def reject(self, series: bytes) -> None:
        (self.job or self).rejected.add(series)
        if series == self.series:
            self.series = new_series()

    def wants_probes(self, of_coalitions: bool) -> bool:
        """Say whether a batch is due: first the whole text, then the first batch of coalitions."""
        taken_before = 1 if of_coalitions else 0
        return self.probes_recorded is not None and len(self.probes_recorded) == taken_before

    def record_probes(self, inputs: list[Any], answers: list[Outputs], masks: Masks | None) -> None:
        """Record the most telling inputs of a batch. ``masks`` is None for the whole text."""
        assert self.probes_recorded is not None
        chosen = [0]
        if masks is not None:
            count = MOST_RECORDED_PROBES - 1 if are_only_labels(answers) else _COALITIONS_IF_SCORED
            chosen = most_telling(masks, answers, count, self.probes.is_sampled())
        self.probes_recorded += [(inputs[at], answers[at]) for at in chosen]
