"""One text before two models."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.explanation.parts import Z_95
from chunkwise.explanation.record import Explanation
from chunkwise.models.outputs import label_key, written_labels
from chunkwise.runs.compare.margins import beyond, least_change, margins, shifts_of
from chunkwise.runs.compare.record import Change
from chunkwise.runs.corpus.truths import knows_one_label


def written_decision(labels: Iterable[str]) -> str:
    return written_labels(sorted(labels), ", ")


@dataclass(frozen=True)
class Account:
    """This is the little of an explanation that a comparison needs, so a corpus of them fits."""

    text: str
    spans: tuple[tuple[int, int], ...]
    read: int  # characters
    labels: tuple[str, ...]
    applying: tuple[str, ...] | None  # the decision; None for a bare score
    knows_one_label: bool  # of the several that may apply
    is_mirrored: bool  # two rivals, whose values say the same
    noise: float
    ends: Floats  # (score, base and probability or NaN; labels)
    values: Floats  # (labels, chunks)
    stderr: Floats

    @classmethod
    def of(cls, e: Explanation, spelling: dict[object, str]) -> "Account":
        """Labels are spelt as ``spelling`` first saw them, so POSITIVE is positive."""

        def spelt(label: str) -> str:
            return label if has_twins else spelling.setdefault(keys[label], label)

        keys = {label: label_key(label) for label in (*e.labels, *(e.predicted_labels or ()))}
        has_twins = len(set(keys.values())) < len(keys)  # then only spelling tells them apart
        applying = e.predicted_labels
        # Beside a decision stands the model's own probability, and not the mean over windows.
        own = {} if e.probability is None else dict(e.whole_text or ())
        ends = [(it.score, it.base, own.get(it.label, it.probability)) for it in e.outcomes]
        return cls(
            text=e.text,
            spans=tuple((chunk.start, chunk.end) for chunk in e.chunks),
            read=len(e.text) - sum(span.end - span.start for span in e.unread),
            labels=tuple(map(spelt, e.labels)),
            applying=None if applying is None else tuple(sorted(map(spelt, applying))),
            knows_one_label=knows_one_label(e),
            is_mirrored=e.exclusive and len(e.labels) == 2 and e.settings.scale != "logit",
            noise=e.noise,
            ends=np.array(ends, float).T,
            values=np.array([[chunk.value for chunk in it.chunks] for it in e.outcomes]),
            stderr=np.array([[chunk.stderr for chunk in it.chunks] for it in e.outcomes]),
        )


class DocumentPair:
    """It holds the labels and chunks that two accounts share. Arrays begin (runs, labels)."""

    def __init__(self, old: Account, new: Account) -> None:
        self.old, self.new = old, new
        # A model that reads further has more chunks. Any other difference makes two games.
        self.is_split_alike = old.spans == new.spans or old.read != new.read
        rows = [{label: at for at, label in enumerate(it.labels)} for it in (old, new)]
        columns = [{span: at for at, span in enumerate(it.spans)} for it in (old, new)]
        self.labels = [label for label in old.labels if label in rows[1]]
        self.spans = [span for span in old.spans if self.is_split_alike and span in columns[1]]
        self.is_mirrored = old.is_mirrored and new.is_mirrored
        ends, values, stderr = [], [], []
        for account, row, column in zip((old, new), rows, columns, strict=True):
            labels = np.array([row[label] for label in self.labels], np.intp)
            shared = np.ix_(labels, np.array([column[span] for span in self.spans], np.intp))
            ends.append(account.ends[:, labels])
            values.append(account.values[shared])
            stderr.append(account.stderr[shared])
        self.scores, self.bases, self.probabilities = np.array(ends).swapaxes(0, 1)
        self.values, self.stderr = np.array(values), np.array(stderr)

    @property
    def texts(self) -> list[str]:
        return [self.old.text[start:end] for start, end in self.spans]

    @cached_property
    def decisions(self) -> tuple[str, str] | None:
        if self.old.applying is None or self.new.applying is None:
            return None
        return written_decision(self.old.applying), written_decision(self.new.applying)

    @property
    def differs(self) -> bool:
        return self.decisions is not None and self.old.applying != self.new.applying

    @property
    def is_chance(self) -> bool:
        """Say if the decisions differ by no more than two calls of a noisy model do."""
        return self.differs and bool(self.labels) and bool((self._moved < self._noise).all())

    def change(self, name: str, truth: str | None) -> Change | None:
        flipped = self.differs and not self.is_chance
        if not self.labels:
            found = Change(name, self.decisions, flipped, truth, None, None, None, None, ())
            return found if flipped else None
        floor = least_change(self.values, np.r_[self.scores, self.bases])
        labels = 1 if self.is_mirrored else len(self.labels)
        margin = margins(self.stderr, labels * len(self.spans))
        clear = beyond(self.values, margin, floor)
        has_changed = clear.any(axis=1) | (self._moved > np.maximum(floor, self._noise))
        if not (flipped or has_changed.any()):
            return None
        at = self._telling(has_changed, clear.sum(axis=1))
        scores, bases, chances = (
            tuple(it[:, at].tolist()) for it in (self.scores, self.bases, self.probabilities)
        )
        chunks = ((text, *span) for text, span in zip(self.texts, self.spans, strict=True))
        way = scores[1] - scores[0] if flipped else 0
        shifts = shifts_of(chunks, self.values[:, at], margin[at], clear[at], way)
        known = None if np.isnan(chances).any() else chances
        return Change(
            name, self.decisions, flipped, truth, self.labels[at], scores, bases, known, shifts
        )

    @property
    def _moved(self) -> Floats:
        moved: Floats = abs(self.scores[1] - self.scores[0])
        return moved

    @property
    def _noise(self) -> float:
        return Z_95 * (self.old.noise + self.new.noise)

    def _telling(self, has_changed: Masks, clear: Floats) -> int:
        """Choose the label that shows the change: one that was won or lost, else the decision."""
        old, new = set(self.old.applying or ()), set(self.new.applying or ())
        moved = self._moved

        def interest(at: int) -> tuple[object, ...]:
            label = self.labels[at]
            if label in old ^ new:  # of two rivals, which move alike, the winner
                return 2, label in new and self.is_mirrored, moved[at]
            return int(has_changed[at]), label in new, clear[at], moved[at]

        return max(range(len(self.labels)), key=interest)
