"""``cw.Reasons``: one row's reasons, with its decision and the values behind them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

from chunkwise.explanation.parts import Decision, Reason


@dataclass(frozen=True, eq=False)
class Reasons(Sequence[Reason]):
    """One row's strongest reasons, in order. It equals a list or a tuple of the same reasons.

    Attributes:
        decision: What the rule makes of the model's own answer, or None without ``adverse``.
        values: Every group's value. They add up to ``score - base``.
        stderr: Their standard errors.
        notes: What a reader should know before trusting the numbers.
        label: The label that the values are about.
        scale: The scale of the values, ``base`` and ``score``.
        probability: The model's probability of ``label``, or None for a plain score.
        predicted: The label that the model itself predicts.
        protected: The own effect of each protected column that counts against the row.
        trifles: How many reasons are left out for being smaller than ``min_value``.
        reference: Whom the row is compared with, or None for the whole background.
    """

    _reasons: tuple[Reason, ...]
    decision: Decision | None
    values: dict[str, float]
    stderr: dict[str, float]
    notes: tuple[str, ...]
    label: str
    scale: str
    base: float
    score: float
    probability: float | None
    predicted: str
    protected: dict[str, float]
    trifles: int
    reference: str | None

    @overload
    def __getitem__(self, at: int) -> Reason: ...
    @overload
    def __getitem__(self, at: slice) -> list[Reason]: ...
    def __getitem__(self, at: int | slice) -> Reason | list[Reason]:
        return list(self._reasons[at]) if isinstance(at, slice) else self._reasons[at]

    def __len__(self) -> int:
        return len(self._reasons)

    def __iter__(self) -> Iterator[Reason]:
        return iter(self._reasons)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Reasons):
            return vars(self) == vars(other)
        return self._reasons == tuple(other) if isinstance(other, list | tuple) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._reasons)

    def __repr__(self) -> str:
        return f"Reasons({list(self._reasons)!r}, decision={self.decision!r})"
