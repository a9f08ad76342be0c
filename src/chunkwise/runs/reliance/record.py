"""What ``cw.reliance`` finds: frozen records, which views only read."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from chunkwise.errors import counted
from chunkwise.formats import dump
from chunkwise.metrics.intervals import Interval
from chunkwise.notes import code_of
from chunkwise.runs.gate import above, check_share
from chunkwise.version import __version__
from chunkwise.views import render

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 1
_EXAMPLES = 5


@dataclass(frozen=True)
class Trial:
    """One document that the model was asked about twice. Each pair is (with, without)."""

    id: str
    text: str  # that was cut or inserted
    decisions: tuple[str, str] | None  # None for a model that gives only scores
    scores: tuple[float, float]  # the label's probability, or its plain score
    truth: str | None  # the corpus's own label, spelt as the decisions are
    document: str = field(default="", repr=False)  # with the text, as people are shown it

    @property
    def changed(self) -> bool:
        return self.decisions is not None and self.decisions[0] != self.decisions[1]

    @property
    def effect(self) -> float:
        return self.scores[0] - self.scores[1]


@dataclass(frozen=True, repr=False, kw_only=True)
class Reliance(render.Drawn):
    """How far a model's decisions depend on some text, as the model itself answered."""

    subject: str  # what was tested, in words
    inserted: bool = False  # into documents that lack it; otherwise it was cut
    model: str
    corpus: str | None
    searched: int  # documents, whether they have it or not
    documents: tuple[str, ...]  # the ids of those that have it, or that it was inserted into
    # Of those: the ones that were measured, changed decisions first and then by their effect...
    trials: tuple[Trial, ...]
    unread: tuple[str, ...] = ()  # ...those in which it lies past the model's window...
    failed: tuple[str, ...] = ()  # ...and those on which the model failed
    skipped: tuple[str, ...] = ()  # documents that could not be read, and so were not searched
    # The figures are of the trials, and are None if there are none.
    share: Interval | None  # whose decision changed
    label: str | None  # that ``effect`` and the trials' scores are about
    rivals: tuple[str, ...] = ()  # the model's labels, if there are two and exactly one applies
    scale: str  # "probability" or "score"
    effect: Interval | None  # the mean score with it, less that without
    accuracy_with: Interval | None  # among those that have a true label
    accuracy_without: Interval | None
    # Of a model that does not repeat itself: the share that changed on asking again, with no edit.
    by_chance: Interval | None = None
    calls: int
    tokens: int | None = None
    notes: tuple[str, ...] = ()
    version: str = __version__

    @property
    def changed(self) -> tuple[str, ...]:
        """The ids of the documents whose decision changed, the largest effect first."""
        return tuple(it.id for it in self.trials if it.changed)

    @property
    def examples(self) -> tuple[Trial, ...]:
        return self.trials[:_EXAMPLES]

    @property
    def decisions(self) -> dict[tuple[str, str], int]:
        """Count the documents for each pair of decisions, (with, without)."""
        return dict(Counter(it.decisions for it in self.trials if it.decisions).most_common())

    def objections(self, fail_above: float) -> list[str]:
        """Return why this does not pass a gate on the share of changed decisions, if it does not.

        What was not measured never passes.
        """
        check_share(fail_above)
        if not self.documents:
            whose = "every document has it already" if self.inserted else "no document matched"
            return [f"{whose}, so nothing was tested"]
        if not self.trials:
            why = "the model failed" if self.failed else "it lies past the model's window"
            return [f"nothing was measured, since {why}"]
        if self.share is None:
            return ["the model gives scores, and no decisions to count"]
        changed, failed = len(self.changed), len(self.failed)
        return list(above(fail_above, changed, len(self.trials), failed, "failed"))

    def to_json(self, indent: int | None = None) -> str:
        """Return everything but the documents' whole texts."""
        record = {"format_version": FORMAT_VERSION, **dump(self), "changed": self.changed}
        for trial in record["trials"]:
            del trial["document"]
        record["note_codes"] = list(map(code_of, self.notes))
        return json.dumps(record, indent=indent, allow_nan=False)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each trial."""
        import pandas

        rows = [
            (it.id, it.changed, *(it.decisions or (None, None)), it.truth, self.label, *it.scores,
             it.effect, it.text)
            for it in self.trials
        ]  # fmt: skip
        columns = ["id", "changed", "decision_with", "decision_without", "truth", "label"]
        columns += ["score_with", "score_without", "effect", "text"]
        return pandas.DataFrame(rows, columns=columns)

    def to_html(self) -> str:
        """Return one self-contained page, which needs no network."""
        return render.to_html(self)

    def __str__(self) -> str:
        return render.to_text(self)

    def __repr__(self) -> str:
        found = counted(len(self.documents), "document")
        if self.share is not None:
            found += f", {len(self.changed):,} of {counted(len(self.trials), 'decision')} changed"
        return f"<Reliance on {self.subject}: {found}>"
