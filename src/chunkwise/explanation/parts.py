"""The frozen parts that an Explanation is made of."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.metrics.score import Explainability

Z_95 = 1.959964
ROUNDING = 1e-9  # of the scores' own size
MOST_CHUNKS_CUT = 5  # by a flip, at one call for each size
NOT_OPENED = "columns-not-opened"  # the code of a note on groups that could not be opened


def rounding_floor(values: Floats, base: Floats | float, scores: Floats) -> Floats:
    """Return the size up to which each row's values are mere rounding: (rows, 1)."""
    size = np.maximum(np.maximum(np.abs(base), abs(scores)), abs(values).max(axis=1))
    return ROUNDING * np.where(size > 0, size, 1)[:, None]


def ranked_reasons(
    values: Floats,
    stderr: Floats,
    base: Floats | float,
    scores: Floats,
    sign: int = 1,
    least: float | None = None,
) -> tuple[Indices, Masks]:
    """Order each row's chunks whose values have this sign and ``least`` size, the strongest first.

    Values and errors are (rows, chunks), and so are both results: the chunk in each place, or -1
    past the last reason; and whether that chunk is uncertain, since its interval includes zero.
    """
    floor, strength = rounding_floor(values, base, scores), sign * values
    # Equal effects keep the chunks' order, however this machine happens to round them.
    order = np.argsort(-np.round(strength / floor), axis=1, kind="stable")
    counts = np.take_along_axis(strength > np.maximum(floor, (least or 0) - floor), order, axis=1)
    is_uncertain = np.take_along_axis(strength <= Z_95 * stderr, order, axis=1)
    return np.where(counts, order, -1), is_uncertain & counts


def main_column(values: ArrayLike, sign: int) -> int:
    """Return which of a group's columns adds most to its reason; of equals, the first."""
    return int(np.argmax(np.multiply(sign, values)))


@dataclass(frozen=True)
class Chunk:
    """A chunk is ``text[start:end]``, and its value moves the score toward the label."""

    start: int
    end: int
    text: str
    value: float
    stderr: float
    # Finer chunks whose values add up to this one's. They may take calls, so no hash reads them.
    children: tuple["Chunk", ...] = dataclasses.field(default=(), hash=False)
    # The part of the document that it is, or is in, such as "quoted"; in prose, its granularity.
    kind: str | None = None
    speaker: str | None = None  # in a conversation
    turn: int | None = None  # which of that speaker's turns, from 1
    field: str | None = None  # of an input with several texts; in a chat by itself, the role
    item: int | None = None  # the position of its item in a list, or of its message
    role: str | None = None  # of its message

    @property
    def interval(self) -> tuple[float, float]:
        """Return the 95% interval of the value."""
        return self.value - Z_95 * self.stderr, self.value + Z_95 * self.stderr


@dataclass(frozen=True)
class Pair:
    """Two chunks, and what they add to the score together beyond what each adds alone."""

    chunks: tuple[int, int]  # indices, in the text's order
    value: float
    stderr: float

    @property
    def interval(self) -> tuple[float, float]:
        """Return the 95% interval of the value."""
        return self.value - Z_95 * self.stderr, self.value + Z_95 * self.stderr


@dataclass(frozen=True)
class Outcome:
    """One label's score, and the chunks' values, which add up to ``score - base``."""

    label: str
    base: float
    score: float
    base_probability: float | None
    probability: float | None
    error: float  # the expected ‖values − truth‖ / ‖values‖
    chunks: tuple[Chunk, ...]
    explainability: Explainability | None = None  # of Shapley values
    rival: str | None = None  # if base, score and values are of the label's log-ratio to another

    def ranking(self) -> list[int]:
        """Return the chunks that have any effect, by index, the largest effect first."""
        sizes = [abs(chunk.value) for chunk in self.chunks]
        floor = ROUNDING * max(abs(self.base), abs(self.score), *sizes)
        counted = (at for at, size in enumerate(sizes) if size > floor)
        # Rounding the sizes keeps equal effects in the text's order on every machine.
        return sorted(counted, key=lambda at: -round(sizes[at] / floor))

    def reasons(self, sign: int = 1, least: float | None = None) -> dict[int, bool]:
        """Map the chunks of this sign, the strongest first, to whether each is uncertain."""
        values = np.array([[chunk.value for chunk in self.chunks]])
        stderr = np.array([[chunk.stderr for chunk in self.chunks]])
        scores = np.array([self.score])
        [order], [unsure] = ranked_reasons(values, stderr, self.base, scores, sign, least)
        return dict(zip(order[order >= 0].tolist(), unsure.tolist(), strict=False))


@dataclass(frozen=True)
class Flip:
    """What the model said once the strongest chunks for its prediction were cut out."""

    chunks: tuple[int, ...]  # indices of those cut out; the most tried, if nothing changed
    changed: bool
    label: str | None  # the label then; None where a label that stands alone no longer applies
    probability: float | None  # of that label, or of the one that no longer applies


@dataclass(frozen=True)
class Sufficient:
    """A sufficient set: the model gave its label again with every other chunk cut out."""

    chunks: tuple[int, ...]  # indices; all of them, if no smaller set was found
    probability: float | None  # of the label then


@dataclass(frozen=True)
class RowFlip(Flip):
    """What the model said of a row once some groups were typical, or sentences cut.

    ``changed`` is about the decision, and ``label`` is the one whose level decides. If nothing
    changed, ``chunks`` are those that came nearest.
    """

    level: float  # to compare with the cut-off: the probability or score that the mean stands for
    share: float  # of the background's rows whose values, each by itself, change the decision
    # Whether it is certain that no smaller set would change the decision; or, if nothing changed,
    # that no set would.
    is_certain: bool


@dataclass(frozen=True)
class Decision:
    """The decision that ``cutoff`` and ``adverse`` make on a row."""

    adverse: str  # a label, or "low" or "high"
    cutoff: float | None
    label: str  # whose level is judged, and whose values are the reasons
    sign: int  # of a value that is adverse
    level: float  # the row's probability of that label, or its score
    is_probability: bool
    declined: bool | None  # None for a score with no cut-off


@dataclass(frozen=True)
class Reason:
    """A reason is a group that counts for a label, and the column that adds most to it.

    For a sentence, the group and the column are the one that holds it, and the cell is the
    sentence. A group that was not opened has no column.
    """

    group: str
    value: float
    column: str | None
    cell: str | None  # what the row holds in that column
    column_value: float | None
    stderr: float = 0.0
    uncertain: bool = False  # its 95% interval includes zero
    wording: str | None = None  # the user's that fits the row, or else that the cell is missing
    code: str | None = None  # the user's own, from the groups
    condition: str | None = None  # that chose the wording: missing, high, low or a category
    protected: bool = False  # a protected column of this group counts against the row
