"""What is known of the model at hand: for one question or document, and for a whole job.

A cache files answers in series, each of which came from one model. A series answers only once
fresh calls have shown it to be the present model's. One that fails stays in the file, in case its
model comes back.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from chunkwise.attribution.game import Masks
from chunkwise.models.cache_file import new_series
from chunkwise.models.outputs import Outputs
from chunkwise.models.probes import Probes, are_only_labels, most_telling

MOST_WITNESSES = 5  # of one document: its whole text, and so many coalitions less one
_COALITIONS_IF_SCORED = 2


@dataclass
class Trust:
    """A job shares this among its documents, so that its checks do not grow with the corpus."""

    series: bytes = field(default_factory=new_series)
    # For each earlier series. Once that has reached 1, further documents need no probes.
    evidence: defaultdict[bytes, float] = field(default_factory=lambda: defaultdict(float))
    rejected: set[bytes] = field(default_factory=set)
    # What has been stored since the last recheck, as (scope, input's key, series).
    unchecked: list[tuple[bytes, bytes, bytes]] = field(default_factory=list)

    def home(self) -> bytes:
        """Return the series for answers that a recheck has passed: an earlier one, if it holds."""
        proven = (it for it, evidence in self.evidence.items() if evidence >= 1)
        return next((it for it in proven if it not in self.rejected), self.series)


@dataclass
class Visit:
    """This is one question's dealings with a model, or those of one document of a job."""

    probes: Probes
    job: Trust | None = None
    series: bytes = field(default_factory=new_series)  # where its new answers go
    trusted: set[bytes] = field(default_factory=set)
    rejected: set[bytes] = field(default_factory=set)
    passed: Counter[bytes] = field(default_factory=Counter)  # coalitions confirmed, by series
    # In a job, some inputs and their answers, on which the model is later asked again.
    witnesses: list[tuple[Any, Outputs]] | None = None

    def trusts(self, series: bytes) -> bool:
        if self.has_rejected(series):
            return False
        in_job = self.job and (series == self.job.series or self.job.evidence.get(series, 0) >= 1)
        return bool(in_job) or series == self.series or series in self.trusted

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

    def wants_witnesses(self, of_coalitions: bool) -> bool:
        """The first is the whole text, and the rest come from the first batch of coalitions."""
        return self.witnesses is not None and len(self.witnesses) == of_coalitions

    def take_witnesses(
        self, inputs: list[Any], answers: list[Outputs], masks: Masks | None
    ) -> None:
        assert self.witnesses is not None
        chosen = [0]
        if masks is not None:
            count = MOST_WITNESSES - 1 if are_only_labels(answers) else _COALITIONS_IF_SCORED
            chosen = most_telling(masks, answers, count, self.probes.is_sampled())
        self.witnesses += [(inputs[at], answers[at]) for at in chosen]
