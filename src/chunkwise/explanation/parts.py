"""The frozen parts that an Explanation is made of."""

from dataclasses import dataclass

from chunkwise.metrics.score import Explainability

Z_95 = 1.959964
_ROUNDING = 1e-9  # of the scores' own size


@dataclass(frozen=True)
class Chunk:
    """A chunk is ``text[start:end]``, and its value moves the score toward the label."""

    start: int
    end: int
    text: str
    value: float
    stderr: float
    children: tuple["Chunk", ...] = ()  # finer chunks whose values add up to this one's
    # The part of the document that it is, or is in, such as "quoted"; in prose, its granularity.
    kind: str | None = None
    speaker: str | None = None  # in a conversation
    turn: int | None = None  # which of that speaker's turns, from 1

    @property
    def interval(self) -> tuple[float, float]:
        """Return the 95% interval of the value."""
        return self.value - Z_95 * self.stderr, self.value + Z_95 * self.stderr


@dataclass(frozen=True)
class Outcome:
    """An outcome is one label's score, and the chunks' shares of it."""

    label: str
    base: float
    score: float
    base_probability: float | None
    probability: float | None
    error: float  # the expected ‖values − truth‖ / ‖values‖
    chunks: tuple[Chunk, ...]
    explainability: Explainability | None = None  # of Shapley values

    def ranking(self) -> list[int]:
        """Return the chunks that have any effect, by index, the largest effect first."""
        sizes = [abs(chunk.value) for chunk in self.chunks]
        floor = _ROUNDING * max(abs(self.base), abs(self.score), *sizes)
        counted = (at for at, size in enumerate(sizes) if size > floor)
        # Equal effects keep the text's order, however this machine happens to round them.
        return sorted(counted, key=lambda at: -round(sizes[at] / floor))


@dataclass(frozen=True)
class Flip:
    """This is what the model said once its prediction's strongest chunks were cut out."""

    chunks: tuple[int, ...]  # indices of those cut out; the most tried, if nothing changed
    changed: bool
    label: str | None  # the label then; None where a label that stands alone no longer applies
    probability: float | None  # of that label, or of the one that no longer applies


@dataclass(frozen=True)
class Reason:
    """A reason is a group that counts for a label, and the column that adds most to it."""

    group: str
    value: float
    column: str
    cell: str  # what the row holds in that column
    column_value: float
