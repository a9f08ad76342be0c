"""One text's explanations by two models, aligned by label and by chunk."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.explanation.parts import Z_95
from chunkwise.explanation.record import Explanation
from chunkwise.models.outputs import label_key, written_decision
from chunkwise.runs.compare.differences import Differences
from chunkwise.runs.compare.record import Change
from chunkwise.runs.corpus.truths import knows_one_label
from chunkwise.runs.themes.places import Where, places_of


class _Chunk(NamedTuple):
    """A chunk as two runs know it, in whichever order they had the fields."""

    where: Where
    item: int | None
    start: int  # from the start of its field
    end: int


def input_key(e: Explanation) -> object:
    """Return what is equal for two explanations of the same input, as two dicts would be."""
    if e.form is None or e.form.is_chat:
        return e.text, e.parts, e.form
    texts = zip(e.form.places, (part.of(e.text) for part in e.parts), strict=True)
    return frozenset(e.form.names), frozenset(e.form.constants), frozenset(texts)


def _chunks_of(e: Explanation) -> tuple[_Chunk, ...]:
    starts: dict[str | None, int] = {}
    for place, part in zip(e.form.places, e.parts, strict=True) if e.form else ():
        starts.setdefault(place.field, part.start)
    found = []
    for where, chunk in zip(places_of(e), e.chunks, strict=True):
        origin = starts.get(where.field, 0)
        found.append(_Chunk(where, chunk.item, chunk.start - origin, chunk.end - origin))
    return tuple(found)


@dataclass(frozen=True)
class ExplanationSummary:
    """The part of an explanation that a comparison needs. A whole run's worth fits in memory."""

    text: str
    spans: tuple[tuple[int, int], ...]
    chunks: tuple[_Chunk, ...]
    read: int  # how many characters the model read
    labels: tuple[str, ...]
    applying: tuple[str, ...] | None  # the decision; None for a bare score
    is_exclusive: bool  # exactly one label applies
    even: float  # the score of an even chance
    knows_one_label: bool  # of the several that may apply
    is_mirrored: bool  # it has two rival labels, whose values say the same
    noise: float
    outcomes: Floats  # (3, labels): the score, the base, and the probability or NaN
    values: Floats  # (labels, chunks)
    stderr: Floats
    cuts: dict[frozenset[_Chunk], bool]  # that its run checked: whether each changes the decision

    @classmethod
    def of(
        cls,
        e: Explanation,
        spelling: dict[object, str],
        cuts: Iterable[tuple[tuple[int, ...], bool]] = (),
    ) -> "ExplanationSummary":
        """Labels are spelt as ``spelling`` first saw them, so POSITIVE is positive."""

        def spelt(label: str) -> str:
            return label if keys_collide else spelling.setdefault(keys[label], label)

        keys = {label: label_key(label) for label in (*e.labels, *(e.predicted_labels or ()))}
        keys_collide = len(set(keys.values())) < len(keys)  # then only spelling tells them apart
        applying, chunks = e.predicted_labels, _chunks_of(e)
        # Beside a decision stands the model's own probability, and not the mean over windows.
        own = {} if e.probability is None else dict(e.whole_text or ())
        outcomes = [(it.score, it.base, own.get(it.label, it.probability)) for it in e.outcomes]
        return cls(
            text=e.text,
            spans=tuple((chunk.start, chunk.end) for chunk in e.chunks),
            chunks=chunks,
            read=len(e.text) - sum(span.end - span.start for span in e.unread),
            labels=tuple(map(spelt, e.labels)),
            applying=None if applying is None else tuple(sorted(map(spelt, applying))),
            is_exclusive=e.exclusive,
            even=0.5 if e.settings.scale == "probability" else 0.0,
            knows_one_label=knows_one_label(e),
            is_mirrored=e.exclusive and len(e.labels) == 2 and e.settings.scale != "logit",
            noise=e.noise,
            outcomes=np.array(outcomes, float).T,
            values=np.array([[chunk.value for chunk in it.chunks] for it in e.outcomes]),
            stderr=np.array([[chunk.stderr for chunk in it.chunks] for it in e.outcomes]),
            cuts={frozenset(chunks[at] for at in cut): changes for cut, changes in cuts},
        )


class DocumentPair:
    """The labels and chunks that two explanations share. Its arrays begin (runs, labels)."""

    def __init__(self, old: ExplanationSummary, new: ExplanationSummary) -> None:
        self.old, self.new = old, new
        # A model that reads further has more chunks. Any other difference makes two games.
        self.is_split_alike = set(old.chunks) == set(new.chunks) or old.read != new.read
        rows = [{label: at for at, label in enumerate(it.labels)} for it in (old, new)]
        columns = [{chunk: at for at, chunk in enumerate(it.chunks)} for it in (old, new)]
        self.labels = [label for label in old.labels if label in rows[1]]
        self._chunks = [it for it in old.chunks if self.is_split_alike and it in columns[1]]
        self.spans = [old.spans[columns[0][chunk]] for chunk in self._chunks]
        self.is_mirrored = old.is_mirrored and new.is_mirrored
        outcomes, values, stderr = [], [], []
        for summary, row, column in zip((old, new), rows, columns, strict=True):
            labels = np.array([row[label] for label in self.labels], np.intp)
            shared = np.ix_(labels, np.array([column[it] for it in self._chunks], np.intp))
            outcomes.append(summary.outcomes[:, labels])
            values.append(summary.values[shared])
            stderr.append(summary.stderr[shared])
        self.scores, self.bases, self.probabilities = np.array(outcomes).swapaxes(0, 1)
        self.values, self.stderr = np.array(values), np.array(stderr)

    @property
    def texts(self) -> list[str]:
        return [self.old.text[start:end] for start, end in self.spans]

    @property
    def places(self) -> list[Where]:
        return [chunk.where for chunk in self._chunks]

    @cached_property
    def decisions(self) -> tuple[str, str] | None:
        if self.old.applying is None or self.new.applying is None:
            return None
        return written_decision(self.old.applying), written_decision(self.new.applying)

    @cached_property
    def is_flip_within_noise(self) -> bool:
        """Whether the decisions differ, but by no more than two calls of a noisy model do."""
        if not (self._decisions_differ and self.labels):
            return False
        return bool(self._differences().is_within_noise.all())

    def checked(self, chunks: list[int]) -> tuple[bool | None, bool | None]:
        """Say, for each run that asked, whether cutting these chunks changes the decision."""
        cut = frozenset(self._chunks[at] for at in chunks)
        return self.old.cuts.get(cut), self.new.cuts.get(cut)

    def may_decide(self, chunks: list[int]) -> bool:
        """Say whether these chunks decide for the later model: as checked, or else by the values.

        The values are only a rough guide to that, so no count of such guesses is ever shown.
        """
        if (known := self.checked(chunks)[1]) is not None:
            return known
        scores = self.scores[1]
        without = scores - self.values[1][:, chunks].sum(axis=1)
        if self.new.is_exclusive and len(self.labels) > 1:
            return bool(scores.argmax() != without.argmax())
        return bool(((scores >= self.new.even) != (without >= self.new.even)).any())

    def change(self, name: str, truth: str | None) -> Change | None:
        """Return what changed for the document of this id, if anything did."""
        flipped = self._decisions_differ and not self.is_flip_within_noise
        if not self.labels:
            found = Change(name, self.decisions, flipped, truth, None, None, None, None, ())
            return found if flipped else None
        differences = self._differences()
        if not (flipped or differences.has_changed.any()):
            return None
        at = self._label_to_show(differences)
        places = [
            {"start": start, "end": end, "item": chunk.item, **chunk.where._asdict()}
            for (start, end), chunk in zip(self.spans, self._chunks, strict=True)
        ]
        return differences.change(
            at,
            zip(self.texts, places, strict=True),
            id=name,
            label=self.labels[at],
            decisions=self.decisions,
            flipped=flipped,
            truth=truth,
        )

    @property
    def _decisions_differ(self) -> bool:
        return self.decisions is not None and self.old.applying != self.new.applying

    def _differences(self) -> Differences:
        """Make it afresh each time, since every pair stays in memory for the themes."""
        noise = Z_95 * (self.old.noise + self.new.noise)
        comparisons = len(self.spans) * (1 if self.is_mirrored else len(self.labels))
        return Differences(
            self.values,
            self.stderr,
            self.scores,
            self.bases,
            self.probabilities,
            noise,
            comparisons,
        )

    def _label_to_show(self, differences: Differences) -> int:
        """Prefer a label that was won or lost, then one that changed, then the decision."""
        old, new = set(self.old.applying or ()), set(self.new.applying or ())
        moved, has_changed = differences.moved, differences.has_changed
        shifted = differences.clear.sum(axis=1)

        def interest(at: int) -> tuple[object, ...]:
            label = self.labels[at]
            if label in old ^ new:  # of two rivals, which move alike, the winner
                return 2, label in new and self.is_mirrored, moved[at]
            return int(has_changed[at]), label in new, shifted[at], moved[at]

        return max(range(len(self.labels)), key=interest)
